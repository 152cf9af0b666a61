//! What PyTorch's allocator was asked for, with how long each block lived.

use gpumem_core::model::{Bytes, Change, Kind, OriginId, PoolKind};
use gpumem_core::store::Track;

use super::clues::{Clue, Clues};

/// A block, or a request that was refused and so has no size or life.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The index of its event.
    pub born: usize,
    /// The index of the event that freed it; `usize::MAX` if none did.
    pub died: usize,
    pub size: Bytes,
    pub origin: OriginId,
    pub clue: Clue,
}

impl Request {
    pub fn was_refused(&self) -> bool {
        self.died == self.born
    }

    /// Whether it is still there after the event at `index`.
    pub fn outlives(&self, index: usize) -> bool {
        self.died > index
    }

    pub fn is_ever_freed(&self) -> bool {
        self.died != usize::MAX
    }
}

#[derive(Default)]
pub struct Requests {
    /// In the order in which they were made.
    pub seen: Vec<Request>,
    /// Blocks that were already there when the history, or a kept part of it, begins.
    pub earlier: Vec<Request>,
}

impl Requests {
    pub fn of(track: &Track, clues: &Clues) -> Self {
        let mut requests = Self::default();
        let mut caches = Vec::new();
        for (index, event) in track.events().iter().enumerate() {
            let request = |origin, size, died| {
                let clue = clues.get(&track.names, origin);
                Request { born: index, died, size, origin, clue }
            };
            match &event.change {
                Change::Pool(pool)
                    if pool.kind == PoolKind::Torch && !caches.contains(&pool.name) =>
                {
                    caches.push(pool.name);
                }
                Change::Put(block) if block.kind == Kind::Block && caches.contains(&block.pool) => {
                    if track.versions(index).0.is_some() {
                        continue;
                    }
                    let died = track.removal(index).unwrap_or(usize::MAX);
                    let list = if track.is_restated(index) {
                        &mut requests.earlier
                    } else {
                        &mut requests.seen
                    };
                    list.push(request(block.origin, block.requested, died));
                }
                Change::Refusal(refusal) if !refusal.recovered && track.is_whole(index) => {
                    let kind = refusal.allocator.as_ref().and_then(|state| state.kind);
                    if kind == Some(PoolKind::Torch) {
                        requests.seen.push(request(refusal.origin, Bytes::ZERO, index));
                    }
                }
                _ => {}
            }
        }
        requests
    }
}

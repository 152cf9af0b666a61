//! What PyTorch's allocator was asked for, with how long each block lived.

use gpumem_core::model::{Bytes, Change, EventId, Kind, OriginId, PoolKind};
use gpumem_core::store::Track;

use super::clues::{Clue, Clues};

/// A block, or a request that was refused and so has no size or life.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The event that made it.
    pub born: EventId,
    /// The event that freed it; `EventId::NEVER` if none did.
    pub died: EventId,
    pub size: Bytes,
    pub origin: OriginId,
    pub clue: Clue,
}

impl Request {
    pub fn was_refused(&self) -> bool {
        self.died == self.born
    }

    /// Whether it is still there after the event at `id`.
    pub fn outlives(&self, id: EventId) -> bool {
        self.died > id
    }

    pub fn is_ever_freed(&self) -> bool {
        self.died != EventId::NEVER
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
        for (id, event) in track.events(track.all()) {
            let request = |origin, size, died| {
                let clue = clues.get(&track.names, origin);
                Request { born: id, died, size, origin, clue }
            };
            match &event.change {
                Change::Pool(pool)
                    if pool.kind == PoolKind::Torch && !caches.contains(&pool.name) =>
                {
                    caches.push(pool.name);
                }
                Change::Put(block) if block.kind == Kind::Block && caches.contains(&block.pool) => {
                    if track.versions(id).0.is_some() {
                        continue;
                    }
                    let died = track.removal(id).unwrap_or(EventId::NEVER);
                    let list = if track.is_restated(id) {
                        &mut requests.earlier
                    } else {
                        &mut requests.seen
                    };
                    list.push(request(block.origin, block.requested, died));
                }
                Change::Refusal(refusal) if !refusal.recovered && track.has_detail(id) => {
                    let kind = refusal.allocator.as_ref().and_then(|state| state.kind);
                    if kind == Some(PoolKind::Torch) {
                        requests.seen.push(request(refusal.origin, Bytes::ZERO, id));
                    }
                }
                _ => {}
            }
        }
        requests
    }
}

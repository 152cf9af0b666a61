//! Collects the requests made to PyTorch's caching allocator, with the lifetime of each block.

use gpumem_core::model::{Bytes, Change, EventId, ObjectKind, OriginId, PoolKind};
use gpumem_core::store::Track;

use super::clues::{StackClue, StackClues};

/// One request to PyTorch's caching allocator: a block with its lifetime, or an OOM, which has zero
/// size and no lifetime.
#[derive(Clone, Copy, Debug)]
pub struct TensorRequest {
    /// The event of the allocation or the OOM.
    pub born: EventId,
    /// The event that freed the block, or `EventId::NEVER`. For an OOM it equals `born`.
    pub died: EventId,
    pub size: Bytes,
    pub origin: OriginId,
    pub clue: StackClue,
}

impl TensorRequest {
    pub fn is_oom(&self) -> bool {
        self.died == self.born
    }

    /// Returns whether the block is still live after the event `id`.
    pub fn outlives(&self, id: EventId) -> bool {
        self.died > id
    }

    pub fn is_ever_freed(&self) -> bool {
        self.died != EventId::NEVER
    }
}

/// All of one process's requests to PyTorch's caching allocator on one GPU.
#[derive(Default)]
pub struct TensorRequests {
    /// The requests that the history records, in order.
    pub seen: Vec<TensorRequest>,
    /// Blocks that already existed when the history, or a retained part of it, begins.
    pub earlier: Vec<TensorRequest>,
}

impl TensorRequests {
    pub fn of(track: &Track, clues: &StackClues) -> Self {
        let Self { mut seen, mut earlier } = Self::default();
        let mut caches = Vec::new();
        for (id, event) in track.events(track.all()) {
            let request = |origin, size, died| {
                let clue = clues.get(&track.names, origin);
                TensorRequest { born: id, died, size, origin, clue }
            };
            match &event.change {
                Change::Pool(pool)
                    if pool.kind == PoolKind::Torch && !caches.contains(&pool.name) =>
                {
                    caches.push(pool.name);
                }
                Change::Put(block)
                    if block.kind == ObjectKind::Block && caches.contains(&block.pool) =>
                {
                    if track.versions(id).0.is_some() {
                        continue;
                    }
                    let died = track.removal(id).unwrap_or(EventId::NEVER);
                    let list = if track.is_restated(id) { &mut earlier } else { &mut seen };
                    list.push(request(block.origin, block.requested, died));
                }
                Change::Oom(oom) if !oom.recovered && track.has_detail(id) => {
                    let kind = oom.allocator.as_ref().and_then(|state| state.kind);
                    if kind == Some(PoolKind::Torch) {
                        seen.push(request(oom.origin, Bytes::ZERO, id));
                    }
                }
                _ => {}
            }
        }
        Self { seen, earlier }
    }
}

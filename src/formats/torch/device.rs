//! One device's data in a snapshot, and the facts that must be derived before its trace is
//! replayed.

use std::collections::BTreeMap;

use gpumem_core::model::{Address, FastMap};

use super::entry::{PoolId, StateEntry, TraceAction, TraceEntry};
use super::traces::SnapshotTrace;

/// Bounds the search of the final state, which may be made for every free.
const MAX_SEARCH_LEN: usize = 1024;

/// One allocator's trace and final state in a PyTorch snapshot. Until they are interned, each
/// entry's `OriginId` is a stack number in `SnapshotTables`.
#[derive(Default)]
pub struct AllocatorHistory {
    pub trace: SnapshotTrace,
    /// The state when the snapshot was taken.
    pub final_state: Vec<StateEntry>,
}

/// One device's part of a PyTorch snapshot: its caching allocator and, for the first device, the
/// pinned host allocator.
#[derive(Default)]
pub struct SnapshotDevice {
    /// The device's caching allocator.
    pub own: AllocatorHistory,
    /// Pinned memory, which PyTorch records from 2.16 on, and only if asked to.
    pub host: AllocatorHistory,
}

impl AllocatorHistory {
    /// Whether the block of this free request is still waiting to be freed in the final state.
    pub fn ends_with_pending(&self, free: &TraceEntry) -> bool {
        let mut searched = self.final_state.iter().take(MAX_SEARCH_LEN);
        searched.any(|held| held.pending && held.entry.extent == free.extent)
    }

    /// Returns the private pools of segments that survive to the final state, keyed by the index of
    /// the entry that created them. Older PyTorch versions put no pool id in trace entries, so this
    /// is the only source.
    pub fn final_pools(&self) -> FastMap<usize, PoolId> {
        let is_private = |held: &&StateEntry| {
            held.entry.action != TraceAction::Alloc && held.entry.pool != PoolId::default()
        };
        let private = self.final_state.iter().filter(is_private);
        let mut unmet: BTreeMap<_, _> =
            private.map(|held| (held.entry.extent.start, held.entry)).collect();
        let mut pools = FastMap::default();
        for (raw, index) in self.trace.iter().rev().zip((0..self.trace.len()).rev()) {
            let start = Address(raw.address);
            let last = match raw.action {
                _ if unmet.is_empty() => break,
                Some(TraceAction::SegmentAlloc) => unmet.remove(&start),
                // An expandable segment is mapped piece by piece, and keeps its addresses.
                Some(TraceAction::SegmentMap) => {
                    unmet.range(..=start).next_back().map(|(_, mapped)| *mapped)
                }
                _ => None,
            };
            pools.extend(last.filter(|it| it.extent.contains(start)).map(|it| (index, it.pool)));
        }
        pools
    }
}

/// Whether free entries carry the stack that freed the block, as with `context="all"`. Otherwise
/// they repeat the stack that allocated it.
pub fn frees_have_own_stacks(trace: impl Iterator<Item = TraceEntry>) -> bool {
    /// Enough for a few iterations' worth of blocks to come and go.
    const ENTRIES_COMPARED: usize = 10_000;
    let mut made_at = FastMap::default();
    for entry in trace.take(ENTRIES_COMPARED) {
        if entry.action == TraceAction::Alloc {
            made_at.insert(entry.extent.start, entry.origin);
        } else if entry.action == TraceAction::FreeRequested
            && made_at.get(&entry.extent.start).is_some_and(|&origin| origin != entry.origin)
        {
            return true;
        }
    }
    false
}

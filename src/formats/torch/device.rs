//! One device's part of a snapshot, and what must be known of it before its trace is followed.

use std::collections::BTreeMap;

use gpumem_core::model::{Address, FastMap};

use super::entry::{Action, Held, PoolId, TraceEntry};
use super::traces::Trace;

/// Bounds the search of the final state, which may be made for every free.
const LONGEST_SEARCH: usize = 1024;

/// Until a journal has interned it, an origin is a stack's number in `Fields`.
#[derive(Default)]
pub struct Memory {
    pub trace: Trace,
    /// The state when the snapshot was taken.
    pub last: Vec<Held>,
}

#[derive(Default)]
pub struct Device {
    pub own: Memory,
    /// Pinned memory, which PyTorch records from 2.16 on, and only if asked to.
    pub host: Memory,
}

impl Memory {
    pub fn ends_with_pending(&self, free: &TraceEntry) -> bool {
        let mut searched = self.last.iter().take(LONGEST_SEARCH);
        searched.any(|held| held.pending && held.entry.extent == free.extent)
    }

    /// Older entries have no pool, so a segment's is known only if it lasts to the final state.
    /// These are the pools of such segments, by the positions of the entries that made them.
    pub fn final_pools(&self) -> FastMap<usize, PoolId> {
        let is_private = |held: &&Held| {
            held.entry.action != Action::Alloc && held.entry.pool != PoolId::default()
        };
        let private = self.last.iter().filter(is_private);
        let mut unmet: BTreeMap<_, _> =
            private.map(|held| (held.entry.extent.start, held.entry)).collect();
        let mut pools = FastMap::default();
        for (raw, index) in self.trace.iter().rev().zip((0..self.trace.len()).rev()) {
            let start = Address(raw.address);
            let last = match raw.action {
                _ if unmet.is_empty() => break,
                Some(Action::SegmentAlloc) => unmet.remove(&start),
                // An expandable segment is mapped piece by piece, and keeps its addresses.
                Some(Action::SegmentMap) => unmet.range(..=start).next_back().map(|(_, run)| *run),
                _ => None,
            };
            pools.extend(last.filter(|it| it.extent.contains(start)).map(|it| (index, it.pool)));
        }
        pools
    }
}

/// With `context="all"` a free has the stack that freed the block; otherwise, the one that made it.
pub fn frees_have_own_stacks(trace: impl Iterator<Item = TraceEntry>) -> bool {
    /// Enough for a few iterations' worth of blocks to come and go.
    const ENTRIES_COMPARED: usize = 10_000;
    let mut made_at = FastMap::default();
    for entry in trace.take(ENTRIES_COMPARED) {
        if entry.action == Action::Alloc {
            made_at.insert(entry.extent.start, entry.origin);
        } else if entry.action == Action::FreeRequested
            && made_at.get(&entry.extent.start).is_some_and(|&origin| origin != entry.origin)
        {
            return true;
        }
    }
    false
}

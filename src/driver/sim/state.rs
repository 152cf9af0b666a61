//! The simulator's bookkeeping for graph memory, host buffers, `cuMemAlloc` and pools. The calls
//! that change each of them are in a file of their own.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{Address, Bytes, Extent, Time};

use super::best_fit::BestFitList;
use super::free_list::PoolFreeList;
use super::pending::{PoolPendingFrees, StreamOrder};
use crate::Handle;

/// The graph memory that one stream's launches need, and when they end. Launches on one stream
/// cannot overlap, so they share it.
pub struct StreamGraphMemory {
    pub size: Bytes,
    pub until: Time,
}

/// A graph launch that ran out of memory. It keeps all that it had committed, even through a trim.
pub struct FailedLaunch {
    pub graph: Address,
    pub held: Bytes,
}

/// The simulator's state for the memory of CUDA graphs' allocation nodes.
#[derive(Default)]
pub struct GraphMemory {
    /// The free parts of the address range reserved for graphs, once that exists.
    pub free: Option<BestFitList>,
    pub nodes: BTreeMap<Address, Bytes>,
    pub by_stream: BTreeMap<Handle, StreamGraphMemory>,
    pub failed: Option<FailedLaunch>,
    pub committed: Bytes,
}

impl GraphMemory {
    /// Returns the memory that a trim must leave, and forgets the launches that have ended by
    /// `now`.
    pub fn in_use(&mut self, now: Time) -> Bytes {
        self.by_stream.retain(|_, share| share.until > now);
        let running: Bytes = self.by_stream.values().map(|share| share.size).sum();
        running + self.failed.as_ref().map_or(Bytes::ZERO, |failed| failed.held)
    }

    pub fn forget_failure_of(&mut self, graph: Address) {
        self.failed.take_if(|failed| failed.graph == graph);
    }
}

/// The kind of a simulated host buffer: pageable, registered, pinned or managed.
#[derive(Clone, Copy, PartialEq)]
pub enum HostBufferKind {
    Pageable,
    /// Pageable memory that was pinned afterwards.
    Registered,
    Pinned,
    Managed,
}

/// A simulated allocation of pageable, pinned or managed memory.
pub struct HostBuffer {
    pub kind: HostBufferKind,
    pub size: Bytes,
    pub resident: Bytes,
    /// The device memory taken by the GPU's page tables for the buffer, while it is pinned.
    pub page_tables: Bytes,
}

impl HostBufferKind {
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Registered | Self::Pinned)
    }
}

/// The simulator's state for `cuMemAlloc`: its address arenas, their free pages and the live
/// blocks.
#[derive(Default)]
pub struct MemAllocState {
    pub arenas: BTreeMap<Address, Bytes>,
    /// An arena that belongs to the context, and so is never returned.
    pub context_arena: Option<Address>,
    pub free_pages: BestFitList,
    /// The free space in the pages that small blocks share.
    pub free_in_shared_pages: BestFitList,
    pub blocks: BTreeMap<Address, Bytes>,
}

impl MemAllocState {
    pub fn add_arena(&mut self, arena: Extent) {
        self.arenas.insert(arena.start, arena.size);
        self.free_pages.add_within(arena, arena);
    }
}

/// Indexes over the simulator's pools, so that a call visits only the pools that it affects.
#[derive(Default)]
pub struct PoolIndex {
    /// Each pool, by the start of its reserved range.
    pub by_address: BTreeMap<Address, Handle>,
    /// For each stream, the pools that may have frees pending on it.
    pub with_frees: BTreeMap<StreamOrder, BTreeSet<Handle>>,
    /// The pools that were used since a synchronise last trimmed them to their release thresholds.
    pub used_since_sync: BTreeSet<Handle>,
    /// The pools whose figures may have changed since the last `take_changed_pools`.
    pub changed: BTreeSet<Handle>,
}

/// A simulated stream-ordered memory pool (`CUmemoryPool`).
#[derive(Default)]
pub struct SimulatedPool {
    /// The pool's reserved range of virtual addresses.
    pub reservation: Extent,
    pub capacity: Bytes,
    pub chunk: Bytes,
    /// The release threshold, which is how much a synchronise leaves committed.
    pub threshold: Bytes,
    pub used: Bytes,
    pub free: PoolFreeList,
    pub pending: PoolPendingFrees,
    /// The requested size of each live block, by address.
    pub blocks: BTreeMap<Address, Bytes>,
    pub destroyed: bool,
}

impl SimulatedPool {
    pub fn committed(&self) -> Bytes {
        self.free.committed()
    }

    /// Moves the frees that have run, on one stream or on all, to the free list.
    pub fn collect_frees(&mut self, only: Option<StreamOrder>, now: Time) {
        self.pending.collect_into(only, &mut self.free, now);
    }

    /// Allocates without new memory, if possible. It tries the stream's own pending frees, then the
    /// holes backed by memory, then other streams' completed frees, and takes the best fit in the
    /// first that has one.
    pub fn reuse(&mut self, size: Bytes, stream: StreamOrder, now: Time) -> Option<Address> {
        self.pending
            .take_own(stream, size)
            .or_else(|| self.free.take_backed(size))
            .or_else(|| self.pending.take_finished(size, now))
    }

    /// Releases idle chunks down to `keep`, and returns their size. Chunks under pending frees
    /// stay.
    pub fn release(&mut self, keep: Bytes) -> Bytes {
        if self.committed() > keep.round_up(self.chunk) {
            self.free.release(keep)
        } else {
            Bytes::ZERO
        }
    }
}

//! The simulator's bookkeeping for graph memory, host buffers, `cuMemAlloc` and pools. The calls
//! that change each of them are in a file of their own.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{Address, Bytes, Extent, Time};

use super::free_list::FreeList;
use super::holes::Holes;
use super::pending::{Pending, Turn};
use crate::Handle;

/// What one stream's launches need. They cannot overlap, so they share memory.
pub struct Share {
    pub size: Bytes,
    pub until: Time,
}

/// A launch that fails keeps all that it got, even through a trim.
pub struct FailedLaunch {
    pub graph: Address,
    pub held: Bytes,
}

#[derive(Default)]
pub struct Graphs {
    /// The free addresses of the window, once there is one.
    pub free: Option<Holes>,
    pub nodes: BTreeMap<Address, Bytes>,
    pub by_stream: BTreeMap<Handle, Share>,
    pub failed: Option<FailedLaunch>,
    pub committed: Bytes,
}

impl Graphs {
    /// What a trim must leave. Forgets the launches that have ended by `now`.
    pub fn in_use(&mut self, now: Time) -> Bytes {
        self.by_stream.retain(|_, share| share.until > now);
        let running: Bytes = self.by_stream.values().map(|share| share.size).sum();
        running + self.failed.as_ref().map_or(Bytes::ZERO, |failed| failed.held)
    }

    pub fn forget_failure_of(&mut self, graph: Address) {
        if self.failed.as_ref().is_some_and(|failed| failed.graph == graph) {
            self.failed = None;
        }
    }
}

/// The kind of host memory that a buffer is.
#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Pageable,
    /// Pageable memory that was pinned afterwards.
    Registered,
    Pinned,
    Managed,
}

pub struct HostBuffer {
    pub sort: Sort,
    pub size: Bytes,
    pub resident: Bytes,
    /// The device memory that pinning it took.
    pub page_tables: Bytes,
}

impl Sort {
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Registered | Self::Pinned)
    }
}

#[derive(Default)]
pub struct Plain {
    pub arenas: BTreeMap<Address, Bytes>,
    /// An arena that belongs to the context, and so is never returned.
    pub context_arena: Option<Address>,
    pub free_pages: Holes,
    /// The room left in the pages that small blocks share.
    pub inside_pages: Holes,
    pub blocks: BTreeMap<Address, Bytes>,
}

impl Plain {
    pub fn adopt(&mut self, arena: Extent) {
        self.context_arena = Some(arena.start);
        self.add_arena(arena);
    }

    pub fn add_arena(&mut self, arena: Extent) {
        self.arenas.insert(arena.start, arena.size);
        self.free_pages.give_within(arena, arena);
    }
}

/// Which pools a call concerns, so that none goes through all of them.
#[derive(Default)]
pub struct PoolIndex {
    pub by_window: BTreeMap<Address, Handle>,
    /// Those that may have frees pending on each stream.
    pub with_frees: BTreeMap<Turn, BTreeSet<Handle>>,
    /// Those that were used since a synchronise last brought them down to their thresholds.
    pub unsettled: BTreeSet<Handle>,
    /// Those whose figures may have changed since the machine was last asked.
    pub changed: BTreeSet<Handle>,
}

pub struct Pool {
    pub window: Extent,
    pub capacity: Bytes,
    pub chunk: Bytes,
    /// How much a synchronise leaves committed.
    pub threshold: Bytes,
    pub used: Bytes,
    pub free: FreeList,
    pub pending: Pending,
    /// The bytes asked for, by address.
    pub blocks: BTreeMap<Address, Bytes>,
    pub destroyed: bool,
}

impl Pool {
    pub fn committed(&self) -> Bytes {
        self.free.committed()
    }

    /// Moves the frees that have run, on one stream or on all, to the free list.
    pub fn join(&mut self, only: Option<Turn>, now: Time) {
        self.pending.join(only, &mut self.free, now);
    }

    /// The best fit in the first of these that has one: the stream's own pending frees, the holes
    /// that have memory behind them, and each other stream's frees that have run.
    pub fn reuse(&mut self, size: Bytes, stream: Turn, now: Time) -> Option<Address> {
        self.pending
            .take_own(stream, size)
            .or_else(|| self.free.take_backed(size))
            .or_else(|| self.pending.take_finished(size, now))
    }

    /// Releases idle chunks down to `keep`, and returns their size. Pending frees keep theirs.
    pub fn release(&mut self, keep: Bytes) -> Bytes {
        if self.committed() > keep.round_up(self.chunk) {
            self.free.release(keep)
        } else {
            Bytes::ZERO
        }
    }
}

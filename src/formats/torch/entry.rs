//! The records that PyTorch's caching allocator reports, in a snapshot or to the tracer.

use gpumem_core::model::{Bytes, Extent, OriginId};

/// The `action` of an entry in PyTorch's allocator trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum TraceAction {
    Alloc,
    FreeRequested,
    #[strum(serialize = "free_completed", serialize = "free")]
    FreeCompleted,
    SegmentAlloc,
    SegmentFree,
    SegmentMap,
    SegmentUnmap,
    #[strum(serialize = "oom")]
    OutOfMemory,
}

impl TraceAction {
    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// Whether entries with this action need a pool id. Block entries do not, since a block is in
    /// its segment's pool.
    pub(super) fn needs_its_pool(self) -> bool {
        matches!(self, Self::SegmentAlloc | Self::SegmentMap | Self::OutOfMemory)
    }
}

/// PyTorch's id for the private pool of a CUDA graph or a `MemPool`. The default, (0, 0), is the
/// ordinary cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PoolId(pub u32, pub u32);

/// One entry of PyTorch's allocator trace, as recorded by `_record_memory_history`.
#[derive(Clone, Copy, Debug)]
pub struct TraceEntry {
    pub action: TraceAction,
    /// The address range. For a block, the size is the requested size. For an OOM, `start` holds
    /// the device's free memory.
    pub extent: Extent,
    pub stream: u16,
    pub origin: OriginId,
    pub pool: PoolId,
}

/// A segment, mapped range or live block in a complete state of PyTorch's allocator.
#[derive(Clone, Copy, Debug)]
pub struct StateEntry {
    /// The trace entry that would create it.
    pub entry: TraceEntry,
    /// A block's real size after rounding, if known.
    pub size: Option<Bytes>,
    /// Whether the block's free was requested but has not completed.
    pub pending: bool,
}

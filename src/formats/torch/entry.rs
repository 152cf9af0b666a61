//! What PyTorch's allocator says of itself, in a snapshot or to a tracer.

use gpumem_core::model::{Bytes, Extent, OriginId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Action {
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

impl Action {
    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// A block is in its segment's pool.
    pub fn needs_its_pool(self) -> bool {
        matches!(self, Self::SegmentAlloc | Self::SegmentMap | Self::OutOfMemory)
    }
}

/// PyTorch's id for the pool of a CUDA graph or a `MemPool`. The default is the ordinary cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PoolId(pub u32, pub u32);

#[derive(Clone, Copy, Debug)]
pub struct TraceEntry {
    pub action: Action,
    /// For a block, the size is the one asked for. For a failure, the start is the device's free
    /// memory.
    pub extent: Extent,
    pub stream: u16,
    pub origin: OriginId,
    pub pool: PoolId,
}

/// A segment, mapped run or block in a statement of the allocator's whole state.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    /// As the entry that would make it.
    pub entry: TraceEntry,
    /// A block's true size, where it is known.
    pub size: Option<Bytes>,
    pub pending: bool,
}

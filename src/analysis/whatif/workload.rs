//! The input to a replay: a track's allocation requests, separated from how they happened to be
//! served.

use gpumem_core::model::{Address, Bytes, EventId, Extent, TorchSettings, XlaSettings};
use gpumem_driver::allocators::PrivatePool;

use super::schedule::Completion;

/// The allocator, stream and private pool that a replayed request goes to.
#[derive(Clone, Copy, Default)]
pub struct RequestRoute {
    /// The index of the cache among the workload's caches.
    pub cache: u16,
    pub stream: u16,
    pub pool: PrivatePool,
}

/// One operation of a replay. A block is identified by a slot number, which is reused after the
/// block is freed.
#[derive(Clone, Copy)]
pub enum ReplayRequest {
    /// The program allocates a block.
    Alloc { slot: u32, size: Bytes, route: RequestRoute },
    /// The program frees a block.
    Free { slot: u32 },
    /// A cache releases the idle segments of one of its pools.
    EmptyCache { cache: u16, pool: PrivatePool },
    /// A cache is destroyed, and releases all its memory.
    ShutDown { cache: u16 },
    /// The program sets PyTorch's memory fraction.
    SetLimit { cache: u16, limit: Option<Bytes> },
    /// From here on, this much of the GPU is held outside the caches.
    Outside(Bytes),
    /// The request that ran out of memory in the recording, made of a cache or, with no route, of
    /// the driver. It is tried and freed at once, since nothing shows how long it would have lived.
    Oom { size: Bytes, route: Option<RequestRoute> },
    /// Another failed request of a script. The replay goes on whether or not it is served, and
    /// keeps the block if it is.
    Attempt { size: Bytes, route: RequestRoute },
    /// An allocation that the program does without if it fails.
    OptionalAlloc { slot: u32, size: Bytes, route: RequestRoute },
}

/// A recorded call by which PyTorch allocated or released a segment.
#[derive(Clone)]
pub enum SegmentCall {
    Made(Extent),
    Released(Address),
}

/// A PyTorch segment that already existed when the history began, with its blocks.
#[derive(Clone)]
pub struct InitialSegment {
    pub extent: Extent,
    pub route: RequestRoute,
    /// Each block's slot and place, in order of address.
    pub blocks: Vec<(u32, Extent)>,
}

/// The kind of allocator to replay, PyTorch's or XLA's, with its settings and limit.
#[derive(Clone, Debug, PartialEq)]
pub enum AllocatorSetup {
    /// PyTorch's caching allocator, with a value of `PYTORCH_CUDA_ALLOC_CONF`.
    Torch { conf: String, limit: Option<Bytes> },
    /// XLA's pool. With no limit, it takes its default share of the GPU.
    Xla {
        limit: Option<Bytes>,
        /// What it preallocates, if it then grows in place up to its limit.
        start: Option<Bytes>,
        preallocates: bool,
    },
}

impl AllocatorSetup {
    pub fn limit(&self) -> Option<Bytes> {
        let (Self::Torch { limit, .. } | Self::Xla { limit, .. }) = *self;
        limit
    }

    /// Returns PyTorch's settings, or `None` for XLA's pool.
    pub fn conf(&self) -> Option<&str> {
        if let Self::Torch { conf, .. } = self { Some(conf) } else { None }
    }

    /// Whether this is PyTorch's cache with expandable segments.
    pub fn is_expandable(&self) -> bool {
        self.conf().is_some_and(|conf| TorchSettings::parse_lenient(conf).0.expandable)
    }

    pub fn start(&self) -> Option<Bytes> {
        if let Self::Xla { start, .. } = *self { start } else { None }
    }

    pub fn preallocates(&self) -> bool {
        matches!(self, Self::Xla { preallocates: true, .. })
    }

    pub fn is_xla(&self) -> bool {
        matches!(self, Self::Xla { .. })
    }
}

/// Returns the `per_process_memory_fraction` among PyTorch's settings, if there is one.
pub fn torch_fraction(conf: &str) -> Option<f64> {
    TorchSettings::parse_lenient(conf).0.fraction
}

/// One of the framework allocators that shared the GPU in the recorded run, with its settings and
/// peaks.
#[derive(Clone)]
pub struct RecordedAllocator {
    pub setup: AllocatorSetup,
    /// XLA's settings. They are empty for PyTorch's cache.
    pub xla: XlaSettings,
    /// The pool's name, if a script created it.
    pub pool_name: Option<String>,
    /// The most that it committed up to the OOM, where a replay ends. It is `None` if the
    /// allocator's own history is not known.
    pub recorded_peak: Option<Bytes>,
    /// Whether the track records when the program set this cache's limit.
    pub records_limit_changes: bool,
    pub peak_requested: Bytes,
    pub largest_request: Bytes,
    pub initial_segments: Vec<InitialSegment>,
}

/// The memory available to a replay. A figure is `None` if it is unknown.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct MemoryBounds {
    /// The bytes that the caches and the allocations outside them have to share.
    pub room: Option<Bytes>,
    /// The GPU's total memory, which fractions refer to.
    pub gpu: Option<Bytes>,
}

/// How much a recorded run shows of what its allocators did, from every request down to sizes
/// alone.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum WorkloadDetail {
    /// Every request that a framework's allocator served.
    #[default]
    History,
    /// A history of requests that no framework's allocator served.
    PlainRequests,
    /// The final state of a history that was not recorded.
    FinalState,
    /// Only sizes: polled totals, a compiler's plan or a memory profile.
    Sizes,
}

/// A recorded run in the form that can be replayed: its allocators, their requests in order, and
/// the memory that they had.
#[derive(Clone, Default)]
pub struct Workload {
    pub detail: WorkloadDetail,
    /// The run's allocators. The one that a question is about comes first.
    pub caches: Vec<RecordedAllocator>,
    pub requests: Vec<ReplayRequest>,
    /// In a history, the event that allocated the block of each `Alloc` in turn.
    pub alloc_events: Vec<EventId>,
    /// The number of leading requests that only recreate the blocks that were alive when the
    /// history began.
    pub restated: usize,
    pub slots: usize,
    pub segment_calls: Vec<SegmentCall>,
    /// A checksum of the recorded blocks' addresses. A replay with the same checksum placed every
    /// block alike.
    pub checksum: u64,
    pub bounds: MemoryBounds,
    pub sampled_overhead: Option<SampledOverhead>,
    /// Whether the room is set by a limit on the whole process rather than by the GPU.
    pub has_process_limit: bool,
    /// The most that the first cache had alive in the whole run, also outside the replayed events.
    pub live_peak: Bytes,
    /// The OOM that is replayed as `ReplayRequest::Oom`.
    pub failure: Option<EventId>,
    /// How the requests go on after the OOM, and how far they rise above it.
    pub completion: Completion,
    pub rise_after_failure: Bytes,
    /// The most that was held or asked for outside the caches.
    pub most_outside: Bytes,
    /// Whether the first cache met a limit that is not recorded, so that its limit is taken to be
    /// the most that it held.
    pub has_inferred_limit: bool,
    pub caveats: Vec<String>,
}

impl Workload {
    /// Returns the index of the cache that ran out of memory.
    pub fn failed_cache(&self) -> Option<usize> {
        self.requests.iter().find_map(|request| match request {
            ReplayRequest::Oom { route, .. } => route.map(|route| route.cache.into()),
            _ => None,
        })
    }
}

/// Adds a block's address to a placement checksum.
pub fn with_address(checksum: u64, address: Address) -> u64 {
    checksum.rotate_left(1) ^ address.0
}

/// The device memory that NVML samples show beyond a traced process's allocations: its CUDA context
/// and other overhead, and other processes.
#[derive(Clone, Copy)]
pub struct SampledOverhead {
    /// The process's context, and all other memory that is or may be its own.
    pub overhead: Bytes,
    /// The memory of other processes.
    pub others: Bytes,
}

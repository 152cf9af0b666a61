//! An out-of-memory error (OOM) and the state at that instant. Each source fills in what it knows.

use super::{
    AllocConfVariable, AllocatorTuning, Bytes, Framework, GpuStatus, OriginId, PoolKind, Symbol,
};

/// The kind of memory that a failed call asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RequestedResource {
    /// The source gave a bare error that names no call.
    #[default]
    Unknown,
    Device,
    /// Device memory for a new CUDA context.
    Context,
    /// Virtual address space.
    Addresses,
    Pinned,
    Host,
}

/// An allocator's own cap on its memory: known, known to be absent, or not recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AllocatorLimit {
    Known(Bytes),
    Absent,
    /// The source would not show a limit even if there were one.
    #[default]
    Unrecorded,
}

impl AllocatorLimit {
    pub fn known(self) -> Option<Bytes> {
        if let Self::Known(limit) = self { Some(limit) } else { None }
    }

    /// Converts an optional limit, where `None` means that there is known to be no limit.
    pub fn or_absent(limit: Option<Bytes>) -> Self {
        limit.map_or(Self::Absent, Self::Known)
    }
}

/// The figures and settings of the allocator whose request failed, at the moment of an OOM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllocatorState {
    /// The allocator's name as it appears in a sentence, such as "PyTorch" or "pool p". It is for
    /// display only.
    pub name: String,
    pub framework: Option<Framework>,
    pub kind: Option<PoolKind>,
    /// The allocator's pool in the track, if it has one.
    pub pool: Symbol,
    pub limit: AllocatorLimit,
    /// The allocator reported that it stopped at its own limit, perhaps without figures.
    pub stopped_at_limit: bool,
    pub committed: Option<Bytes>,
    pub used: Option<Bytes>,
    /// The size of the largest contiguous piece of idle memory.
    pub largest_idle: Option<Bytes>,
    /// What the allocator had to get from the driver for this request, after its own rounding.
    pub needed: Option<Bytes>,
    pub tuning: AllocatorTuning,
}

impl AllocatorState {
    /// Creates a state that is named after a framework, with nothing else known.
    pub fn of(framework: Framework) -> Self {
        Self { name: framework.to_string(), framework: Some(framework), ..Self::default() }
    }

    pub fn idle(&self) -> Option<Bytes> {
        Some(self.committed? - self.used?)
    }
}

/// Where an OOM's figures come from, and so how precise they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OomBasis {
    #[default]
    Exact,
    /// The figures were read from an error message, and may be off by `rounding`.
    Message { rounding: Bytes },
}

impl OomBasis {
    /// The basis for a message whose rounding is not worked out. The one byte makes a request that
    /// just reaches a limit count as crossing it.
    pub const MESSAGE: Self = Self::Message { rounding: Bytes(1) };

    pub fn rounding(self) -> Bytes {
        match self {
            Self::Exact => Bytes::ZERO,
            Self::Message { rounding } => rounding,
        }
    }
}

/// A setting that a framework recommends in its own OOM message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum SuggestedSetting {
    #[strum(to_string = "expandable_segments")]
    ExpandableSegments,
    #[strum(to_string = "max_split_size_mb")]
    MaxSplitSize,
    #[strum(to_string = "TF_GPU_ALLOCATOR=cuda_malloc_async")]
    TensorFlowAsync,
}

/// An intermediate value of an XLA-compiled function, which the failed allocation was meant to
/// hold.
#[derive(Clone, Debug, PartialEq)]
pub struct XlaTemporary {
    pub size: Bytes,
    pub shape: Box<[u64]>,
    pub dtype: String,
    pub operation: String,
    pub origin: OriginId,
}

/// What the memory was wanted for, or what else lay behind an OOM, according to its message or
/// traceback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OomScenario {
    Weights,
    KvCache,
    /// A server's buffers for the requests that it works on at once.
    Batch,
    GraphCapture,
    /// The temporaries of an optimizer that updates all tensors at once.
    ForeachStep,
    Loss,
    /// A library's own scratch memory, which does not come from a framework's cache.
    Workspace,
    /// All that one compiled function needs.
    CompiledFunction,
    /// Files in /dev/shm.
    SharedMemory,
    /// Windows reached its commit limit, which covers RAM and the paging file together.
    PagingFile,
    /// A kernel's share of on-chip memory, which is separate from the GPU's device memory.
    OnChip,
    /// The device had already failed an assertion, after which every call fails.
    AfterAssert,
    /// The process was killed by SIGKILL from an unknown sender.
    Killed,
    /// XLA's pool was managed memory, by `TF_FORCE_UNIFIED_MEMORY`.
    UnifiedMemory,
}

/// What a source knows about an OOM apart from its sizes, such as the stream, the private pool and
/// the server that ran the framework.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OomCircumstances {
    pub stream: Option<u16>,
    /// The PyTorch private pool that the request was made in.
    pub private_pool: Symbol,
    /// How much memory PyTorch's private pools hold, according to the message.
    pub in_private_pools: Option<Bytes>,
    pub occasion: Option<OomScenario>,
    /// The server or scheduler that ran the framework, and has settings of its own for memory.
    pub server: Option<Framework>,
    /// The environment variable that this PyTorch takes its allocator settings from.
    pub variable: AllocConfVariable,
    /// The message came from one rank of a job.
    pub is_of_a_rank: bool,
    /// The log shows that the program did more work after the OOM.
    pub is_followed_by_work: bool,
}

/// What a log says around an OOM's message. Its traceback is the OOM's origin. Text is in lower case
/// and has no white space, so that it does not matter how it was wrapped.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogContext {
    /// The source lines of the traceback's innermost frame.
    pub last_frame: String,
    /// The message and the text on either side of it.
    pub nearby: String,
    /// The GPUs of a pasted table, such as nvidia-smi's.
    pub gpus: Vec<GpuStatus>,
    /// The number of the GPU that ran out, as such a table would give it.
    pub device: Option<u32>,
}

/// An out-of-memory error: the request that failed, and the state of the GPU, the allocator, the
/// address space and the host at that instant. `None` means unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Oom {
    /// The name of the call that failed.
    pub call: String,
    pub origin: OriginId,
    pub resource: RequestedResource,
    pub requested: Option<Bytes>,
    /// The least that must be alive together with the request, itself included.
    pub needed_at_once: Option<Bytes>,
    /// The allocator's own retry succeeded, so the program saw no error.
    pub recovered: bool,
    /// The request failed at a limit that this tool imposes, not in the driver.
    pub imposed: bool,
    pub device_total: Option<Bytes>,
    pub device_free: Option<Bytes>,
    /// The device figures come from a sample near the failure, not from its instant.
    pub sampled: bool,
    /// This process's device memory, its context included.
    pub own: Option<Bytes>,
    /// The device memory that other processes hold.
    pub others: Option<Bytes>,
    pub allocator: Option<AllocatorState>,
    pub addresses_needed: Option<Bytes>,
    pub addresses_used: Option<Bytes>,
    pub address_limit: Option<Bytes>,
    pub addresses_free: Option<Bytes>,
    /// The largest free range of the virtual address space.
    pub largest_hole: Option<Bytes>,
    pub pinned: Option<Bytes>,
    pub pinned_limit: Option<Bytes>,
    pub host_used: Option<Bytes>,
    pub host_limit: Option<Bytes>,
    pub host_available: Option<Bytes>,
    pub basis: OomBasis,
    /// The setting that the error message itself recommends.
    pub recommends: Option<SuggestedSetting>,
    /// Facts from the source that have no field.
    pub notes: Vec<String>,
    /// The values that an XLA allocation was meant to hold, largest first.
    pub temporaries: Vec<XlaTemporary>,
    pub circumstances: OomCircumstances,
    pub log: LogContext,
}

impl Oom {
    pub fn new(call: &str, resource: RequestedResource, requested: Option<Bytes>) -> Self {
        Self { call: call.into(), resource, requested, ..Self::default() }
    }
}

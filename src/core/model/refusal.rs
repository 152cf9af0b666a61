//! A refused request with the state at that instant. Each source fills in what it knows.

use super::{Bytes, ConfVariable, Framework, OriginId, PoolKind, Symbol, Tuning};

/// What the failing call asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    /// A bare error, which names no call.
    #[default]
    Unknown,
    Device,
    Context,
    Addresses,
    Pinned,
    Host,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Limit {
    Known(Bytes),
    Absent,
    /// The source would not show one.
    #[default]
    Unrecorded,
}

impl Limit {
    pub fn known(self) -> Option<Bytes> {
        if let Self::Known(limit) = self { Some(limit) } else { None }
    }

    pub fn or_absent(limit: Option<Bytes>) -> Self {
        limit.map_or(Self::Absent, Self::Known)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllocatorState {
    /// As a sentence would name it: "PyTorch", "pool p". For display only.
    pub name: String,
    pub framework: Option<Framework>,
    pub kind: Option<PoolKind>,
    /// Its pool in the track, where there is one.
    pub pool: Symbol,
    pub limit: Limit,
    /// It said that it stopped at its own limit, perhaps without figures.
    pub stopped_at_limit: bool,
    pub committed: Option<Bytes>,
    pub used: Option<Bytes>,
    pub largest_idle: Option<Bytes>,
    /// What it had to get from the driver for this request, after its own rounding.
    pub needed: Option<Bytes>,
    pub tuning: Tuning,
}

impl AllocatorState {
    /// Named after its framework, with nothing else known.
    pub fn of(framework: Framework) -> Self {
        Self { name: framework.to_string(), framework: Some(framework), ..Self::default() }
    }

    pub fn idle(&self) -> Option<Bytes> {
        Some(self.committed? - self.used?)
    }
}

/// Where a refusal's figures come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    #[default]
    Exact,
    /// They were read from an error message, and may be off by `rounding`.
    Message { rounding: Bytes },
}

impl Basis {
    /// A message whose rounding is not worked out. The one byte makes a request that just reaches
    /// a limit count as crossing it.
    pub const MESSAGE: Self = Self::Message { rounding: Bytes(1) };

    pub fn rounding(self) -> Bytes {
        match self {
            Self::Exact => Bytes::ZERO,
            Self::Message { rounding } => rounding,
        }
    }
}

/// A setting that frameworks recommend in their messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Remedy {
    #[strum(to_string = "expandable_segments")]
    ExpandableSegments,
    #[strum(to_string = "max_split_size_mb")]
    MaxSplitSize,
    #[strum(to_string = "TF_GPU_ALLOCATOR=cuda_malloc_async")]
    TensorFlowAsync,
}

/// A value of a compiled function, which a refused request was to hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Temporary {
    pub size: Bytes,
    pub shape: Box<[u64]>,
    pub dtype: String,
    pub operation: String,
    pub origin: OriginId,
}

/// What the memory was wanted for, or what else lay behind an error, where a message or its traceback says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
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
    /// Windows' limit on RAM and the paging file together.
    PagingFile,
    /// A kernel's share of the chip's own fast memory, which is not the card's.
    OnChip,
    /// The device had already failed an assertion, after which every call fails.
    AfterAssert,
    /// By SIGKILL, from someone unknown.
    Killed,
    /// XLA's pool was managed memory, by `TF_FORCE_UNIFIED_MEMORY`.
    UnifiedMemory,
}

/// What a source knows of a request beside the figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Circumstances {
    pub stream: Option<u16>,
    /// The private pool of PyTorch's that was asked.
    pub private_pool: Symbol,
    /// What a message says that such pools hold.
    pub in_private_pools: Option<Bytes>,
    pub occasion: Option<Occasion>,
    /// The server or scheduler that ran the framework, and has settings of its own for memory.
    pub server: Option<Framework>,
    pub variable: ConfVariable,
    /// The message came from one rank of a job.
    pub is_of_a_rank: bool,
    /// The log shows work being done after it.
    pub is_followed_by_work: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refusal {
    pub call: String,
    pub origin: OriginId,
    pub resource: Resource,
    pub requested: Option<Bytes>,
    /// The least that must be alive together with the request, itself included.
    pub needed_at_once: Option<Bytes>,
    /// The allocator's own retry made it good.
    pub recovered: bool,
    pub imposed: bool,
    pub device_total: Option<Bytes>,
    pub device_free: Option<Bytes>,
    /// The device figures come from a sample near the failure, not from its instant.
    pub sampled: bool,
    /// This process's device memory, its context included.
    pub own: Option<Bytes>,
    pub others: Option<Bytes>,
    pub allocator: Option<AllocatorState>,
    pub addresses_needed: Option<Bytes>,
    pub addresses_used: Option<Bytes>,
    pub address_limit: Option<Bytes>,
    pub addresses_free: Option<Bytes>,
    pub largest_hole: Option<Bytes>,
    pub pinned: Option<Bytes>,
    pub pinned_limit: Option<Bytes>,
    pub host_used: Option<Bytes>,
    pub host_limit: Option<Bytes>,
    pub host_available: Option<Bytes>,
    pub basis: Basis,
    /// The remedy that the message itself recommends.
    pub recommends: Option<Remedy>,
    /// Facts from the source that have no field.
    pub notes: Vec<String>,
    /// The largest first.
    pub temporaries: Vec<Temporary>,
    pub circumstances: Circumstances,
}

impl Refusal {
    pub fn new(call: &str, resource: Resource, requested: Option<Bytes>) -> Self {
        Self { call: call.into(), resource, requested, ..Self::default() }
    }
}

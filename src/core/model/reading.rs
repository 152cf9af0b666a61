//! Figures read from outside the allocators. `None` is unknown, or no limit.

use super::{Bytes, GIB, Time};

/// Stands in for a context that was not measured. A bare one takes 527 MiB on an H100 or H200, and
/// loaded kernels add to that.
pub const USUAL_CONTEXT: Bytes = Bytes::mib(600);
/// More than this is not a new context alone.
pub const LARGEST_CONTEXT: Bytes = GIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Limiter {
    #[strum(to_string = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")]
    Mps,
    #[strum(to_string = "the cgroup's dmem.max")]
    Cgroup,
}

/// A limit that the driver puts on all of a process's device memory, its context included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessLimit {
    pub by: Limiter,
    pub size: Bytes,
    /// What the other processes under the same limit hold.
    pub shared: Bytes,
}

impl ProcessLimit {
    /// The most that this process can hold.
    pub fn room(self) -> Bytes {
        self.size.beyond(self.shared)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// NVML's used memory: all processes, without the driver's share.
    pub device_used: Option<Bytes>,
    pub device_free: Option<Bytes>,
    pub device_total: Option<Bytes>,
    /// This process's device memory, its context included.
    pub process_device: Option<Bytes>,
    /// What is known to be other processes'. The rest of `device_used` need not be this one's.
    pub others: Option<Bytes>,
    pub context: Option<Bytes>,
    pub address_space: Option<Bytes>,
    pub host_rss: Option<Bytes>,
    pub host_total: Option<Bytes>,
    pub pinned: Option<Bytes>,
    pub address_limit: Option<Bytes>,
    /// The total of the smaller GPU that the lab simulates.
    pub device_limit: Option<Bytes>,
    pub process_limit: Option<ProcessLimit>,
    pub pinned_limit: Option<Bytes>,
    pub host_limit: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub time: Time,
    pub reading: Reading,
}

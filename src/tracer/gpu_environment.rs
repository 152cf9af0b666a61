//! Reads the settings that decide which GPUs a process sees, and how much of each it may hold.

use gpumem_core::model::{Bytes, ProcessLimit, ProcessLimitSource};
use gpumem_driver::observe::{DeviceOrder, DmemLimit, GpuIdentity};

/// A cgroup's use and NVML's figure are read apart, so a difference below this is no other process.
const LEAST_SHARED: Bytes = Bytes::mib(256);

/// The environment variables of a traced process that select its GPUs and limit its memory under
/// MPS.
#[derive(Clone, Default)]
pub struct GpuEnvironment {
    pub numbering: DeviceOrder,
    mps_limits: String,
}

impl GpuEnvironment {
    /// Parses `NAME=value` entries that each end in NUL, as the injected library writes them.
    pub fn read(entries: &str) -> Self {
        let value = |name: &str| {
            entries.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
        };
        Self {
            numbering: DeviceOrder::read(|name| value(name).map(String::from)),
            mps_limits: value("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT").unwrap_or_default().into(),
        }
    }

    /// MPS takes entries such as `0=1G,1=512MB`, with an ordinal or the start of a UUID.
    pub fn mps_limit(&self, ordinal: u16, gpu: Option<&GpuIdentity>) -> Option<ProcessLimit> {
        let names_it = |device: &str| match device.parse::<u16>() {
            Ok(number) => number == ordinal,
            Err(_) => {
                device.len() > "GPU-".len() && gpu.is_some_and(|it| it.uuid.starts_with(device))
            }
        };
        let mut entries = self.mps_limits.split(',').filter_map(|entry| entry.split_once('='));
        let (_, size) = entries.find(|(device, _)| names_it(device.trim()))?;
        Some(ProcessLimit {
            by: ProcessLimitSource::Mps,
            size: size.trim().parse().ok()?,
            shared: Bytes::ZERO,
        })
    }
}

/// Returns the tightest of a cgroup's limits on a GPU. `held` is what the process holds there, if
/// known.
pub fn cgroup_limit(
    limits: &[DmemLimit],
    gpu: &GpuIdentity,
    held: Option<Bytes>,
) -> Option<ProcessLimit> {
    let of_process = |limit: &DmemLimit| {
        let shared =
            held.map(|held| limit.used.saturating_sub(held)).filter(|&it| it >= LEAST_SHARED);
        ProcessLimit {
            by: ProcessLimitSource::Cgroup,
            size: limit.size,
            shared: shared.unwrap_or_default(),
        }
    };
    let on_it = limits.iter().filter(|limit| Some(limit.gpu) == gpu.pci_address);
    on_it.map(of_process).min_by_key(|limit| limit.room())
}

#[cfg(test)]
mod tests;

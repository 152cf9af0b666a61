//! Read-only sampling of NVML, process address maps, and host and cgroup limits. Nothing here
//! creates a CUDA context.

mod cgroup;
mod device_order;
mod host;
pub mod integrated_gpu;
mod nvml;
mod nvml_extra;
mod nvml_thread;
pub mod process;
mod sampler;
mod watcher;

use std::time::{SystemTime, UNIX_EPOCH};

pub use cgroup::{Cgroup, DmemLimit};
pub(crate) use device_order::uuid_digits;
pub use device_order::{DeviceOrder, GpuCandidates, GpuIdentity};
use gpumem_core::model::Time;
pub use host::{HostMonitor, ProcessStats};
pub(crate) use host::{in_container, is_wsl};
pub use nvml::GPUS;
pub use nvml_thread::NvmlThread;
pub use sampler::{InventorySampler, inventory_changed};
pub use watcher::ProcessWatcher;

pub fn now() -> Time {
    Time(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Formats a UUID as NVML and `CUDA_VISIBLE_DEVICES` spell it.
pub fn uuid_text(uuid: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
    format!("GPU-{}", groups.join("-"))
}

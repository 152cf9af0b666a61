//! Read-only sampling of NVML, process address maps, and host and cgroup limits. Nothing here
//! creates a CUDA context.

mod cgroup;
pub mod doctor;
mod gpus;
mod host;
mod numbering;
mod nvml_extra;
mod patient;
pub mod process;
mod sampler;
pub mod shared_memory;
mod watcher;

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

pub use cgroup::{Cgroup, DeviceLimit};
use gpumem_core::model::Time;
pub use gpus::Gpus;
pub use host::{Host, SeenProcess, in_container, is_wsl};
pub use numbering::{GpuName, Numbering, Possible};
pub use patient::Patient;
pub use sampler::{Sampler, census_changed};
pub use watcher::Watcher;

/// The process's one NVML session, which is shared because starting one can take seconds.
pub static GPUS: LazyLock<Gpus> = LazyLock::new(Gpus::open);

pub fn now() -> Time {
    Time(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Formats a UUID as NVML and `CUDA_VISIBLE_DEVICES` spell it.
pub fn uuid_text(uuid: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
    format!("GPU-{}", groups.join("-"))
}

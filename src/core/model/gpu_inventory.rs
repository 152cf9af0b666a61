//! Every GPU of a machine and the processes on it, at one time.

use serde::Serialize;

use super::{Bytes, Time};

/// Every GPU of a machine and the processes on each, as NVML reported them at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuInventory {
    pub time: Time,
    pub gpus: Vec<GpuStatus>,
    /// Why there are no GPUs to show.
    pub problem: Option<String>,
}

impl GpuInventory {
    /// Iterates over the processes of each GPU in turn.
    pub fn processes(&self) -> impl Iterator<Item = &GpuProcess> {
        self.gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten())
    }
}

/// The identity, memory figures and processes of one GPU or MIG instance, as NVML reports them.
/// `None` means unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GpuStatus {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub total: Option<Bytes>,
    /// Device memory that the driver keeps and no process can have. NVML calls it "reserved".
    pub driver: Option<Bytes>,
    pub used: Option<Bytes>,
    pub free: Option<Bytes>,
    /// The processes that use the GPU, or `None` if NVML will not list them.
    pub processes: Option<Vec<GpuProcess>>,
    /// The reason for each unknown figure.
    pub notes: Vec<String>,
}

impl GpuStatus {
    /// Returns whether this is an integrated GPU with no memory of its own. NVML does not say, and
    /// a discrete GPU can lack figures too, so this matches the names of NVIDIA's systems on a
    /// chip.
    pub fn shares_host_memory(&self) -> bool {
        const INTEGRATED: [&str; 5] = ["GB10", "Thor", "Orin", "Tegra", "nvgpu"];
        self.name.split(|c: char| !c.is_alphanumeric()).any(|word| INTEGRATED.contains(&word))
    }

    /// Returns the device memory that a process holds on this GPU, if NVML reports it.
    pub fn memory_of_process(&self, pid: u32) -> Option<Bytes> {
        self.processes.iter().flatten().find(|process| process.pid == pid)?.device
    }

    /// Returns the memory that processes can have, which is the total that `cuMemGetInfo` reports.
    pub fn usable(&self) -> Option<Bytes> {
        Some(self.used? + self.free?)
    }
}

/// A process that NVML lists on a GPU, with what the operating system knows about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GpuProcess {
    pub pid: u32,
    /// The process's name, or `None` if it is not visible from here, as from inside a container.
    pub name: Option<String>,
    /// The device memory that the process holds.
    pub device: Option<Bytes>,
    pub host_rss: Option<Bytes>,
    pub address_space: Option<Bytes>,
    pub user: Option<String>,
    /// The program and its script, without the other arguments, which may be secret.
    pub command: Option<String>,
}

impl GpuProcess {
    /// Returns the command, or else the process's name.
    pub fn title(&self) -> Option<&str> {
        self.command.as_deref().or(self.name.as_deref())
    }
}

//! Every GPU of a machine and the processes on it, at one time.

use serde::Serialize;

use super::{Bytes, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census {
    pub time: Time,
    pub gpus: Vec<Gpu>,
    /// Why there are no GPUs to show.
    pub problem: Option<String>,
}

impl Census {
    /// Those of each GPU in turn.
    pub fn processes(&self) -> impl Iterator<Item = &GpuProcess> {
        self.gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Gpu {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub total: Option<Bytes>,
    /// Device memory that no process can have.
    pub driver: Option<Bytes>,
    pub used: Option<Bytes>,
    pub free: Option<Bytes>,
    /// `None` where NVML will not list them.
    pub processes: Option<Vec<GpuProcess>>,
    /// The reason for each unknown figure.
    pub notes: Vec<String>,
}

impl Gpu {
    /// Whether it has no memory of its own. NVML does not say, and a discrete GPU can lack figures
    /// too, so it goes by the names of NVIDIA's systems on a chip.
    pub fn shares_host_memory(&self) -> bool {
        const INTEGRATED: [&str; 5] = ["GB10", "Thor", "Orin", "Tegra", "nvgpu"];
        self.name.split(|c: char| !c.is_alphanumeric()).any(|word| INTEGRATED.contains(&word))
    }

    pub fn share_of(&self, pid: u32) -> Option<Bytes> {
        self.processes.iter().flatten().find(|process| process.pid == pid)?.device
    }

    /// What processes can have: the total that `cuMemGetInfo` gives.
    pub fn usable(&self) -> Option<Bytes> {
        Some(self.used? + self.free?)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GpuProcess {
    pub pid: u32,
    /// `None` where the process is not visible from here, as from inside a container.
    pub name: Option<String>,
    pub device: Option<Bytes>,
    pub host_rss: Option<Bytes>,
    pub address_space: Option<Bytes>,
    pub user: Option<String>,
    /// The program and its script, without the other arguments, which may be secret.
    pub command: Option<String>,
}

impl GpuProcess {
    /// Its command, or else its name.
    pub fn title(&self) -> Option<&str> {
        self.command.as_deref().or(self.name.as_deref())
    }
}

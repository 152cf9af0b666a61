//! Tells the supervisor what is on the GPUs: through NVML, or in a dry run from the simulated ones.

use gpumem_core::model::GpuInventory;
use gpumem_driver::observe::{DeviceOrder, GpuCandidates, NvmlThread};

use super::dry_run::SimulatedGpus;

/// The source of a traced run's GPU figures.
pub enum GpuMonitor {
    Nvml(NvmlThread),
    Simulated(SimulatedGpus),
}

impl GpuMonitor {
    /// Returns `None` if NVML does not answer.
    pub fn inventory(&mut self) -> Option<GpuInventory> {
        match self {
            Self::Nvml(nvml) => nvml.inventory(),
            Self::Simulated(gpus) => Some(gpus.inventory()),
        }
    }

    /// Returns the GPUs that a program's ordinal may refer to. `uuid` is what CUDA told the program.
    pub fn candidates(
        &mut self,
        numbering: DeviceOrder,
        ordinal: u16,
        uuid: Option<String>,
    ) -> GpuCandidates {
        match self {
            Self::Nvml(nvml) => nvml.candidates(numbering, ordinal, uuid),
            Self::Simulated(gpus) => gpus.candidates(uuid.as_deref()),
        }
    }
}

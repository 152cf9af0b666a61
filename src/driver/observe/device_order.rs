//! Maps a program's CUDA device ordinal to NVML's GPUs. By default CUDA numbers the fastest GPU
//! first, and NVML numbers by PCI address, so only a UUID is certain.

use std::str::FromStr;

/// The length of the `GPU-` or `MIG-` that begins a UUID.
const PREFIX_LENGTH: usize = "GPU-".len();

/// Returns a UUID without its prefix. CUDA writes `GPU-` even where NVML writes `MIG-`.
pub(crate) fn uuid_digits(uuid: &str) -> Option<&str> {
    uuid.get(PREFIX_LENGTH..)
}

/// A GPU's PCI address: its domain, bus, device and function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress([u32; 4]);

impl FromStr for PciAddress {
    type Err = ();

    /// NVML writes the domain with eight digits, and the kernel with four.
    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        let numbers: Option<Vec<_>> = numbers.collect();
        numbers.and_then(|numbers| numbers.try_into().ok()).map(Self).ok_or(())
    }
}

/// The UUID and PCI address that identify a GPU or MIG instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuIdentity {
    pub uuid: String,
    pub pci_address: Option<PciAddress>,
}

/// A physical GPU, with its MIG instances if it is partitioned.
pub(super) struct PhysicalGpu {
    pub identity: GpuIdentity,
    pub model: String,
    pub instances: Vec<GpuIdentity>,
}

impl PhysicalGpu {
    /// Returns what a program can run on: the MIG instances of a partitioned GPU, or else the GPU
    /// itself.
    fn usable(&self) -> &[GpuIdentity] {
        if self.instances.is_empty() {
            std::slice::from_ref(&self.identity)
        } else {
            &self.instances
        }
    }
}

/// A process's `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER`, which decide what its device
/// ordinals mean.
#[derive(Clone, Default)]
pub struct DeviceOrder {
    pub visible: Option<String>,
    pub is_by_pci_address: bool,
}

impl DeviceOrder {
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        Self {
            visible: variable("CUDA_VISIBLE_DEVICES"),
            is_by_pci_address: variable("CUDA_DEVICE_ORDER").as_deref() == Some("PCI_BUS_ID"),
        }
    }
}

/// The GPUs or MIG instances that a program's device ordinal may refer to.
#[derive(Clone, Debug, Default)]
pub struct GpuCandidates {
    pub gpus: Vec<GpuIdentity>,
    /// Whether the device can be taken to be the first candidate, unless NVML shows the process
    /// elsewhere.
    pub is_first_likely: bool,
}

/// Finds the MIG instance or GPU whose UUID satisfies `matches`. A partitioned GPU yields its
/// instances.
fn find_by_uuid(gpus: &[PhysicalGpu], matches: impl Fn(&str) -> bool) -> Option<Vec<GpuIdentity>> {
    if let Some(it) = gpus.iter().flat_map(|gpu| &gpu.instances).find(|it| matches(&it.uuid)) {
        return Some(vec![it.clone()]);
    }
    gpus.iter().find(|gpu| matches(&gpu.identity.uuid)).map(|gpu| gpu.usable().to_vec())
}

/// Returns the GPUs that a device ordinal may refer to. `gpus` must be in order of PCI address.
///
/// `uuid` is the device's UUID, if the program was seen to query it. The older `cuDeviceGetUuid`
/// gives a MIG instance's parent, and neither version gives NVML's `MIG-` prefix.
pub(super) fn candidates(
    gpus: &[PhysicalGpu],
    numbering: &DeviceOrder,
    ordinal: u16,
    uuid: Option<&str>,
) -> GpuCandidates {
    let entry = match &numbering.visible {
        Some(setting) => setting.split(',').nth(ordinal.into()).unwrap_or_default().trim().into(),
        None => ordinal.to_string(),
    };
    let by_entry =
        find_by_uuid(gpus, |uuid| entry.len() > PREFIX_LENGTH && uuid.starts_with(&entry));
    let digits = uuid.and_then(uuid_digits);
    let by_uuid = find_by_uuid(gpus, |uuid| digits.is_some() && uuid_digits(uuid) == digits);
    let certain = match (by_uuid, by_entry) {
        (Some(all), Some(chosen)) if chosen.iter().all(|it| all.contains(it)) => Some(chosen),
        (by_uuid, by_entry) => by_uuid.or(by_entry),
    };
    if let Some(gpus) = certain {
        return GpuCandidates { is_first_likely: gpus.len() == 1, gpus };
    }
    let guess = entry.parse::<usize>().ok().filter(|&index| index < gpus.len());
    let is_uniform = gpus.iter().all(|gpu| gpu.model == gpus[0].model && gpu.instances.is_empty());
    let rest = (0..gpus.len()).filter(|&index| Some(index) != guess);
    let in_order = guess.into_iter().chain(rest);
    GpuCandidates {
        gpus: in_order.flat_map(|index| gpus[index].usable()).cloned().collect(),
        is_first_likely: guess.is_some_and(|index| gpus[index].usable().len() == 1)
            && (is_uniform || numbering.is_by_pci_address),
    }
}

#[cfg(test)]
mod tests;

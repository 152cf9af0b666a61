//! Reads GPUs and their processes through NVML. A figure that NVML lacks is reported as unknown,
//! with the reason, and the rest still works.

use std::sync::{LazyLock, OnceLock};

use gpumem_core::model::{Bytes, GpuInventory, GpuProcess, GpuStatus};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::device_order::{self, DeviceOrder, GpuCandidates, GpuIdentity, PciAddress, PhysicalGpu};
use super::nvml_extra::{memory_info_v1, mig_instance_ids};
use super::{HostMonitor, in_container, is_wsl, uuid_digits};

/// The process's one NVML session, which is shared because starting one can take seconds.
pub static GPUS: LazyLock<NvmlSession> = LazyLock::new(NvmlSession::open);

/// `NVML_DEVICE_MIG_ENABLE`.
const MIG_ENABLED: u32 = 1;
/// How many times a GPU is read again if its used memory changed while its processes were listed.
const REREADS: usize = 2;

/// NVML's handle for a GPU or MIG instance, with its identifiers. An instance has the index of the
/// GPU that it is part of.
struct NvmlDevice {
    device: Device<'static>,
    index: u32,
    uuid: String,
    name: String,
    pci_address: Option<PciAddress>,
    is_instance: bool,
    /// A MIG instance's name as drivers before 470 spelt it: `MIG-GPU-<uuid>/<gi>/<ci>`.
    legacy_name: Option<String>,
}

/// A connection to NVML, with the GPUs and MIG instances that it lists. It is empty if NVML did not
/// start.
#[derive(Default)]
pub struct NvmlSession {
    devices: Vec<NvmlDevice>,
    pub driver_version: Option<String>,
    /// Why NVML shows no GPU.
    pub problem: Option<String>,
}

/// Initialises NVML, or says why it could not be.
fn start_nvml() -> Result<Nvml, String> {
    Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(_) => {
            "NVML was not found, so no NVIDIA driver is installed".into()
        }
        other => format!("NVML did not start: {other}"),
    })
}

fn mig_instances(device: &Device<'static>) -> Vec<Device<'static>> {
    let is_partitioned = device.mig_mode().is_ok_and(|mode| mode.current == MIG_ENABLED);
    if !is_partitioned {
        return Vec::new();
    }
    // NVML counts the slots, and some of them may be empty.
    let slots = device.mig_device_count().unwrap_or(0);
    (0..slots).filter_map(|slot| device.mig_device_by_index(slot).ok()).collect()
}

impl NvmlSession {
    fn open() -> Self {
        // The library is static because devices borrow it, and because shutting it down at exit
        // could hang.
        static NVML: OnceLock<Result<Nvml, String>> = OnceLock::new();
        let nvml = match NVML.get_or_init(start_nvml) {
            Ok(nvml) => nvml,
            Err(problem) => return Self { problem: Some(problem.clone()), ..Self::default() },
        };
        let mut known = Vec::new();
        for index in 0..nvml.device_count().unwrap_or(0) {
            let Ok(device) = nvml.device_by_index(index) else { continue };
            let instances = mig_instances(&device);
            let whole = NvmlDevice::new(device, index);
            let uuid = whole.uuid.clone();
            known.push(whole);
            for instance in instances {
                let ids = mig_instance_ids(&instance);
                let legacy_name = ids.map(|(gpu, compute)| format!("MIG-{uuid}/{gpu}/{compute}"));
                let instance = NvmlDevice::new(instance, index);
                known.push(NvmlDevice { is_instance: true, legacy_name, ..instance });
            }
        }
        let problem = known.is_empty().then(|| "NVML lists no GPU".into());
        Self { devices: known, driver_version: nvml.sys_driver_version().ok(), problem }
    }

    /// Returns the UUID and name of each GPU and MIG instance, in NVML's order.
    pub fn identities(&self) -> Vec<(String, String)> {
        self.devices.iter().map(|known| (known.uuid.clone(), known.name.clone())).collect()
    }

    /// Finds a device by the digits of its UUID, because CUDA gives a MIG instance's UUID without
    /// NVML's `MIG-` prefix.
    fn find(&self, uuid: &str) -> Option<&NvmlDevice> {
        let digits = uuid_digits(uuid)?;
        self.devices.iter().find(|known| uuid_digits(&known.uuid) == Some(digits))
    }

    /// Returns the UUID as NVML spells it.
    pub fn canonical_uuid(&self, uuid: &str) -> Option<&str> {
        self.find(uuid).map(|known| known.uuid.as_str())
    }

    /// Converts a MIG instance's legacy name to its UUID. Any other name is returned unchanged.
    pub fn resolve_legacy_name<'a>(&'a self, name: &'a str) -> &'a str {
        let instance = self.devices.iter().find(|known| known.legacy_name.as_deref() == Some(name));
        instance.map_or(name, |known| &known.uuid)
    }

    /// Returns the GPUs that a process's device ordinal may refer to. `uuid` is CUDA's UUID for the
    /// device, if known.
    pub fn candidates(
        &self,
        mut numbering: DeviceOrder,
        ordinal: u16,
        uuid: Option<&str>,
    ) -> GpuCandidates {
        let modern = |setting: String| {
            let entries = setting.split(',').map(|entry| self.resolve_legacy_name(entry.trim()));
            entries.collect::<Vec<_>>().join(",")
        };
        numbering.visible = numbering.visible.map(modern);
        let name = |known: &NvmlDevice| GpuIdentity {
            uuid: known.uuid.clone(),
            pci_address: known.pci_address,
        };
        // Each GPU is followed by its instances.
        let physical = |family: &[NvmlDevice]| PhysicalGpu {
            identity: name(&family[0]),
            model: family[0].name.clone(),
            instances: family[1..].iter().map(name).collect(),
        };
        let mut gpus: Vec<_> =
            self.devices.chunk_by(|a, b| a.index == b.index).map(physical).collect();
        gpus.sort_by_key(|gpu| gpu.identity.pci_address);
        device_order::candidates(&gpus, &numbering, ordinal, uuid)
    }

    /// Returns whether the GPU is in an exclusive compute mode.
    pub fn is_exclusive(&self, uuid: &str) -> bool {
        use nvml_wrapper::enum_wrappers::device::ComputeMode::{ExclusiveProcess, ExclusiveThread};
        self.find(uuid).is_some_and(|known| {
            matches!(known.device.compute_mode(), Ok(ExclusiveProcess | ExclusiveThread))
        })
    }

    /// Reads one GPU's figures. Listing its processes costs ten times as much as the rest.
    pub fn read(&self, uuid: &str, with_processes: bool) -> Option<GpuStatus> {
        self.find(uuid).map(|known| known.read(with_processes))
    }

    /// Reads the used memory of each GPU, without listing processes.
    pub fn used(&self) -> impl Iterator<Item = Option<Bytes>> {
        self.devices.iter().map(|known| known.read(false).used)
    }

    /// Reads every GPU and its processes, and adds what the operating system knows about each
    /// process.
    pub fn inventory(&self, host: &mut HostMonitor) -> GpuInventory {
        let mut gpus: Vec<GpuStatus> = self.devices.iter().map(|known| known.read(true)).collect();
        for gpu in &mut gpus {
            for process in gpu.processes.iter_mut().flatten() {
                if let Some(seen) = host.process(process.pid) {
                    process.host_rss = seen.resident;
                    process.address_space = seen.address_space;
                    process.name = Some(seen.name);
                    (process.user, process.command) = host.user_and_command(process.pid);
                }
            }
            if gpu.processes.iter().flatten().any(|process| process.name.is_none()) {
                let place = if in_container() {
                    "outside this container"
                } else {
                    "in another PID namespace, or hidden"
                };
                gpu.notes
                    .push(format!("NVML gives the host's PIDs; those without a name are {place}."));
            }
        }
        GpuInventory { time: super::now(), gpus, problem: self.problem.clone() }
    }
}

impl NvmlDevice {
    fn new(device: Device<'static>, index: u32) -> Self {
        let name = device.name().unwrap_or_else(|_| "unnamed GPU".into());
        let uuid = device.uuid().unwrap_or_default();
        let pci_address = device.pci_info().ok().and_then(|info| info.bus_id.parse().ok());
        Self { device, index, uuid, name, pci_address, is_instance: false, legacy_name: None }
    }

    /// Reads the GPU, and again if its used memory changed meanwhile. Memory freed between reading
    /// the total and listing the processes would seem to belong to a hidden process.
    fn read(&self, with_processes: bool) -> GpuStatus {
        let mut gpu = self.read_memory();
        if !with_processes {
            return gpu;
        }
        self.list_processes(&mut gpu);
        for _ in 0..REREADS {
            let again = self.read_memory();
            if again.used == gpu.used {
                break;
            }
            gpu = again;
            self.list_processes(&mut gpu);
        }
        gpu
    }

    fn read_memory(&self) -> GpuStatus {
        let name =
            if self.is_instance { format!("{} (MIG)", self.name) } else { self.name.clone() };
        let mut gpu =
            GpuStatus { index: self.index, uuid: self.uuid.clone(), name, ..GpuStatus::default() };
        match self.device.memory_info() {
            Ok(memory) => {
                gpu.total = Some(Bytes(memory.total));
                gpu.driver = Some(Bytes(memory.reserved));
                gpu.used = Some(Bytes(memory.used));
                gpu.free = Some(Bytes(memory.free));
            }
            Err(error) => match memory_info_v1(&self.device) {
                Some(figures) => [gpu.total, gpu.used, gpu.free] = figures.map(Some),
                None => gpu.notes.push(format!(
                    "NVML gives no memory figures (as with MIG or unified memory): {error}."
                )),
            },
        }
        gpu
    }

    fn list_processes(&self, gpu: &mut GpuStatus) {
        // Drivers 535.43 to 535.86 garble the newer call's results.
        let older = self.device.running_compute_processes_v2();
        let mut listed = match older.or_else(|_| self.device.running_compute_processes()) {
            Ok(listed) => listed,
            Err(error) => {
                gpu.notes.push(format!("NVML does not list processes here: {error}."));
                return;
            }
        };
        listed.extend(self.device.running_graphics_processes_v2().unwrap_or_default());
        // A process that both computes and draws is in both lists.
        listed.sort_by_key(|process| process.pid);
        listed.dedup_by_key(|process| process.pid);
        let processes = gpu.processes.insert(Vec::new());
        for process in listed {
            let device = match process.used_gpu_memory {
                UsedGpuMemory::Used(size) => Some(Bytes(size)),
                UsedGpuMemory::Unavailable => None,
            };
            processes.push(GpuProcess { pid: process.pid, device, ..GpuProcess::default() });
        }
        if processes.iter().any(|process| process.device.is_none())
            || (processes.is_empty() && is_wsl())
        {
            gpu.notes.push(
                "Under WSL2 and Windows' display driver, NVML has no figures per process.".into(),
            );
        }
    }
}

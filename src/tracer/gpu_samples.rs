//! Replays the NVML samples of one track's GPU in step with its calls.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use gpumem_core::model::{Bytes, GpuInventory, Reading, Time, TrackInfo, USUAL_CONTEXT};
use gpumem_driver::observe::{DmemLimit, GpuCandidates};

use super::gpu_environment::{GpuEnvironment, cgroup_limit};
use super::nvml_identity::{GpuBaseline, NvmlIdentity, NvmlMatches};

/// A sample that comes later than this after an OOM says little about it.
const SOON: Duration = Duration::from_millis(200);

/// One sample of all the GPUs, and of a process's host memory and cgroup limits.
pub struct GpuSample {
    pub inventory: Rc<GpuInventory>,
    pub host: Reading,
    pub cgroup_limits: Vec<DmemLimit>,
}

/// The NVML samples that wait to be recorded for one process on one GPU, and the means to find that
/// GPU in them.
pub struct GpuSamples {
    pub identity: NvmlIdentity,
    /// This holds the device's ordinal and the program's variables, once the program has named a
    /// device.
    device: Option<(u16, GpuEnvironment)>,
    /// These samples wait until the calls that came before them have been applied.
    waiting: VecDeque<Rc<GpuSample>>,
    /// This is the latest inventory that listed any GPU.
    last: Option<Rc<GpuInventory>>,
    /// The process has held more than MPS's variable allows, so no MPS daemon is enforcing it.
    is_mps_absent: bool,
}

impl GpuSamples {
    pub fn new(pid: u32, found: Rc<RefCell<NvmlMatches>>) -> Self {
        let identity = NvmlIdentity::new(pid, found);
        Self { identity, device: None, waiting: VecDeque::new(), last: None, is_mps_absent: false }
    }

    pub fn has_device(&self) -> bool {
        self.device.is_some()
    }

    pub fn set_device(
        &mut self,
        device: (u16, GpuEnvironment),
        possible: GpuCandidates,
        earlier: GpuBaseline,
    ) {
        self.device = Some(device);
        self.last = self.last.take().or_else(|| earlier.latest.clone());
        self.identity.choose_among(possible, earlier);
    }

    pub fn receive(&mut self, observation: Rc<GpuSample>) {
        if !observation.inventory.gpus.is_empty() {
            self.last = Some(Rc::clone(&observation.inventory));
        }
        self.waiting.push_back(observation);
    }

    pub fn has_sample_since(&self, time: Time) -> bool {
        self.waiting.back().is_some_and(|last| last.inventory.time >= time)
    }

    pub fn pop_before(&mut self, time: Time) -> Option<Rc<GpuSample>> {
        self.waiting.pop_front_if(|observation| observation.inventory.time < time)
    }

    /// Returns the first sample that follows an OOM at that time. Earlier samples must have been
    /// taken already.
    pub fn soon_after(&self, time: Time) -> Option<Rc<GpuSample>> {
        self.waiting.front().filter(|next| next.inventory.time <= time + SOON).cloned()
    }

    /// `committed` and `managed` are the track's when the observation was made.
    pub fn read(
        &mut self,
        observation: &GpuSample,
        committed: Bytes,
        managed: impl FnOnce() -> Bytes,
    ) -> Reading {
        let device = self.identity.read(&observation.inventory, committed, managed);
        let (gpu, held) = (self.identity.gpu(), device.process_device);
        let mps = self.device.as_ref().and_then(|(ordinal, it)| it.mps_limit(*ordinal, gpu));
        self.is_mps_absent |=
            mps.is_some_and(|it| held.unwrap_or(committed) > it.size + USUAL_CONTEXT);
        let cgroup = gpu.and_then(|gpu| cgroup_limit(&observation.cgroup_limits, gpu, held));
        let limits = mps.filter(|_| !self.is_mps_absent).into_iter().chain(cgroup);
        let Reading { host_rss, host_total, address_space, address_limit, .. } = observation.host;
        let process_limit = limits.min_by_key(|limit| limit.room());
        Reading { host_rss, host_total, address_space, address_limit, process_limit, ..device }
    }

    pub fn is_gpu_unknown(&self) -> bool {
        self.device.is_some() && self.last.is_some() && self.identity.gpu().is_none()
    }

    /// Returns whether `describe` has anything to add.
    pub fn knows_more_than(&self, info: &TrackInfo) -> bool {
        self.device.is_some()
            && (info.device_total.is_none() || info.nvml_pid != self.identity.nvml_pid())
    }

    pub fn describe(&self, info: &mut TrackInfo) {
        info.device = self.device.as_ref().map(|(ordinal, _)| u32::from(*ordinal));
        info.nvml_pid = self.identity.nvml_pid();
        let inventory = self.last.as_ref().filter(|_| self.identity.gpu().is_some());
        if let Some(gpu) = inventory.and_then(|inventory| self.identity.entry(inventory)) {
            info.device_uuid = Some(gpu.uuid.clone());
            info.device_name = gpu.name.clone();
            info.device_total = info.device_total.or(gpu.usable());
        }
    }
}

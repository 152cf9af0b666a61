//! Hands NVML's samples to a process's tracks, and remembers what was on the GPUs before the
//! process.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use gpumem_core::model::{FastMap, GpuInventory, Reading, Time};
use gpumem_driver::observe::Cgroup;
use gpumem_protocol::record::op;

use super::call::Call;
use super::clock;
use super::device::DeviceTrack;
use super::devices::DeviceTracks;
use super::gpu_environment::GpuEnvironment;
use super::gpu_monitor::GpuMonitor;
use super::gpu_samples::GpuSample;
use super::nvml_identity::GpuBaseline;

/// This is enough to reach back past a call that is read a few rounds late.
const KEPT_INVENTORIES: usize = 4;
/// A inventory has the time at which it began, and is taken to be over within this.
const INVENTORY_LENGTH: Duration = Duration::from_millis(10);

/// Passes NVML samples to a traced process's record for each GPU. It keeps samples from before the
/// process used a GPU, to tell which GPU and PID in NVML are its own.
#[derive(Default)]
pub struct GpuSampler {
    settings: GpuEnvironment,
    /// This is `None` unless the process's cgroup limits GPU memory.
    cgroup: Option<Cgroup>,
    /// This holds the UUIDs that the program has asked CUDA for, by ordinal.
    uuids: FastMap<u16, String>,
    /// These are the times of the process's first record, and of its first use of each device.
    started: Option<Time>,
    first_uses: FastMap<u16, Time>,
    recent: VecDeque<Rc<GpuInventory>>,
    /// This inventory was taken before the process's first record.
    untouched: Option<Rc<GpuInventory>>,
    host: Reading,
    /// The process was on its GPUs before the first sample, so no sample shows them without it.
    pub was_running: bool,
}

impl GpuSampler {
    /// Starts over for a program that has initialised CUDA with these environment variables.
    pub fn begin(&mut self, pid: u32, variables: &str) {
        self.settings = GpuEnvironment::read(variables);
        self.cgroup = Cgroup::of(pid).filter(|cgroup| !cgroup.device_limits().is_empty());
        self.uuids.clear();
    }

    pub fn note_call(&mut self, call: &Call) {
        if call.op == op::UUID {
            self.uuids.insert(call.device, call.uuid());
        } else if self.started.is_none() && call.time != 0 {
            self.started = Some(call.time());
        }
    }

    pub fn note_use(&mut self, ordinal: u16, time: Time) {
        self.first_uses.entry(ordinal).or_insert(time);
    }

    fn inventory_before(&self, time: Time) -> Option<Rc<GpuInventory>> {
        self.recent.iter().rev().find(|inventory| inventory.time + INVENTORY_LENGTH < time).cloned()
    }

    fn remember(&mut self, inventory: Rc<GpuInventory>) {
        self.recent.insert(self.recent.partition_point(|it| it.time <= inventory.time), inventory);
        if self.untouched.is_none() {
            self.untouched = self.started.and_then(|time| self.inventory_before(time));
        }
        if self.recent.len() > KEPT_INVENTORIES {
            self.recent.pop_front();
        }
    }

    pub fn sample(&mut self, inventory: GpuInventory, host: Reading, devices: &mut DeviceTracks) {
        let inventory = Rc::new(inventory);
        self.remember(Rc::clone(&inventory));
        self.host = host;
        let cgroup_limits = self.cgroup.as_ref().map(Cgroup::device_limits).unwrap_or_default();
        let observation = Rc::new(GpuSample { inventory, host, cgroup_limits });
        for device in devices.by_ordinal.values_mut() {
            device.samples.receive(Rc::clone(&observation));
        }
    }

    /// Takes a sample unless every track has one since `failed`, so one sample serves a burst of
    /// OOMs.
    pub fn sample_after(
        &mut self,
        failed: Time,
        monitor: &mut GpuMonitor,
        devices: &mut DeviceTracks,
    ) {
        let is_served = |device: &DeviceTrack| device.samples.has_sample_since(failed);
        if !devices.by_ordinal.values().all(is_served) {
            let time = clock::now();
            self.sample(
                GpuInventory { time, ..monitor.inventory().unwrap_or_default() },
                self.host,
                devices,
            );
        }
    }

    /// Tells each new track which GPUs it may be on. `latest` is the supervisor's last inventory,
    /// which a process that is new to the supervisor has not had.
    pub fn introduce(
        &mut self,
        latest: &GpuInventory,
        monitor: &mut GpuMonitor,
        devices: &mut DeviceTracks,
    ) {
        if !latest.gpus.is_empty() && self.recent.iter().all(|it| it.time != latest.time) {
            self.remember(Rc::new(latest.clone()));
        }
        let mut is_any_new = false;
        for (&ordinal, device) in &mut devices.by_ordinal {
            let Some(ordinal) = ordinal.filter(|_| !device.samples.has_device()) else { continue };
            let uuid = self.uuids.get(&ordinal).cloned();
            let possible = monitor.candidates(self.settings.numbering.clone(), ordinal, uuid);
            let earlier = GpuBaseline {
                untouched: self.untouched.clone().or_else(|| self.inventory_before(self.started?)),
                latest: self.first_uses.get(&ordinal).and_then(|&time| self.inventory_before(time)),
            };
            let earlier = if self.was_running { GpuBaseline::default() } else { earlier };
            device.samples.set_device((ordinal, self.settings.clone()), possible, earlier);
            is_any_new = true;
        }
        // The sooner an inventory follows the context, the fewer new processes can be mistaken for this
        // one.
        if is_any_new {
            self.sample_after(clock::now(), monitor, devices);
            devices.by_ordinal.values_mut().for_each(DeviceTrack::describe_gpu);
        }
    }
}

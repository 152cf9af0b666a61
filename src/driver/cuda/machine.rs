//! Implements `Driver` and `Machine` for a real GPU, through a worker process that is observed with
//! NVML and /proc.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpumem_core::model::{
    Bytes, Extent, GpuStatus, POOL_RESERVATION_FACTOR, ProcessEnd, Reading, Time, TrackInfo,
    coalesce,
};

use super::worker::WorkerRequest;
use super::worker_process::{Interrupt, POLL_INTERVAL, WorkerProcess};
use super::{VisibleGpu, WorkerStartError};
use crate::observe::integrated_gpu::room_above_margin;
use crate::observe::{self, GPUS, HostMonitor, NvmlThread, process};
use crate::{Call, Driver, DriverError, Handle, Machine, PoolRules, Result, platform};

/// The most used memory that an idle GPU shows. Anything more belongs to some process.
const MAX_IDLE_USED: Bytes = Bytes::mib(64);

/// The pool sizing rules measured on an H100 and an H200, under Linux.
const POOL_RULES: PoolRules = PoolRules {
    chunk: Bytes::mib(32),
    reservation_factor: POOL_RESERVATION_FACTOR,
    min_reservation: Bytes::ZERO,
};

/// The back end for a real GPU. It sends CUDA calls to a worker process, and reads that process's
/// memory through NVML and /proc.
pub struct RealGpu {
    selected: VisibleGpu,
    worker: WorkerProcess,
    others: BTreeMap<Handle, WorkerProcess>,
    host: HostMonitor,
    has_context: bool,
    nvml: NvmlThread,
    /// NVML's reading of the GPU before the worker made any call.
    at_start: Option<GpuStatus>,
    is_exclusive: bool,
    shares_host_memory: bool,
}

impl RealGpu {
    /// Starts a worker, which loads the driver but calls nothing yet.
    pub fn start(
        gpu: &VisibleGpu,
        aslr: bool,
        interrupt: Interrupt,
    ) -> Result<Self, WorkerStartError> {
        let spawn = || WorkerProcess::spawn(Some(&gpu.uuid), interrupt);
        let worker = if aslr {
            spawn()?
        } else {
            platform::without_aslr(spawn).map_err(WorkerStartError::Aslr)??
        };
        let mut nvml = NvmlThread::default();
        let at_start = nvml.read(&gpu.uuid, false);
        let is_exclusive = at_start.is_some() && GPUS.is_exclusive(&gpu.uuid);
        Ok(Self {
            selected: gpu.clone(),
            worker,
            others: BTreeMap::new(),
            host: HostMonitor::default(),
            has_context: false,
            nvml,
            shares_host_memory: at_start.as_ref().is_some_and(GpuStatus::shares_host_memory),
            at_start,
            is_exclusive,
        })
    }
}

impl Driver for RealGpu {
    fn call(&mut self, call: Call) -> Result<u64> {
        let result = self.worker.call(call)?;
        match call {
            // CUDA also recognises integrated GPUs that NVML does not list or whose names we do not
            // know.
            Call::Init => {
                self.shares_host_memory |=
                    self.worker.perform(&WorkerRequest::IsIntegrated) == Ok(1);
            }
            Call::Context => self.has_context = true,
            _ => {}
        }
        Ok(result)
    }
}

impl Machine for RealGpu {
    fn identity(&self) -> TrackInfo {
        let notes = match &self.at_start {
            Some(gpu) => gpu.notes.clone(),
            None => {
                let reason = GPUS.problem.as_deref().unwrap_or("it does not list this GPU");
                vec![format!("NVML's figures are unknown: {reason}.")]
            }
        };
        TrackInfo {
            pid: Some(self.worker.pid()),
            device: Some(self.selected.index),
            device_uuid: Some(self.selected.uuid.clone()),
            device_name: self.selected.name.clone(),
            device_total: self.at_start.as_ref().and_then(GpuStatus::usable),
            space: platform::HAS_MAPS.then_some(process::USER_ADDRESS_SPACE),
            notes,
            ..TrackInfo::default()
        }
    }

    fn pool_rules(&self) -> PoolRules {
        POOL_RULES
    }

    fn now(&self) -> Time {
        observe::now()
    }

    fn sleep(&mut self, duration: Duration) {
        let start = Instant::now();
        while start.elapsed() < duration
            && !self.worker.interrupt.is_raised()
            && self.death().is_none()
        {
            std::thread::sleep(duration.saturating_sub(start.elapsed()).min(POLL_INTERVAL));
        }
    }

    fn call_time(&self) -> Duration {
        self.worker.call_time
    }

    fn maps(&mut self) -> Option<Vec<Extent>> {
        let mappings = process::maps(self.worker.pid()).ok()?;
        (!mappings.is_empty()).then(|| coalesce(mappings.iter().map(|mapping| mapping.extent)))
    }

    fn reading(&mut self) -> Reading {
        let pid = self.worker.pid();
        let gpu = self.nvml.read(&self.selected.uuid, self.has_context);
        let seen = self.host.process(pid);
        Reading {
            process_device: gpu.as_ref().and_then(|gpu| gpu.memory_of_process(pid)),
            device_used: gpu.and_then(|gpu| gpu.used),
            address_space: seen.as_ref().and_then(|seen| seen.address_space),
            host_rss: seen.and_then(|seen| seen.resident),
            host_total: self.host.memory(pid).map(|memory| memory.total),
            address_limit: process::address_limit(pid),
            ..Reading::default()
        }
    }

    fn host_available(&mut self) -> Option<Bytes> {
        let available = self.host.memory(self.worker.pid()).map(|memory| memory.available);
        let room = self.shares_host_memory.then(|| room_above_margin(&mut self.host));
        available.into_iter().chain(room).min()
    }

    fn shares_host_memory(&self) -> bool {
        self.shares_host_memory
    }

    fn limit_addresses(&mut self, limit: Bytes) -> Result<()> {
        self.worker.perform(&WorkerRequest::LimitAddresses(limit))?;
        Ok(())
    }

    fn start_other(&mut self, size: Bytes) -> Result<Handle> {
        let mut other =
            WorkerProcess::spawn(Some(&self.selected.uuid), self.worker.interrupt.clone())
                .map_err(|error| DriverError::Refused(error.to_string()))?;
        for call in [Call::Init, Call::Context, Call::Alloc(size)] {
            other.call(call).map_err(|error| match error {
                DriverError::WorkerGone(_) => {
                    DriverError::Refused("the second process died".into())
                }
                error => error,
            })?;
        }
        self.worker.call_time += other.call_time;
        let handle = Handle(other.pid().into());
        self.others.insert(handle, other);
        Ok(handle)
    }

    fn stop_other(&mut self, other: Handle) {
        self.others.remove(&other);
    }

    /// Compares process counts rather than PIDs, since in a container NVML's PIDs are not ours. If
    /// NVML hides other processes, memory that was in use before we began reveals them.
    fn is_shared(&mut self) -> bool {
        let processes = self.nvml.read(&self.selected.uuid, true).and_then(|gpu| gpu.processes);
        let listed = processes.map_or(0, |processes| processes.len());
        let ours = self.others.len() + usize::from(self.has_context);
        let used_at_start = self.at_start.as_ref().and_then(|gpu| gpu.used);
        listed > ours || used_at_start.is_some_and(|used| used > MAX_IDLE_USED)
    }

    fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }

    fn death(&mut self) -> Option<ProcessEnd> {
        self.worker.exit_status()
    }
}

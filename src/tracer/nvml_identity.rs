//! Works out which of NVML's GPUs a track is on, and which of the processes listed there is the
//! traced one.
//!
//! CUDA may number GPUs differently from NVML, and in a container NVML may give the host's PIDs. So
//! both are told by what appears when the program makes its context, and then by its size.

use std::cell::RefCell;
use std::rc::Rc;

use gpumem_core::model::{
    Bytes, GIB, GpuInventory, GpuProcess, GpuStatus, LARGEST_CONTEXT, Reading, USUAL_CONTEXT,
};
use gpumem_driver::observe::{GpuCandidates, GpuIdentity};

/// A process is expected to hold at most this much beyond its traced allocations.
const MOST_OVERHEAD: Bytes = Bytes(2 * GIB.0);
/// This is less than any context takes, and more than an idle GPU's figure varies by.
const LEAST_CONTEXT: Bytes = Bytes::mib(64);

/// The NVML PID and the GPUs already matched to a traced process, which narrow the choice for its
/// other devices.
#[derive(Default)]
pub struct NvmlMatches {
    nvml_pid: Option<u32>,
    gpus: Vec<String>,
}

/// The NVML samples that show what was on the GPUs before the traced process used them.
#[derive(Clone, Default)]
pub struct GpuBaseline {
    /// This inventory was taken before the process initialised CUDA.
    pub untouched: Option<Rc<GpuInventory>>,
    /// This inventory was taken before the first call to this device, when the process held a context
    /// at most.
    pub latest: Option<Rc<GpuInventory>>,
}

fn find<'a>(inventory: &'a GpuInventory, uuid: &str) -> Option<&'a GpuStatus> {
    inventory.gpus.iter().find(|gpu| gpu.uuid == uuid)
}

fn listed(gpu: &GpuStatus) -> impl Iterator<Item = &GpuProcess> {
    gpu.processes.iter().flatten()
}

impl GpuBaseline {
    fn states(&self, uuid: &str) -> [Option<&GpuStatus>; 2] {
        [&self.untouched, &self.latest].map(|inventory| find(inventory.as_ref()?, uuid))
    }

    /// Returns whether that process was there too early to be the traced one.
    fn had(&self, uuid: &str, pid: u32) -> bool {
        let [untouched, latest] = self.states(uuid);
        untouched.is_some_and(|gpu| listed(gpu).any(|process| process.pid == pid))
            || latest.and_then(|gpu| gpu.memory_of_process(pid)) > Some(MOST_OVERHEAD)
    }

    /// Returns what other processes held. `pid` is the traced process's.
    fn used(&self, uuid: &str, pid: u32) -> Bytes {
        let [untouched, latest] = self.states(uuid);
        let untouched = untouched.and_then(|gpu| gpu.used).unwrap_or_default();
        let Some((gpu, used)) = latest.and_then(|gpu| Some((gpu, gpu.used?))) else {
            return untouched;
        };
        match gpu.memory_of_process(pid) {
            Some(own) => used.saturating_sub(own),
            None => untouched.max(used.saturating_sub(LARGEST_CONTEXT)).min(used),
        }
    }

    /// Returns the part of `used` that NVML listed for no process, as it does for another
    /// container's.
    fn hidden(&self, uuid: &str, pid: u32) -> Bytes {
        let [untouched, latest] = self.states(uuid);
        let others = latest.or(untouched).into_iter().flat_map(listed).filter(|it| it.pid != pid);
        self.used(uuid, pid).saturating_sub(others.filter_map(|process| process.device).sum())
    }
}

/// A GPU and NVML PID that may be the traced process, whose PID can differ in a container. `pid` is
/// `None` if the only sign is that the GPU's used memory rose.
#[derive(Clone, PartialEq)]
struct Candidate {
    uuid: String,
    pid: Option<u32>,
}

/// Matches one device of a traced process to a GPU and a PID in NVML's lists, and reads its memory
/// usage from each sample.
pub struct NvmlIdentity {
    pid: u32,
    found: Rc<RefCell<NvmlMatches>>,
    possible: GpuCandidates,
    earlier: GpuBaseline,
    /// The program has used the device, so NVML must be showing it.
    has_context: bool,
    /// Once there are candidates no more are added, because a later arrival is another program.
    candidates: Vec<Candidate>,
    gpu: Option<GpuIdentity>,
}

impl NvmlIdentity {
    pub fn new(pid: u32, found: Rc<RefCell<NvmlMatches>>) -> Self {
        let (possible, earlier, candidates) = Default::default();
        Self { pid, found, possible, earlier, has_context: false, candidates, gpu: None }
    }

    /// Starts the search, once the device's ordinal is known.
    pub fn choose_among(&mut self, possible: GpuCandidates, earlier: GpuBaseline) {
        (self.possible, self.earlier) = (possible, earlier);
        if let [only] = &self.possible.gpus[..] {
            self.settle_on(&only.uuid.clone());
        }
    }

    pub fn note_context(&mut self) {
        self.has_context = true;
    }

    pub fn gpu(&self) -> Option<&GpuIdentity> {
        self.gpu.as_ref()
    }

    /// Returns the PID under which NVML lists the process, if that differs from its own.
    pub fn nvml_pid(&self) -> Option<u32> {
        self.found.borrow().nvml_pid.filter(|&pid| pid != self.pid)
    }

    fn settle_on(&mut self, uuid: &str) {
        self.gpu = self.possible.gpus.iter().find(|gpu| gpu.uuid == uuid).cloned();
        self.candidates.retain(|candidate| candidate.uuid == uuid);
        self.found.borrow_mut().gpus.push(uuid.into());
    }

    /// With no more to go by, takes the GPU that CUDA's usual order gives, if that is likely.
    pub fn conclude(&mut self) {
        let first = self.possible.gpus.first().filter(|_| self.possible.is_first_likely);
        if let Some(first) = first.filter(|_| self.gpu.is_none()) {
            self.settle_on(&first.uuid.clone());
        }
    }

    /// Returns the GPUs that the track may still be on.
    fn open_gpus<'a>(&self, inventory: &'a GpuInventory) -> Vec<&'a GpuStatus> {
        let found = self.found.borrow();
        let is_open = |name: &&GpuIdentity| match &self.gpu {
            Some(gpu) => gpu.uuid == name.uuid,
            None => !found.gpus.contains(&name.uuid),
        };
        let open = self.possible.gpus.iter().filter(is_open);
        open.filter_map(|name| find(inventory, &name.uuid)).collect()
    }

    fn size_of(&self, candidate: &Candidate, inventory: &GpuInventory) -> Option<Bytes> {
        let gpu = find(inventory, &candidate.uuid)?;
        match candidate.pid {
            Some(pid) => gpu.memory_of_process(pid),
            None => Some(gpu.used?.saturating_sub(self.earlier.used(&gpu.uuid, self.pid))),
        }
    }

    /// Looks for the process under its own PID, then for new processes, then for GPUs whose use has
    /// risen.
    fn new_candidates(&self, inventory: &GpuInventory, committed: Bytes) -> Vec<Candidate> {
        let gpus = self.open_gpus(inventory);
        let processes = |keep: &dyn Fn(&GpuStatus, &GpuProcess) -> bool| -> Vec<_> {
            let all = gpus.iter().flat_map(|&gpu| listed(gpu).map(move |it| (gpu, it)));
            let kept = all.filter(|(gpu, process)| keep(gpu, process));
            kept.map(|(gpu, it)| Candidate { uuid: gpu.uuid.clone(), pid: Some(it.pid) }).collect()
        };
        let known = self.found.borrow().nvml_pid;
        let named = processes(&|_, process| process.pid == known.unwrap_or(self.pid));
        if !named.is_empty() || known.is_some() {
            return named;
        }
        let new_processes = processes(&|gpu, process| {
            // A process that is visible here is another one, unless a host's PID is also in use in
            // the container.
            let is_plausible = match process.name {
                Some(_) => !committed.is_zero() && fits(process.device, committed),
                None => process.device.is_none_or(|size| size >= committed / 2),
            };
            is_plausible && !self.earlier.had(&gpu.uuid, process.pid)
        });
        if !new_processes.is_empty() || self.gpu.is_some() {
            return new_processes;
        }
        let rises = gpus.iter().map(|gpu| Candidate { uuid: gpu.uuid.clone(), pid: None });
        rises.filter(|rise| self.size_of(rise, inventory) >= Some(LEAST_CONTEXT)).collect()
    }

    /// Returns the candidates whose size suits the process's allocations, the closest first.
    fn fitting(&self, inventory: &GpuInventory, committed: Bytes) -> Vec<Candidate> {
        let mut fitting = self.candidates.clone();
        fitting.retain(|it| fits(self.size_of(it, inventory), committed));
        let expected = committed + USUAL_CONTEXT;
        fitting.sort_by_key(|it| self.size_of(it, inventory).map(|size| size.abs_diff(expected)));
        fitting
    }

    /// Narrows the choice. `committed` is what the track held when the inventory was taken.
    fn observe(&mut self, inventory: &GpuInventory, committed: Bytes) {
        if !self.has_context || (self.gpu.is_some() && self.found.borrow().nvml_pid.is_some()) {
            return;
        }
        if self.candidates.iter().all(|candidate| candidate.pid.is_none()) {
            self.candidates = self.new_candidates(inventory, committed);
        }
        let fitting = self.fitting(inventory, committed);
        if fitting.len() == 1 && committed > LEAST_CONTEXT {
            self.candidates = fitting;
        }
        if self.gpu.is_none() && !inventory.gpus.is_empty() {
            let likely = self.possible.gpus.first().map(|gpu| &gpu.uuid);
            match self.candidates.first().map(|first| first.uuid.clone()) {
                Some(uuid) if self.candidates.iter().all(|it| it.uuid == uuid) => {
                    self.settle_on(&uuid);
                }
                Some(_) if self.candidates.iter().all(|it| Some(&it.uuid) != likely) => {}
                _ => self.conclude(),
            }
        }
        if let [Candidate { pid: Some(pid), .. }] = self.candidates[..] {
            self.found.borrow_mut().nvml_pid = Some(pid);
        }
    }

    /// Returns the memory that is known to belong to other processes. NVML charges managed memory
    /// to no process, so up to `managed` of what it does not list may be the traced one's.
    fn others(
        &self,
        gpu: &GpuStatus,
        pid: Option<u32>,
        committed: Bytes,
        managed: impl FnOnce() -> Bytes,
    ) -> Option<Bytes> {
        let used = gpu.used?;
        let is_another = |process: &&GpuProcess| match pid {
            Some(pid) => process.pid != pid,
            None if self.candidates.is_empty() => self.earlier.had(&gpu.uuid, process.pid),
            None => self.candidates.iter().all(|it| it.pid != Some(process.pid)),
        };
        let named: Bytes = listed(gpu).filter(is_another).filter_map(|it| it.device).sum();
        let own_pid = pid.unwrap_or(self.pid);
        let Some(own) = pid.and_then(|pid| share_of(gpu, pid)) else {
            let has_sizes = listed(gpu).any(|process| process.device.is_some());
            let before = match has_sizes || pid.is_some() && listed(gpu).next().is_none() {
                true => self.earlier.hidden(&gpu.uuid, own_pid),
                false => self.earlier.used(&gpu.uuid, own_pid),
            };
            return Some((named + before.min(used.saturating_sub(committed + named))).min(used));
        };
        let unlisted = used.saturating_sub(own.max(committed) + named);
        let before = self.earlier.hidden(&gpu.uuid, own_pid).min(unlisted);
        let since = if unlisted > before {
            (unlisted - before).saturating_sub(managed())
        } else {
            Bytes::ZERO
        };
        Some((named + before + since).min(used))
    }

    /// Finds the GPU's entry in an inventory. Until the program names a device, that is the GPU which
    /// lists the process, or the only one.
    pub fn entry<'a>(&self, inventory: &'a GpuInventory) -> Option<&'a GpuStatus> {
        match (&self.gpu, &inventory.gpus[..]) {
            (Some(gpu), _) => find(inventory, &gpu.uuid),
            (None, _) if !self.possible.gpus.is_empty() => None,
            (None, [only]) => Some(only),
            (None, all) => {
                let hosts = all.iter().filter(|gpu| gpu.memory_of_process(self.pid).is_some());
                hosts.max_by_key(|gpu| gpu.memory_of_process(self.pid))
            }
        }
    }

    /// Reads the GPU's figures from an inventory, which also serves to narrow the choice.
    pub fn read(
        &mut self,
        inventory: &GpuInventory,
        committed: Bytes,
        managed: impl FnOnce() -> Bytes,
    ) -> Reading {
        self.observe(inventory, committed);
        let Some(gpu) = self.entry(inventory) else { return Reading::default() };
        let known = self.found.borrow().nvml_pid;
        let pid = known
            .or(listed(gpu).any(|process| process.pid == self.pid).then_some(self.pid))
            .or_else(|| self.fitting(inventory, committed).first()?.pid);
        let is_chosen = self.gpu.is_some() || pid.is_some();
        Reading {
            device_used: gpu.used,
            device_free: gpu.free,
            device_total: gpu.usable(),
            process_device: pid.and_then(|pid| share_of(gpu, pid)),
            others: self.others(gpu, pid, committed, managed).filter(|_| is_chosen),
            ..Reading::default()
        }
    }
}

/// A process with a context holds something, so a share of zero is no figure.
fn share_of(gpu: &GpuStatus, pid: u32) -> Option<Bytes> {
    gpu.memory_of_process(pid).filter(|share| !share.is_zero())
}

fn fits(size: Option<Bytes>, committed: Bytes) -> bool {
    size.is_some_and(|size| (committed..=committed + MOST_OVERHEAD).contains(&size))
}

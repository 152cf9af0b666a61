//! Collects the records of every traced process. It runs apart from the screen, so that no viewer
//! can block or end the program.

mod attached;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use gpumem_analysis::debug::DebugRequest;
use gpumem_core::model::{GpuInventory, ProcessEnd, Record, Time};
use gpumem_core::store::History;
use gpumem_driver::observe::{self, HostMonitor, NvmlThread, process};
use gpumem_protocol::ring::HaltAt;
use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::clock;
use super::debugger::{DebuggerLock, LiveDebugger};
use super::dry_run::DryRun;
use super::environment::is_injection_taken;
use super::folder::{RunFolder, read_untrusted};
use super::gpu_monitor::GpuMonitor;
use super::mapped_ring::MappedRing;
use super::process::TracedProcess;
use super::report_request::{self, REQUEST_EXTENSION};
use super::setup::RunSetup;
use super::sink::Sink;

/// This is often enough that a new ring is found before it fills, without listing the folder every
/// round.
const LOOK_FOR_FILES_EVERY: Duration = Duration::from_millis(25);
/// More calls than this in a round come from a program that could fill its ring during a pause.
const BUSY_CALLS: usize = 10_000;
pub const TRY_A_DRY_RUN: &str =
    "No GPU was found. With --dry-run, a PyTorch program runs on a simulated one.";
const NO_ENVIRONMENT: &str =
    "Not traced: this child used the GPU, but was started without the environment that `run` set.";

fn stat_of(pid: u32) -> Option<procfs::process::Stat> {
    procfs::process::Process::new(pid as i32).ok()?.stat().ok()
}

/// Returns the process that created a ring, whose file name starts with its PID.
fn maker_of(ring: &Path) -> Option<u32> {
    let name = ring.file_name()?.to_str()?.strip_suffix(".ring")?;
    name.split('-').next()?.parse().ok()
}

/// Finds the processes of a traced program, drains their ring buffers, and samples them through
/// NVML and /proc.
pub struct Supervisor {
    /// Without a folder, the program is only sampled.
    folder: Option<PathBuf>,
    /// A run's folder is removed with this. An attachment has its own.
    _run_folder: Option<RunFolder>,
    dry_run: Option<DryRun>,
    /// This is the process that we started. Attached processes have none among them.
    root: Option<u32>,
    processes: BTreeMap<u32, TracedProcess>,
    sink: Sink,
    host: HostMonitor,
    monitor: GpuMonitor,
    interval: Duration,
    inventory: GpuInventory,
    looked_at: Time,
    kills_before: Option<u64>,
    was_traced: bool,
    pub debugger: LiveDebugger,
}

impl Supervisor {
    /// With a `lock`, the program stops before its first allocation.
    pub fn new(
        RunSetup { folder, dry_run }: RunSetup,
        root: u32,
        interval: Duration,
        lock: Option<DebuggerLock>,
    ) -> Self {
        let monitor = match &dry_run {
            Some(dry_run) => GpuMonitor::Simulated(dry_run.gpus.clone()),
            None => GpuMonitor::Nvml(NvmlThread::default()),
        };
        let path = folder.as_ref().ok().map(|it| it.path().to_owned());
        let mut supervisor =
            Self { root: Some(root), dry_run, ..Self::empty(path, monitor, interval, lock) };
        let first = supervisor.process(root);
        match &folder {
            Err(problem) => first.note(&format!("Not traced: {problem}.")),
            Ok(_) if is_injection_taken() => {
                first.note_untraced("another tool has set CUDA_INJECTION64_PATH");
            }
            Ok(_) => {}
        }
        Self { _run_folder: folder.ok(), ..supervisor }
    }

    fn empty(
        folder: Option<PathBuf>,
        monitor: GpuMonitor,
        interval: Duration,
        lock: Option<DebuggerLock>,
    ) -> Self {
        Self {
            debugger: LiveDebugger::new(folder.as_deref().unwrap_or(Path::new("")), lock),
            folder,
            _run_folder: None,
            dry_run: None,
            root: None,
            processes: BTreeMap::new(),
            sink: Sink::default(),
            host: HostMonitor::default(),
            monitor,
            interval,
            inventory: GpuInventory::default(),
            looked_at: Time(0),
            kills_before: process::oom_kills(std::process::id()),
            was_traced: false,
        }
    }

    /// Returns the state of a process, which is made at the first call.
    fn process(&mut self, pid: u32) -> &mut TracedProcess {
        self.processes.entry(pid).or_insert_with(|| {
            let (folder, dry_run) =
                (self.folder.clone().unwrap_or_default(), self.dry_run.as_ref());
            let mut process =
                TracedProcess::new(pid, &folder, dry_run, &mut self.host, &mut self.sink);
            if self.root.is_none() {
                process.expect_existing();
            }
            process
        })
    }

    pub fn sink(&self) -> &Sink {
        &self.sink
    }

    pub fn history(&self) -> &History {
        self.sink.history()
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        self.sink.take_unsent()
    }

    /// Adds records that were made elsewhere to the history that the report is written from.
    pub fn learn(&mut self, records: &[Record]) {
        self.sink.learn(records);
    }

    /// Takes up new rings, and answers requests for the history.
    fn find_rings(&mut self, now: Time) {
        self.looked_at = now;
        let entries = self.folder.iter().flat_map(|it| it.read_dir()).flatten().flatten();
        for path in entries.map(|entry| entry.path()).sorted_by_key(|it| (maker_of(it), it.clone()))
        {
            if path.extension().is_some_and(|it| it == REQUEST_EXTENSION) {
                report_request::answer(&path, self.sink.history());
            }
            let Some(pid) = maker_of(&path) else { continue };
            self.process(pid);
            let Some(process) = self.processes.get_mut(&pid) else { continue };
            // What it reported before an exec comes first.
            process.read_ring(&mut self.monitor, &mut self.sink);
            let beside = path.with_extension("visible");
            let visible = read_untrusted(&beside).ok().and_then(|it| String::from_utf8(it).ok());
            let _ = fs::remove_file(beside);
            process.attach(MappedRing::take(&path), visible, &mut self.sink);
        }
    }

    /// A child that was started with a cleared environment makes no ring, but NVML lists it.
    fn adopt_untraced(&mut self, inventory: &GpuInventory) {
        let pids_in = |inventory: &GpuInventory| -> BTreeSet<u32> {
            let listed = inventory.gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten());
            listed.map(|process| process.pid).collect()
        };
        let parent = |&pid: &u32| Some(stat_of(pid)?.ppid as u32).filter(|&parent| parent > 1);
        for &pid in pids_in(inventory).difference(&pids_in(&self.inventory)) {
            if std::iter::successors(Some(pid), parent).any(|ancestor| Some(ancestor) == self.root)
            {
                self.process(pid);
            }
        }
    }

    /// Closes the tracks of any process other than the root.
    fn close(&mut self, mut process: TracedProcess, ending: Option<ProcessEnd>) {
        if !process.has_reported() {
            process.note(NO_ENVIRONMENT);
        }
        let ending = ending.unwrap_or_else(|| process.ending(&mut self.host));
        process.close(ending, &mut self.sink);
    }

    pub fn sample(&mut self, now: Time) {
        let inventory = GpuInventory { time: now, ..self.monitor.inventory().unwrap_or_default() };
        self.adopt_untraced(&inventory);
        for process in self.processes.values_mut() {
            process.sample(&inventory, &mut self.host);
        }
        if observe::inventory_changed(&self.inventory, &inventory) {
            self.sink.pass_on(inventory.clone());
        }
        self.inventory = inventory;
    }

    /// Collects what there is. Returns whether there was much, so that the next round comes at
    /// once.
    pub fn poll(&mut self) -> bool {
        let now = clock::now();
        let is_sample_due = now >= self.inventory.time + self.interval;
        // A process that has ended is read once more before it is closed.
        let has_one_ended = self.processes.values().any(TracedProcess::has_ended);
        if now >= self.looked_at + LOOK_FOR_FILES_EVERY || is_sample_due || has_one_ended {
            self.find_rings(now);
        }
        let is_busy = self.collect(Some(now)) > BUSY_CALLS;
        let is_gone =
            |&pid: &u32, process: &mut TracedProcess| process.has_ended() && Some(pid) != self.root;
        for (_, process) in Vec::from_iter(self.processes.extract_if(.., is_gone)) {
            self.close(process, None);
        }
        // Sampling comes last, so that a process which is new to a GPU is compared with an inventory
        // from before it came.
        if is_sample_due {
            self.sample(clock::now());
        }
        is_busy
    }

    /// Returns how many records there were. With no `now`, none is held back.
    fn collect(&mut self, now: Option<Time>) -> usize {
        let mut calls = 0;
        for process in self.processes.values_mut() {
            calls += process.read_ring(&mut self.monitor, &mut self.sink);
            process.identify_devices(&self.inventory, &mut self.monitor);
            process.release(now, &mut self.sink);
            self.was_traced |= process.has_reported();
        }
        calls
    }

    pub fn answer_pauses(&mut self) {
        self.debugger.poll(&mut self.processes, &mut self.monitor, &mut self.sink);
    }

    pub fn debug(&mut self, request: DebugRequest) {
        self.debugger.handle(request, &self.processes, &self.sink);
    }

    /// Turns all that has been reported into events, without waiting for more.
    pub fn catch_up(&mut self) {
        self.find_rings(clock::now());
        self.collect(None);
    }

    /// Returns how many processes the kernel's OOM killer has killed since the program began, if
    /// any.
    fn kills(&self) -> Option<u64> {
        let before = self.kills_before?;
        let after = process::oom_kills(std::process::id())?;
        (after > before).then(|| after - before)
    }

    /// Returns the processes that are being traced and have not ended.
    pub fn pids(&self) -> Vec<u32> {
        self.processes.iter().filter(|(_, it)| !it.has_ended()).map(|(&pid, _)| pid).collect()
    }

    /// Returns whether any process has reported, or a note says why it cannot.
    pub fn was_traced(&self) -> bool {
        self.was_traced
    }

    /// Has each process of a measuring run stop itself there next, unless it has stopped already.
    pub fn ask_to_halt(&self, place: HaltAt) {
        for ring in self.processes.values().filter_map(TracedProcess::ring) {
            let before = ring.halt();
            if before != HaltAt::Halted {
                ring.change_halt(before, place);
            }
        }
    }

    /// Returns the processes that have stopped themselves, and whether they are all that allocate.
    /// What they have reported is then in the history.
    pub fn halted(&mut self) -> (Vec<u32>, bool) {
        let (mut halted, mut are_all) = (Vec::new(), true);
        for (&pid, process) in &mut self.processes {
            let Some(ring) = process.ring().filter(|ring| ring.has_allocated()) else { continue };
            if ring.halt() == HaltAt::Halted && stat_of(pid).is_some_and(|it| it.state == 'T') {
                process.read_ring(&mut self.monitor, &mut self.sink);
                process.release(None, &mut self.sink);
                halted.push(pid);
            } else {
                are_all = false;
            }
        }
        are_all &= !halted.is_empty();
        (halted, are_all)
    }

    /// Lets those that have stopped themselves go on, as far as `next`.
    pub fn resume(&self, halted: &[u32], next: HaltAt) {
        for &pid in halted {
            let ring = self.processes.get(&pid).and_then(TracedProcess::ring);
            ring.map(|ring| ring.change_halt(HaltAt::Halted, next));
            let _ = kill(Pid::from_raw(pid as i32), Signal::SIGCONT);
        }
    }

    pub fn finish(&mut self, status: ExitStatus, was_signalled: bool) {
        // The kernel kills with SIGKILL, and a program whose child it killed exits with an error.
        let fits_a_kill = match status.signal() {
            Some(signal) => signal == libc::SIGKILL,
            None => !status.success(),
        };
        let kills = self.kills().filter(|_| fits_a_kill);
        let is_preempted = was_signalled && status.success();
        let ending =
            if is_preempted { ProcessEnd::Preempted } else { ProcessEnd::Exited(status.into()) };
        self.close_with(kills, ending, None);
    }

    /// Closes the tracks of a measuring run, all of whose processes we have killed.
    pub fn finish_measured(&mut self) {
        self.close_with(None, ProcessEnd::Measured, Some(ProcessEnd::Measured));
    }

    fn close_with(
        &mut self,
        kills: Option<u64>,
        of_root: ProcessEnd,
        of_others: Option<ProcessEnd>,
    ) {
        if let Some(root) = self.root.and_then(|root| self.processes.get_mut(&root)) {
            root.note_end();
        }
        self.catch_up();
        let Some(mut root) = self.root.and_then(|root| self.processes.remove(&root)) else {
            return;
        };
        if let Some(kills) = kills {
            root.record_oom_kills(kills);
        }
        if let Some(dry_run) = &self.dry_run {
            dry_run.library_notes().iter().for_each(|note| root.note(note));
            let held_back = dry_run.held_back();
            root.note_dry_run(|notes| notes.held_back.clone_from(&held_back));
        } else if !self.was_traced {
            root.note(&why_untraced());
            if self.inventory.gpus.is_empty() {
                root.note(TRY_A_DRY_RUN);
            }
        }
        root.close(of_root, &mut self.sink);
        for process in std::mem::take(&mut self.processes).into_values() {
            self.close(process, of_others);
        }
    }
}

fn why_untraced() -> String {
    let guess = "Not traced: it never started CUDA, or it ran with a cleared environment, as in a \
                 container.";
    match process::address_limit(std::process::id()) {
        Some(limit) => format!(
            "{guess} Its address limit (ulimit -v) is {limit}, and cuInit alone needs about 12 GiB."
        ),
        None => guess.into(),
    }
}

//! Follows one traced process, through its ring and through what /proc and NVML show of it.

mod reports;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use gpumem_core::model::{
    Bytes, DryRunNotes, GpuInventory, OriginId, ProcessEnd, ProcessExit, Reading, Time, TrackInfo,
    TrackSource, VariableList, text,
};
use gpumem_driver::observe::{HostMonitor, ProcessStats, process};
use gpumem_protocol::attach::AgentRequest;
use gpumem_protocol::debug::{Pause, PauseKind};
use gpumem_protocol::record::{self, Decoded};
use gpumem_protocol::ring::Ring;

use super::attach::root_of;
use super::call::Call;
use super::clock;
use super::devices::DeviceTracks;
use super::dry_run::DryRun;
use super::existing::ExistingMemory;
use super::gpu_monitor::GpuMonitor;
use super::gpu_sampler::GpuSampler;
use super::mapped_ring::MappedRing;
use super::queue::{DelayQueue, QueuedReport};
use super::sink::Sink;
use super::variables::VariableScan;

/// The tracer's state for one process of the traced program: its ring buffer, the calls waiting to
/// become events, and its state on each GPU.
pub struct TracedProcess {
    pub pid: u32,
    /// Together with the PID, the start time tells this process from a later one.
    started: Option<u64>,
    has_ended: bool,
    /// This is the status that the process passed to `exit`.
    exit_code: Option<i32>,
    /// The hook leaves its message files in this folder.
    folder: PathBuf,
    ring: Option<MappedRing>,
    gpus: GpuSampler,
    /// This is the size of the virtual address space at the last sample.
    address_space: Option<Bytes>,
    /// This is when an exec was seen to unmap the ring. It stays set until the ring has been read
    /// to its end.
    left_ring: Option<Time>,
    queue: DelayQueue,
    devices: DeviceTracks,
    /// PyTorch's own history will be read at exit, which has yet to happen.
    owes_history: bool,
    /// The process has loaded a framework without the hook. That matters only once it allocates,
    /// which the workers of torch.compile never do.
    lacks_hook: bool,
    variables: Option<VariableScan>,
    /// While this is set, the agent is still listing what was there, and all events wait for that.
    existing: Option<ExistingMemory>,
    /// The agent has yet to answer this many requests.
    owed_scans: usize,
}

/// Reads the rank that a launcher has left in a process's environment. The outer `None` means that
/// the environment is unreadable or empty, as it is during an exec and after the process has ended.
pub fn read_rank(pid: u32) -> Option<Option<u32>> {
    let variables = procfs::process::Process::new(pid.try_into().ok()?).ok()?.environ().ok()?;
    let value = |name: &str| Some(variables.get(OsStr::new(name))?.to_str()?.into());
    (!variables.is_empty()).then(|| process::rank_from(value))
}

impl TracedProcess {
    pub fn new(
        pid: u32,
        folder: &Path,
        dry_run: Option<&DryRun>,
        host: &mut HostMonitor,
        sink: &mut Sink,
    ) -> Self {
        let seen = host.process(pid);
        let mut info = TrackInfo {
            label: format!("{} {pid}", seen.as_ref().map_or("process", |seen| &seen.name)),
            host: sysinfo::System::host_name().ok(),
            rank: read_rank(pid).flatten(),
            pid: Some(pid),
            space: Some(process::USER_ADDRESS_SPACE),
            ..TrackInfo::new(TrackSource::Trace)
        };
        dry_run.inspect(|dry_run| dry_run.describe(&mut info));
        Self {
            pid,
            started: seen.as_ref().map(|seen| seen.started),
            has_ended: false,
            exit_code: None,
            folder: folder.into(),
            ring: None,
            gpus: GpuSampler::default(),
            address_space: seen.and_then(|seen| seen.address_space),
            left_ring: None,
            queue: DelayQueue::default(),
            devices: DeviceTracks::new(info, sink),
            owes_history: false,
            lacks_hook: false,
            variables: None,
            existing: None,
            owed_scans: 0,
        }
    }

    /// Call this first, for a process that was running before we came.
    pub fn expect_existing(&mut self) {
        self.existing = Some(ExistingMemory::default());
        self.gpus.was_running = true;
        self.devices.shared.borrow_mut().keys.symbols.root = root_of(self.pid);
    }

    pub fn awaits_existing(&self) -> bool {
        self.existing.is_some()
    }

    pub fn ask_agent(&mut self, request: AgentRequest) {
        self.ring().inspect(|ring| ring.ask_agent(request));
        self.owed_scans += 1;
    }

    pub fn awaits_agent(&self) -> bool {
        self.owed_scans > 0 && self.ring().is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Returns the ring for as long as the process lives.
    pub fn ring(&self) -> Option<Ring<'_>> {
        self.ring.as_ref().filter(|_| !self.has_ended)?.ring()
    }

    /// Returns how a process that is not our child has ended, as far as that is known.
    pub fn ending(&self, host: &mut HostMonitor) -> ProcessEnd {
        match self.exit_code {
            Some(code) => ProcessEnd::Exited(ProcessExit::Code(code)),
            None if self.has_ended || self.look_up(host).is_none() => ProcessEnd::Gone,
            None => ProcessEnd::OutlivedMain,
        }
    }

    pub fn note_end(&mut self) {
        self.has_ended = true;
    }

    /// Returns whether the process has reported, or a note says why it cannot.
    pub fn has_reported(&self) -> bool {
        self.ring.is_some() || !self.devices.info().notes.is_empty()
    }

    pub fn note(&mut self, note: &str) {
        self.devices.revise(|info| info.add_note(note));
    }

    pub fn note_dry_run(&mut self, change: impl Fn(&mut DryRunNotes)) {
        self.devices.revise(|info| info.dry_run.iter_mut().for_each(&change));
    }

    /// Says why the driver's calls are missing.
    pub fn note_untraced(&mut self, reason: &str) {
        self.note(&format!("The driver's calls were not traced: {reason}."));
    }

    /// A launcher's child gets its name and its variables by an exec, which can come after we first
    /// see it. So this is repeated up to the first report, and whenever the library starts.
    fn look_up_identity(&mut self) {
        if let Some(rank) = read_rank(self.pid) {
            self.devices.revise(|info| info.rank = rank);
        }
        if let Ok(name) = fs::read_to_string(format!("/proc/{}/comm", self.pid)) {
            let label = format!("{} {}", text::clean(name.trim_end()), self.pid);
            self.devices.revise(|info| info.label.clone_from(&label));
        }
    }

    /// Ends the program that had the process before an exec.
    fn end_program(&mut self, sink: &mut Sink) {
        self.release_items(None, sink);
        if self.ring.take().is_some() {
            self.devices.begin_again(self.left_ring.take().unwrap_or_default(), sink);
            self.owes_history = false;
        }
    }

    /// Attaches the ring of a library that has started with these variables. After an exec, it
    /// replaces the ring before.
    pub fn attach(&mut self, ring: Option<MappedRing>, variables: Option<String>, sink: &mut Sink) {
        self.end_program(sink);
        self.look_up_identity();
        self.gpus.begin(self.pid, &variables.unwrap_or_default());
        self.ring = ring;
        if self.ring.is_none() {
            self.note(
                "Not traced: there was no room for its 16 MiB ring, on disk, in the address space \
                 or under `ulimit -f`.",
            );
        }
    }

    /// Returns how many records there were.
    pub fn read_ring(&mut self, monitor: &mut GpuMonitor, sink: &mut Sink) -> usize {
        let Some(mapped) = self.ring.take() else { return 0 };
        let has_ended = self.has_ended;
        let mut count = 0;
        let take = |words: &[u64]| {
            count += 1;
            match record::decode(words) {
                Decoded::Call(call) => self.receive(Call(call), monitor, sink),
                Decoded::Definition(it) => self.devices.shared.borrow_mut().keys.define(it),
            }
        };
        let lost = mapped.ring().map_or(0, |ring| ring.drain(has_ended, take));
        if lost > 0 {
            self.queue.push(clock::now(), QueuedReport::Gap(Some(lost)));
        }
        self.ring = Some(mapped);
        if self.left_ring.is_some() {
            self.end_program(sink);
        }
        count
    }

    /// Tells each new track which GPUs it may be on. `latest` is the supervisor's last inventory.
    pub fn identify_devices(&mut self, latest: &GpuInventory, monitor: &mut GpuMonitor) {
        self.gpus.introduce(latest, monitor, &mut self.devices);
    }

    /// A program that follows an exec need never start CUDA, so no new ring may tell of it. The map
    /// is read only when the addresses have shrunk as they then do.
    fn has_left_ring(&self, address_space: Option<Bytes>) -> bool {
        let has_shrunk =
            address_space.zip(self.address_space).is_some_and(|(now, last)| now < last / 2);
        let is_ring = |mapping: &process::Mapping| mapping.path.contains(".ring");
        self.ring.is_some()
            && has_shrunk
            && process::maps(self.pid).is_ok_and(|all| !all.is_empty() && !all.iter().any(is_ring))
    }

    /// Returns `None` once the process has ended, even if another has its PID by now.
    fn look_up(&self, host: &mut HostMonitor) -> Option<ProcessStats> {
        host.process(self.pid).filter(|seen| self.started.is_none_or(|it| it == seen.started))
    }

    /// Takes a sample, which is also how the end of the process is noticed.
    pub fn sample(&mut self, inventory: &GpuInventory, host: &mut HostMonitor) {
        let Some(seen) = self.look_up(host) else {
            self.has_ended = true;
            return;
        };
        if self.ring.is_none() {
            self.look_up_identity();
        }
        let of_the_host = Reading {
            host_rss: seen.resident,
            host_total: host.memory(self.pid).map(|memory| memory.total),
            address_space: seen.address_space,
            address_limit: process::address_limit(self.pid),
            ..Reading::default()
        };
        if self.has_left_ring(seen.address_space) {
            self.left_ring = Some(inventory.time);
        }
        self.address_space = seen.address_space;
        self.gpus.sample(inventory.clone(), of_the_host, &mut self.devices);
    }

    fn release_items(&mut self, now: Option<Time>, sink: &mut Sink) {
        while let Some((time, item)) = self.queue.pop(now.filter(|_| !self.has_ended)) {
            self.devices.apply(time, item, sink);
        }
    }

    /// Turns into events what has waited long enough, or with no `now`, all there is.
    pub fn release(&mut self, now: Option<Time>, sink: &mut Sink) {
        if self.existing.is_some() {
            return;
        }
        self.release_items(now, sink);
        let reached = self.queue.first_time().or(now).unwrap_or_else(clock::now);
        for device in self.devices.by_ordinal.values_mut() {
            device.settle(reached, sink);
            device.flush(sink);
        }
    }

    /// Turns what a paused process has reported into events, and returns whether none is held back.
    /// `None` means that another of its threads is still writing an earlier record.
    pub fn catch_up_with(
        &mut self,
        pause: Pause,
        monitor: &mut GpuMonitor,
        sink: &mut Sink,
    ) -> Option<bool> {
        self.read_ring(monitor, sink);
        self.ring()?.is_read_up_to(pause.head).then_some(())?;
        let now = clock::now();
        while let Some((time, item)) = self.queue.pop_early(now) {
            self.devices.apply(time, item, sink);
        }
        self.release(Some(now).filter(|_| pause.kind != PauseKind::AtOom), sink);
        Some(self.queue.first_time().is_none())
    }

    pub fn tracks(&self) -> impl Iterator<Item = usize> {
        self.devices.by_ordinal.values().map(|device| device.track)
    }

    /// Returns the track of the latest call.
    pub fn current_track(&mut self, sink: &mut Sink) -> usize {
        self.devices.current(sink).track
    }

    pub fn origin_of_stack(&mut self, stack: u64, sink: &mut Sink) -> OriginId {
        self.devices.current(sink).origin_of_stack(stack, sink)
    }

    /// Returns the variables that the hook has sent for the request with this number.
    pub fn take_variables(&mut self, number: u64, sink: &mut Sink) -> Option<VariableList> {
        let scan = self.variables.take().filter(|scan| scan.number == number)?;
        Some(self.devices.current(sink).list_variables(&scan, sink))
    }

    /// The kernel counts its kills, but does not tell an ordinary user whom it killed.
    pub fn record_oom_kills(&mut self, kills: u64) {
        if let Some(device) = self.devices.by_ordinal.values_mut().next() {
            device.record_kills(kills, clock::now());
        }
    }

    pub fn close(mut self, how: ProcessEnd, sink: &mut Sink) {
        if self.owes_history {
            self.note("It ended without Python's exit handlers, so its last tensors are missing.");
        }
        self.release(None, sink);
        self.devices.revise(|info| info.ended = Some(how));
        for device in self.devices.by_ordinal.values_mut() {
            device.report_uses(sink);
            device.conclude();
            device.flush(sink);
        }
    }
}

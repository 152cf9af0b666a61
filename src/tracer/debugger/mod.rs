//! Stops and resumes the processes of a traced program. protocol/debug.rs describes the handshake.

mod goal;

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpumem_analysis::debug::DebugRequest;
use gpumem_core::model::{ProgramStop, StopReason, VariableList};
use gpumem_protocol::debug::{Answer, LOCK_FILE, Pause, PauseKind, PythonAccess, StopFilter};

use self::goal::{Goal, PauseVerdict};
use super::folder::untrusted;
use super::gpu_monitor::GpuMonitor;
use super::process::TracedProcess;
use super::sink::Sink;

/// Pauses come in bursts, so the supervisor does not sleep for this long after one.
const ALERT_FOR: Duration = Duration::from_millis(50);
/// Naming a model takes a few milliseconds, unless another thread keeps the GIL.
const NAMING_TIMEOUT: Duration = Duration::from_millis(200);
/// This is several times the limit of the scan itself.
const VARIABLES_TIMEOUT: Duration = Duration::from_secs(2);
const ALL_MAY_READ: u32 = 0o644;
const HAS_WAITED: &str = "The debugger stopped the program, so times and rates include its waits.";
const NO_FRAMEWORK: &str = "Variables are known only for PyTorch, JAX and CuPy in CPython.";
const HOLDS_GIL: &str = "Python cannot be asked here: the stopped thread holds the GIL.";
const NO_ANSWER: &str = "Python has not answered: another thread may hold the GIL.";

type Processes = BTreeMap<u32, TracedProcess>;

/// What the debugger is having the program do.
enum DebugState {
    Free,
    /// Each process is held, and none has come to its first allocation.
    Entering,
    Running(Goal),
    Stopped {
        pid: u32,
        stop: ProgramStop,
        /// This is when its variables were asked for.
        asked: Option<Instant>,
    },
}

/// The lock whose presence tells the processes that their pauses will be answered.
pub struct DebuggerLock {
    _file: File,
}

impl DebuggerLock {
    pub fn take(folder: &Path) -> Option<Self> {
        let file = untrusted().write(true).create(true).open(folder.join(LOCK_FILE)).ok()?;
        // The process may be another user's, and must be able to test the lock.
        let _ = file.set_permissions(Permissions::from_mode(ALL_MAY_READ));
        file.lock().ok().map(|()| Self { _file: file })
    }
}

/// The supervisor's side of the debugger.
pub struct LiveDebugger {
    folder: PathBuf,
    lock: Option<DebuggerLock>,
    state: DebugState,
    /// Filters and scans take their numbers from this count.
    serial: u64,
    last_activity: Option<Instant>,
    naming_since: Option<Instant>,
    has_news: bool,
}

impl LiveDebugger {
    /// With a lock that was taken before the program started, it stops at its first allocation.
    pub fn new(folder: &Path, lock: Option<DebuggerLock>) -> Self {
        let state = if lock.is_some() { DebugState::Entering } else { DebugState::Free };
        Self {
            folder: folder.into(),
            lock,
            state,
            serial: 0,
            last_activity: None,
            naming_since: None,
            has_news: false,
        }
    }

    pub fn stop(&self) -> Option<&ProgramStop> {
        if let DebugState::Stopped { stop, .. } = &self.state { Some(stop) } else { None }
    }

    pub fn is_free(&self) -> bool {
        matches!(self.state, DebugState::Free)
    }

    /// Returns whether the stop has changed, or the program has been released, since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Returns whether a process is likely to need an answer at once.
    pub fn is_alert(&self) -> bool {
        self.last_activity.is_some_and(|it| it.elapsed() < ALERT_FOR)
    }

    /// Gives a process the filter and the hold of the present state.
    fn configure(&self, process: &TracedProcess, sink: &Sink) {
        let Some(control) = process.ring().map(|ring| ring.debug()) else { return };
        let (serial, filter) = match &self.state {
            DebugState::Running(goal) if goal.can_stop() => {
                (self.serial, goal.filter(sink.history(), process.tracks()))
            }
            DebugState::Free | DebugState::Running(_) => (0, StopFilter::NOTHING),
            // An event that is being reported just now may be a hit as well.
            DebugState::Entering | DebugState::Stopped { .. } => (self.serial, control.filter()),
        };
        control.ask_for_scan(0);
        control.set_filter(serial, filter);
        control.set_held(matches!(self.state, DebugState::Entering | DebugState::Stopped { .. }));
    }

    /// Returns whether a process waits after an event that has yet to be judged, because another
    /// process stopped first.
    fn is_unjudged(&self, process: &TracedProcess) -> bool {
        let pause = process.ring().and_then(|ring| ring.debug().pause());
        pause.is_some_and(|it| it.kind != PauseKind::BeforeEvent)
            && !matches!(self.state, DebugState::Stopped { pid, .. } if pid == process.pid)
    }

    fn enter(&mut self, state: DebugState, processes: &Processes, sink: &Sink) {
        let last = std::mem::replace(&mut self.state, state);
        self.serial += 1;
        self.last_activity = Some(Instant::now());
        for process in processes.values() {
            self.configure(process, sink);
            // `poll` answers the other pauses.
            let was_the_stop =
                matches!(last, DebugState::Stopped { pid, .. } if pid == process.pid);
            let control = process.ring().map(|ring| ring.debug());
            if let Some(control) =
                control.filter(|it| it.pause().is_some() && (was_the_stop || self.is_free()))
            {
                control.end_pause(Answer::UNKNOWN);
            }
        }
    }

    pub fn handle(&mut self, request: DebugRequest, processes: &Processes, sink: &Sink) {
        match request {
            // The screen asked this of a running program, and is about to hear that it has stopped.
            DebugRequest::Run { from: None, .. } if self.stop().is_some() => {}
            DebugRequest::Run { search, from } => {
                self.lock = self.lock.take().or_else(|| DebuggerLock::take(&self.folder));
                let is_late = matches!(self.state, DebugState::Free | DebugState::Running(_));
                let settled = processes.values().filter(|it| !self.is_unjudged(it));
                let settled = (!is_late).then(|| settled.flat_map(TracedProcess::tracks).collect());
                let goal = Goal::new(search, from, sink.history(), settled);
                self.enter(DebugState::Running(goal), processes, sink);
            }
            DebugRequest::Variables => self.ask_for_variables(processes),
            DebugRequest::Release => {
                self.has_news |= !self.is_free();
                self.enter(DebugState::Free, processes, sink);
                self.lock = None;
            }
        }
    }

    fn ask_for_variables(&mut self, processes: &Processes) {
        let DebugState::Stopped { pid, stop, asked: asked @ None } = &mut self.state else {
            return;
        };
        let control = processes.get(pid).and_then(TracedProcess::ring).map(|ring| ring.debug());
        *asked = Some(Instant::now());
        self.last_activity = *asked;
        let note = match control.and_then(|it| it.pause()).map(|pause| pause.python) {
            Some(PythonAccess::Available) => {
                return control.into_iter().for_each(|it| it.ask_for_scan(self.serial));
            }
            Some(PythonAccess::HoldsGil) => HOLDS_GIL,
            Some(PythonAccess::NoFramework) | None => NO_FRAMEWORK,
        };
        stop.variables = Some(VariableList { note: Some(note.into()), ..VariableList::default() });
        self.has_news = true;
    }

    /// Returns whether the paths of a process's modules are worth waiting for a little longer.
    fn awaits_names(&mut self, process: &TracedProcess) -> bool {
        let Some(control) = process.ring().map(|ring| ring.debug()) else { return false };
        if control.is_naming()
            && self.naming_since.get_or_insert_with(Instant::now).elapsed() < NAMING_TIMEOUT
        {
            return true;
        }
        self.naming_since = None;
        false
    }

    /// Answers a pause, or returns the stop that it is.
    fn judge(
        &mut self,
        process: &mut TracedProcess,
        pause: Pause,
        monitor: &mut GpuMonitor,
        sink: &mut Sink,
    ) -> Option<ProgramStop> {
        self.last_activity = Some(Instant::now());
        if self.awaits_names(process) {
            return None;
        }
        let is_whole = process.catch_up_with(pause, monitor, sink)?;
        let track = process.current_track(sink);
        let stop = |position, reason| ProgramStop {
            track,
            position,
            reason,
            waiting: 1,
            processes: 1,
            variables: None,
        };
        let answer = match &mut self.state {
            DebugState::Entering => {
                let origin = process.origin_of_stack(pause.stack, sink);
                return Some(stop(sink.history().tracks[track].end(), StopReason::Entry(origin)));
            }
            // While an OOM's retry or its exception is awaited, the history lags behind.
            DebugState::Running(goal) if is_whole && pause.kind != PauseKind::BeforeEvent => {
                match goal.judge(sink.history(), track, pause.kind) {
                    PauseVerdict::Hit(hit) => {
                        return Some(stop(
                            hit.position,
                            hit.breakpoint.map_or(StopReason::Moved, StopReason::Breakpoint),
                        ));
                    }
                    PauseVerdict::Miss(answer) => answer,
                    PauseVerdict::MissInAnotherPhase(answer) => {
                        self.serial += 1;
                        answer
                    }
                }
            }
            _ => Answer::UNKNOWN,
        };
        // A process that has only just started has had no filter yet.
        self.configure(process, sink);
        process.ring()?.debug().end_pause(answer);
        None
    }

    fn update_stop(
        &mut self,
        processes: &mut Processes,
        monitor: &mut GpuMonitor,
        sink: &mut Sink,
    ) {
        let DebugState::Stopped { pid, stop, asked } = &mut self.state else { return };
        let before = stop.clone();
        (stop.waiting, stop.processes) = (0, 0);
        for process in processes.values_mut() {
            let Some(pause) = process.ring().map(|ring| ring.debug().pause()) else { continue };
            stop.processes += 1;
            stop.waiting += usize::from(pause.is_some());
        }
        let Some(process) = processes.get_mut(pid).filter(|it| !it.has_ended()) else {
            // The stopped process has been killed, and the others must not wait for it.
            return self.handle(DebugRequest::Release, processes, sink);
        };
        process.read_ring(monitor, sink);
        if let Some(variables) = process.take_variables(self.serial, sink) {
            stop.variables = Some(variables);
        } else if asked.is_some_and(|it| it.elapsed() > VARIABLES_TIMEOUT) {
            stop.variables.get_or_insert_with(|| VariableList {
                note: Some(NO_ANSWER.into()),
                ..VariableList::default()
            });
        }
        self.has_news |= *stop != before;
    }

    /// Deals with the pauses that there are.
    pub fn poll(&mut self, processes: &mut Processes, monitor: &mut GpuMonitor, sink: &mut Sink) {
        let is_followed = |track| {
            processes.values().any(|it| !it.has_ended() && it.tracks().any(|own| own == track))
        };
        if let DebugState::Running(goal) = &mut self.state
            && goal.track.take_if(|&mut track| !is_followed(track)).is_some()
        {
            // The process that was to move has ended, so any other does instead.
            self.serial += 1;
            processes.values().for_each(|process| self.configure(process, sink));
        }
        let mut found = None;
        if self.stop().is_none() {
            found = processes.iter_mut().find_map(|(&pid, process)| {
                let pause = process.ring()?.debug().pause()?;
                Some((pid, self.judge(process, pause, monitor, sink)?))
            });
        }
        if let Some((pid, stop)) = found {
            processes
                .values_mut()
                .filter(|it| it.ring().is_some())
                .for_each(|it| it.note(HAS_WAITED));
            self.enter(DebugState::Stopped { pid, stop, asked: None }, processes, sink);
            self.has_news = true;
        }
        self.update_stop(processes, monitor, sink);
    }
}

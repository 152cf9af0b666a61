//! Attaches to processes that are already running, and follows them until we leave or they end.
//!
//! Our only thread in a process is its agent, which runs the hook's bootstrap.py. From there on the
//! process reports as it would under `run`.

mod decline;
mod folder;
#[cfg(target_arch = "x86_64")]
mod image;
#[cfg(target_arch = "x86_64")]
mod injection;
#[cfg(target_arch = "x86_64")]
mod interpreter;
mod permission;
mod standby;
#[cfg(target_arch = "x86_64")]
mod stopped_thread;
#[cfg(target_arch = "x86_64")]
mod stub;
mod targets;

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use gpumem_analysis::debug::DebugRequest;
use gpumem_core::model::text;
use gpumem_driver::observe::NvmlThread;
use gpumem_driver::observe::process::is_signal_ignored;
use gpumem_protocol::attach::AgentRequest;
use gpumem_protocol::environment::CUPTI_OFF;
use procfs::process::Process;

pub use self::decline::Decline;
use self::folder::AttachFolder;
pub use self::folder::root_of;
pub use self::standby::standby_command;
pub use self::targets::traced_already;
use crate::cupti::find_cupti;
use crate::environment::TracedParts;
use crate::folder::{build_checksum, read_untrusted};
use crate::relay::{Relay, TraceOutput};
use crate::report_request::supervisor_of;
use crate::signals::{BlockedSignals, PendingSignals};
use crate::sources::{SourceRecorder, SourceRecording};
use crate::supervisor::Supervisor;
use crate::tracer::{ALERT_PAUSE, LONGEST_INTERVAL, PAUSE};

/// An agent waits up to 20 s for a framework's import, or an earlier agent, to end.
const ANSWER_WITHIN: Duration = Duration::from_secs(25);
/// An agent that takes longer to scan once more finds us gone, and detaches by itself.
const DETACH_WITHIN: Duration = Duration::from_secs(2);
/// New blocks are named this long after attaching, and then whenever the time has doubled.
const FIRST_SCAN: Duration = Duration::from_secs(2);
const LEAVING_SIGNALS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// What to attach to and how, as the command line gives them.
pub struct AttachOptions {
    pub pid: u32,
    /// Without this, what is alive is only listed once.
    pub traces: bool,
    pub duration: Option<Duration>,
    pub parts: TracedParts,
    pub interval: Duration,
    pub has_screen: bool,
    pub sources: SourceRecording,
}

/// A process that we have left alone, and why.
#[derive(Debug, thiserror::Error)]
#[error("cannot attach to {pid}: {reason}")]
pub struct Declined {
    pub pid: u32,
    pub reason: Decline,
}

/// One attachment to a process or to a job's ranks.
pub struct Attachment {
    supervisor: Supervisor,
    folder: AttachFolder,
    signals: Option<PendingSignals>,
    pub pids: Vec<u32>,
    /// These ranks are missing from the trace.
    pub declined: Vec<Declined>,
}

fn cupti_list(process: &Process, parts: TracedParts) -> OsString {
    let program = process.cmdline().unwrap_or_default().into_iter().next().unwrap_or_default();
    match root_of(process.pid as u32) {
        _ if !parts.with_cupti => CUPTI_OFF.into(),
        // Our files are not the process's, and the library also looks beside those that it has loaded.
        Some(_) => OsString::new(),
        None => env::join_paths(find_cupti(program.as_ref())).unwrap_or_default(),
    }
}

/// Returns the Python code that the agent runs.
fn request(folder: &AttachFolder, pid: u32, options: &AttachOptions) -> String {
    let path = folder.inside().as_os_str().as_bytes().escape_ascii();
    let [traces, with_uses] = [options.traces, options.parts.with_uses].map(u8::from);
    format!(
        "with open(b'{path}/gpumem_hook/bootstrap.py', 'rb') as file:\n    \
             code = compile(file.read(), '<gpumem_hook/bootstrap.py>', 'exec')\n\
         exec(code)\n\
         enter(b'{path}', {pid}, {}, {traces}, {with_uses})\n",
        build_checksum()
    )
}

fn start_agent(pid: u32, folder: &AttachFolder, options: &AttachOptions) -> Result<(), Decline> {
    let (process, source) = (Process::new(pid as i32)?, request(folder, pid, options));
    if supervisor_of(pid).is_some() {
        return Err(Decline::Traced);
    }
    folder.check_serves(&process)?;
    match standby::thread_of(&process) {
        Some(thread) => standby::start_agent(&process, thread, folder, &source),
        #[cfg(target_arch = "x86_64")]
        None => injection::start_agent(&process, &source),
        #[cfg(not(target_arch = "x86_64"))]
        None => Err(Decline::OtherProcessor),
    }
}

impl Attachment {
    /// Returns once each process has listed what is alive, or has been declined. An error means that
    /// all were. The caller must have blocked all signals.
    pub fn start(options: &AttachOptions) -> Result<Self, Declined> {
        let declined = |pid| move |reason| Declined { pid, reason };
        let open = |pid: u32| -> Result<Process, Decline> {
            let process = Process::new(pid.try_into().map_err(|_| Decline::Gone)?)?;
            permission::check_running(&process).map(|_| process)
        };
        open(options.pid).map_err(declined(options.pid))?;
        let mut nvml = NvmlThread::default();
        let pids = targets::choose(options.pid, &nvml.inventory().unwrap_or_default());
        let folder = open(pids[0])
            .and_then(|it| AttachFolder::new(&it, &cupti_list(&it, options.parts)))
            .map_err(declined(pids[0]))?;
        let interval = options.interval.min(LONGEST_INTERVAL);
        let mut attachment = Self {
            supervisor: Supervisor::attached(folder.path(), nvml, interval),
            folder,
            signals: PendingSignals::new(BlockedSignals::All).ok(),
            pids: Vec::new(),
            declined: Vec::new(),
        };
        for pid in pids {
            match start_agent(pid, &attachment.folder, options) {
                Ok(()) => attachment.pids.push(pid),
                Err(reason) => attachment.declined.push(Declined { pid, reason }),
            }
        }
        attachment.await_agents();
        if attachment.pids.is_empty() { Err(attachment.declined.remove(0)) } else { Ok(attachment) }
    }

    fn is_asked_to_leave(&self) -> bool {
        let mut signals = self.signals.iter().flat_map(PendingSignals::take);
        signals.any(|it| LEAVING_SIGNALS.contains(&it.number) && !is_signal_ignored(it.number))
    }

    /// Returns why an agent that has yet to list what is alive never will.
    fn failure_of(&self, pid: u32) -> Option<Decline> {
        if let Ok(reason) = read_untrusted(&self.folder.path().join(format!("{pid}.declined"))) {
            return Some(Decline::ByAgent(text::clean(&String::from_utf8_lossy(&reason)).into()));
        }
        let state = Process::new(pid as i32).map(|it| permission::check_running(&it));
        let has_ended = matches!(state, Err(_) | Ok(Err(Decline::Gone)));
        has_ended.then_some(Decline::Gone)
    }

    fn await_agents(&mut self) {
        let began = Instant::now();
        let mut waiting = self.pids.clone();
        while !waiting.is_empty() {
            std::thread::sleep(PAUSE);
            self.supervisor.poll();
            let (is_late, leaves) = (began.elapsed() > ANSWER_WITHIN, self.is_asked_to_leave());
            waiting.retain(|&pid| !self.supervisor.has_listed_existing(pid));
            for pid in std::mem::take(&mut waiting) {
                let silence = is_late.then_some(Decline::NoAnswer(ANSWER_WITHIN.as_secs()));
                match self.failure_of(pid).or(silence).or(leaves.then_some(Decline::Interrupted)) {
                    Some(reason) => {
                        self.pids.retain(|&other| other != pid);
                        self.declined.push(Declined { pid, reason });
                    }
                    None => waiting.push(pid),
                }
            }
        }
    }

    /// Has each agent scan once more and detach, and collects that.
    fn detach(&mut self) {
        self.supervisor.debug(DebugRequest::Release);
        self.supervisor.ask_agents(AgentRequest::Detach);
        let began = Instant::now();
        while self.supervisor.awaits_agents() && began.elapsed() < DETACH_WITHIN {
            std::thread::sleep(PAUSE);
            self.supervisor.poll();
        }
    }

    /// Returns when the time is up or the user has left, or else `true` when every process has ended.
    pub fn follow(mut self, options: &AttachOptions, output: &mut impl TraceOutput) -> bool {
        let sources = SourceRecorder::for_process(options.sources, self.pids[0]);
        let mut relay = Relay::new(options.has_screen, sources);
        for declined in &self.declined {
            self.supervisor.note_on_all(&format!("A rank is missing: {declined}."));
        }
        let (began, mut scan_due) = (Instant::now(), FIRST_SCAN);
        let mut has_ended = options.traces;
        while options.traces && self.supervisor.has_agents() {
            let is_busy = self.supervisor.poll();
            self.supervisor.answer_pauses();
            relay.pass_on(&mut self.supervisor, output, false);
            relay.show(&mut self.supervisor, None, &[], None);
            let is_over = options.duration.is_some_and(|it| began.elapsed() >= it);
            if is_over || relay.has_screen_left() || self.is_asked_to_leave() {
                self.detach();
                has_ended = false;
                break;
            }
            if began.elapsed() >= scan_due && self.supervisor.debugger.is_free() {
                scan_due = 2 * began.elapsed();
                self.supervisor.ask_agents(AgentRequest::Scan);
            }
            match self.supervisor.debugger.is_alert() {
                true => std::thread::sleep(ALERT_PAUSE),
                false if !is_busy => std::thread::sleep(PAUSE),
                false => {}
            }
        }
        self.supervisor.finish_attached();
        drop(self.folder);
        relay.pass_on(&mut self.supervisor, output, true);
        relay.show(&mut self.supervisor, None, &[], Some(ExitStatus::default()));
        if !options.has_screen {
            output.report(self.supervisor.history());
        }
        relay.wait_until_sent();
        has_ended
    }
}

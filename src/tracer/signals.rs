//! Forwards the signals that reach the supervisor in the program's place.
//!
//! A signal that is sent to the process group reaches the program by itself, and must not be
//! forwarded as well. Nothing in a signal tells how it was sent. So a probe, a process that does
//! nothing else, stays in the group: if it got the signal too, so did the program.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use gpumem_core::signal::TERMINATING;
use gpumem_driver::observe::process::is_signal_ignored;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::helper_process::HelperProcess;

/// Linux's signals are numbered from 1 to 64.
const SIGNAL_COUNT: usize = 65;
/// A scheduler signals a job's processes one after another, so the probe is given this long to get
/// its copy.
const DELIVERY_SKEW: Duration = Duration::from_millis(20);
/// A signal that the screen passes on within this time of one to every process is the same one.
const RELAY_WINDOW: Duration = Duration::from_millis(500);
pub const STOPS: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];
/// Unless it has a handler for them, a process takes no notice of these.
const HARMLESS: [Signal; 4] = [Signal::SIGCHLD, Signal::SIGCONT, Signal::SIGURG, Signal::SIGWINCH];
/// The kernel sends these about our own children and limits.
const OUR_OWN: [Signal; 2] = [Signal::SIGCHLD, Signal::SIGXCPU];
/// The screen answers these itself, as it does the signals that end any program on a terminal.
const HANDLED_BY_SCREEN: [Signal; 3] = [Signal::SIGCHLD, Signal::SIGCONT, Signal::SIGWINCH];

fn all_but(signals: impl IntoIterator<Item = Signal>) -> SigSet {
    let mut set = SigSet::all();
    signals.into_iter().for_each(|signal| set.remove(signal));
    set
}

/// The set of signals that a process blocks in order to handle them itself. A fault of its own
/// still ends it, blocked or not.
#[derive(Clone, Copy)]
pub enum BlockedSignals {
    All,
    /// These are the signals that would end the process, which under `nohup` leaves out SIGHUP.
    Fatal,
    /// These are the signals that mean nothing to a screen, and so are meant for the program.
    ForTheProgram,
}

impl BlockedSignals {
    fn set(self) -> SigSet {
        let is_ignored = |signal: &Signal| is_signal_ignored(*signal as i32);
        match self {
            Self::All => SigSet::all(),
            Self::Fatal => {
                all_but(Signal::iterator().filter(is_ignored).chain(STOPS).chain(HARMLESS))
            }
            Self::ForTheProgram => {
                let ending = Signal::iterator().filter(|&it| TERMINATING.contains(&(it as i32)));
                all_but(ending.chain(HANDLED_BY_SCREEN).chain(STOPS))
            }
        }
    }
}

/// The signal mask and the SIGCHLD action that this process started with, and that its child must
/// start with too.
#[derive(Clone, Copy)]
pub struct InheritedSignals {
    mask: SigSet,
    sigchld_action: SigHandler,
}

impl InheritedSignals {
    /// Call this before any thread starts or any file is written. A write beyond `ulimit -f` then
    /// fails instead of ending this process.
    pub fn block(taken: BlockedSignals) -> io::Result<Self> {
        // With SIGCHLD ignored, the kernel would throw a child's status away.
        // SAFETY: the default action installs no handler.
        let sigchld_action = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(Self { mask: taken.set().thread_swap_mask(SigmaskHow::SIG_BLOCK)?, sigchld_action })
    }

    /// Undoes `block` for this thread, so that signals act on us again.
    pub fn restore(self) -> io::Result<()> {
        Ok(self.mask.thread_set_mask()?)
    }

    pub fn restore_in(self, command: &mut Command) {
        // SAFETY: both calls are async-signal-safe, and what was inherited is no handler.
        unsafe {
            command.pre_exec(move || {
                signal::signal(Signal::SIGCHLD, self.sigchld_action)?;
                Ok(self.mask.thread_set_mask()?)
            })
        };
    }
}

/// A signal that was received or is to be sent. Unlike nix's `Signal`, it can be a real-time one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RawSignal {
    pub number: i32,
    /// This is the value that `sigqueue` sent with the signal.
    pub value: Option<u64>,
}

impl RawSignal {
    pub fn plain(number: i32) -> Self {
        Self { number, value: None }
    }

    /// Returns `None` for a signal that concerns this process alone, such as SIGPIPE for a write of
    /// its own.
    fn of(info: &siginfo) -> Option<Self> {
        let number = info.ssi_signo as i32;
        let is_own = match info.ssi_code {
            ..=libc::SI_USER => info.ssi_pid == std::process::id(),
            _ => OUR_OWN.iter().any(|&own| own as i32 == number),
        };
        let value = (info.ssi_code == libc::SI_QUEUE).then_some(info.ssi_ptr);
        (!is_own).then_some(Self { number, value })
    }

    /// Returns whether the signal ends a process that has no handler for it.
    pub fn is_fatal(self) -> bool {
        !STOPS.iter().chain(&HARMLESS).any(|&signal| signal as i32 == self.number)
    }

    pub fn send_to(self, pid: Pid) {
        let pointer = |value| libc::sigval { sival_ptr: value as *mut libc::c_void };
        // SAFETY: neither call dereferences a pointer. The one in `sigval` is only passed along.
        unsafe {
            match self.value {
                Some(value) => libc::sigqueue(pid.as_raw(), self.number, pointer(value)),
                None => libc::kill(pid.as_raw(), self.number),
            }
        };
    }
}

/// Lets a signal do to this process what it does by default. It returns unless that is to end it.
pub fn raise_unhandled(number: i32) {
    let Ok(mask) = SigSet::thread_get_mask() else { return };
    // SAFETY: the default action installs no handler, and the set is a live, valid one.
    unsafe {
        let mut only = *SigSet::empty().as_ref();
        libc::sigaddset(&mut only, number);
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
    }
    let _ = mask.thread_set_mask();
}

/// Returns the signal that has stopped a child, if it is stopped.
pub fn stopped_by(child: Pid) -> Option<Signal> {
    let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    match waitid(Id::Pid(child), flags) {
        Ok(WaitStatus::Stopped(_, signal)) => Some(signal),
        _ => None,
    }
}

/// A signalfd from which blocked signals are read. They must be blocked in every thread.
pub struct PendingSignals(SignalFd);

impl PendingSignals {
    pub fn new(taken: BlockedSignals) -> io::Result<Self> {
        Ok(Self(SignalFd::with_flags(
            &taken.set(),
            SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
        )?))
    }

    pub fn take(&self) -> Vec<RawSignal> {
        std::iter::from_fn(|| self.0.read_signal().ok()?)
            .filter_map(|info| RawSignal::of(&info))
            .collect()
    }

    /// Blocks until at least one signal is pending.
    pub fn wait(&self) -> Vec<RawSignal> {
        let _ = poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        self.take()
    }
}

/// Runs the probe process. It has inherited the signals blocked, and whenever it is asked, it
/// reports how many of each number have arrived.
pub fn run_probe() -> io::Result<()> {
    let pending = PendingSignals::new(BlockedSignals::All)?;
    while io::stdin().read(&mut [0])? > 0 {
        let mut counts = [0_u8; SIGNAL_COUNT];
        for sent in pending.take() {
            counts[sent.number as usize] = counts[sent.number as usize].saturating_add(1);
        }
        io::stdout().write_all(&counts)?;
        io::stdout().flush()?;
    }
    Ok(())
}

/// A signal that reached the tracer, and whether an idle probe process in its process group
/// received it too. If so, the traced program already has it.
pub struct ReceivedSignal {
    pub sent: RawSignal,
    pub reached_probe: bool,
}

/// Collects the tracer's signals, and asks an idle probe process which of them went to the whole
/// process group and so need no forwarding.
pub struct SignalCollector {
    pending: PendingSignals,
    /// Without a probe, every signal is taken to be for us alone.
    probe: Option<Child>,
    /// This is when the probe last received each signal, by number.
    probed_at: [Option<Instant>; SIGNAL_COUNT],
    /// The screen has relayed these signals, and they have yet to be forwarded.
    relayed: Vec<RawSignal>,
}

impl SignalCollector {
    pub fn new() -> io::Result<Self> {
        let pending = PendingSignals::new(BlockedSignals::All)?;
        Ok(Self { pending, probe: None, probed_at: [None; SIGNAL_COUNT], relayed: Vec::new() })
    }

    /// Starts the probe with the program's arguments, so that `pkill -f` finds it exactly when it
    /// finds the program.
    pub fn start_probe(&mut self, words: &[OsString]) {
        let mut command = HelperProcess::SignalProbe.command();
        command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        self.probe = command.spawn().ok();
    }

    fn query_probe(&mut self) -> Option<[u8; SIGNAL_COUNT]> {
        let probe = self.probe.as_mut()?;
        std::thread::sleep(DELIVERY_SKEW);
        // The group was stopped, and only we were continued.
        let pid = Pid::from_raw(probe.id() as i32);
        let was_stopped = stopped_by(pid).is_some() && signal::kill(pid, Signal::SIGCONT).is_ok();
        let mut counts = [0; SIGNAL_COUNT];
        probe.stdin.as_mut()?.write_all(&[0]).ok()?;
        probe.stdout.as_mut()?.read_exact(&mut counts).ok()?;
        if was_stopped {
            counts[libc::SIGCONT as usize] = 0;
        }
        Some(counts)
    }

    /// Takes a signal that the screen has got.
    pub fn relay(&mut self, sent: RawSignal) {
        self.relayed.push(sent);
    }

    pub fn arrivals(&mut self) -> Vec<ReceivedSignal> {
        let mut ours = self.pending.take();
        if ours.is_empty() && self.relayed.is_empty() {
            return Vec::new();
        }
        let mut counts = self.query_probe().unwrap_or([0; SIGNAL_COUNT]);
        // The probe has already counted what arrived during the wait.
        ours.extend(self.pending.take());
        for (count, time) in counts.iter().zip(&mut self.probed_at) {
            *time = (*count > 0).then(Instant::now).or(*time);
        }
        let mut arrivals = Vec::new();
        for sent in ours {
            let count = &mut counts[sent.number as usize];
            arrivals.push(ReceivedSignal { sent, reached_probe: *count > 0 });
            // Only real-time signals queue up. The probe has any other just once.
            *count = count.saturating_sub((sent.number >= libc::SIGRTMIN()).into());
        }
        arrivals.extend(self.relayed.drain(..).map(|sent| {
            let time = self.probed_at.get(sent.number as usize).copied().flatten();
            ReceivedSignal {
                sent,
                reached_probe: time.is_some_and(|time| time.elapsed() < RELAY_WINDOW),
            }
        }));
        arrivals
    }
}

impl Drop for SignalCollector {
    fn drop(&mut self) {
        if let Some(probe) = &mut self.probe {
            let _ = probe.kill();
            let _ = probe.wait();
        }
    }
}

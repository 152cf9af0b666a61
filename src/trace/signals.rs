//! Signals that reach the supervisor in the program's place.
//!
//! One that is sent to the process group reaches the program by itself, and must not be passed on
//! as well. Nothing in a signal tells how it was sent. So a witness, a process that does nothing
//! else, stands in the group: if it got the signal too, so did the program.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::observe::process::own_program;

pub const WITNESS: &str = "__witness";
const PASSED_ON: [Signal; 6] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
/// A scheduler signals a job's processes one after another.
const SPREAD: Duration = Duration::from_millis(20);

/// How signals stood when this process began, which is how its child must find them.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SigSet,
    child_ends: SigHandler,
}

impl Inherited {
    /// With SIGCHLD ignored, the kernel would throw a child's status away.
    pub fn keep_statuses() -> io::Result<Self> {
        // SAFETY: the default action installs no handler.
        let child_ends = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(Self { mask: SigSet::thread_get_mask()?, child_ends })
    }

    /// Call this before any thread starts or any file is written. A write beyond `ulimit -f` then
    /// fails instead of ending the supervisor, and a terminal does not stop it.
    pub fn take_over() -> io::Result<Self> {
        let inherited = Self::keep_statuses()?;
        let blocked = PASSED_ON.into_iter().chain([Signal::SIGXFSZ, Signal::SIGTTOU]);
        SigSet::from_iter(blocked).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(inherited)
    }

    /// Undoes `take_over` for this thread, so that signals act on us again.
    pub fn give_back(self) -> io::Result<()> {
        Ok(self.mask.thread_set_mask()?)
    }

    pub fn restore_in(self, command: &mut Command) {
        // SAFETY: both calls are async-signal-safe, and what was inherited is no handler.
        unsafe {
            command.pre_exec(move || {
                signal::signal(Signal::SIGCHLD, self.child_ends)?;
                Ok(self.mask.thread_set_mask()?)
            })
        };
    }
}

fn open_pending() -> io::Result<SignalFd> {
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    Ok(SignalFd::with_flags(&SigSet::from_iter(PASSED_ON), flags)?)
}

/// Takes them, as one bit for each number.
fn take_pending(pending: &SignalFd) -> u32 {
    let mut bits = 0;
    while let Ok(Some(received)) = pending.read_signal() {
        bits |= 1 << received.ssi_signo;
    }
    bits
}

/// The witness's whole life. It has inherited the signals blocked, and says which are pending
/// whenever it is asked.
pub fn bear_witness() -> io::Result<()> {
    let pending = open_pending()?;
    while io::stdin().read(&mut [0])? > 0 {
        io::stdout().write_all(&take_pending(&pending).to_le_bytes())?;
        io::stdout().flush()?;
    }
    Ok(())
}

pub struct Arrival {
    pub signal: Signal,
    pub reached_the_group: bool,
}

pub struct Signals {
    pending: SignalFd,
    /// Without one, every signal is taken to be for us alone.
    witness: Option<Child>,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self { pending: open_pending()?, witness: None })
    }

    /// It bears the program's words and not our name, so that `pkill -f` finds it exactly when it
    /// finds the program.
    pub fn call_witness(&mut self, words: &[OsString]) {
        self.witness = own_program().ok().and_then(|program| {
            let mut command = Command::new(program);
            command.arg0("signals-for").arg(WITNESS).args(words);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
        });
    }

    fn ask_witness(&mut self) -> Option<u32> {
        let witness = self.witness.as_mut()?;
        std::thread::sleep(SPREAD);
        let mut answer = [0; 4];
        witness.stdin.as_mut()?.write_all(&[0]).ok()?;
        witness.stdout.as_mut()?.read_exact(&mut answer).ok()?;
        Some(u32::from_le_bytes(answer))
    }

    pub fn arrivals(&mut self) -> Vec<Arrival> {
        let mut ours = take_pending(&self.pending);
        if ours == 0 {
            return Vec::new();
        }
        let witnessed = self.ask_witness().unwrap_or(0);
        // What came during the wait has been witnessed already.
        ours |= take_pending(&self.pending);
        let is_in = |bits: u32, signal: Signal| bits & 1 << signal as u32 != 0;
        let arrived = PASSED_ON.into_iter().filter(|&signal| is_in(ours, signal));
        arrived
            .map(|signal| Arrival { signal, reached_the_group: is_in(witnessed, signal) })
            .collect()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        if let Some(witness) = &mut self.witness {
            let _ = witness.kill();
            let _ = witness.wait();
        }
    }
}

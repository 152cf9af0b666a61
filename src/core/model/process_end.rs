//! How a process ended. Signals have Linux's numbers, wherever a recording is read.

use std::fmt;
use std::process::ExitStatus;

use crate::signal::EXIT_CODE_BASE;

/// The names of the signals, starting with signal 1.
const SIGNAL_NAMES: [&str; 31] = [
    "SIGHUP",
    "SIGINT",
    "SIGQUIT",
    "SIGILL",
    "SIGTRAP",
    "SIGABRT",
    "SIGBUS",
    "SIGFPE",
    "SIGKILL",
    "SIGUSR1",
    "SIGSEGV",
    "SIGUSR2",
    "SIGPIPE",
    "SIGALRM",
    "SIGTERM",
    "SIGSTKFLT",
    "SIGCHLD",
    "SIGCONT",
    "SIGSTOP",
    "SIGTSTP",
    "SIGTTIN",
    "SIGTTOU",
    "SIGURG",
    "SIGXCPU",
    "SIGXFSZ",
    "SIGVTALRM",
    "SIGPROF",
    "SIGWINCH",
    "SIGIO",
    "SIGPWR",
    "SIGSYS",
];
const SIGABRT: i32 = 6;
const SIGSEGV: i32 = 11;
/// SIGHUP, SIGINT, SIGPIPE and SIGTERM, by which a program is asked to stop.
const REQUESTS_TO_STOP: [i32; 4] = [1, 2, 13, 15];

// The parts of a wait status, as in wait(2).
const SIGNAL_BITS: i32 = 0x7f;
const CORE_BIT: i32 = 0x80;
const CODE_SHIFT: u32 = 8;

/// A child process's exit status: its exit code, or the signal that killed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessExit {
    Code(i32),
    Signal { number: i32, dumped_core: bool },
}

impl ProcessExit {
    pub fn from_wait_status(status: i32) -> Self {
        match status & SIGNAL_BITS {
            0 => Self::Code(status >> CODE_SHIFT),
            number => Self::Signal { number, dumped_core: status & CORE_BIT != 0 },
        }
    }

    pub fn wait_status(self) -> i32 {
        match self {
            Self::Code(code) => code << CODE_SHIFT,
            Self::Signal { number, dumped_core: false } => number,
            Self::Signal { number, dumped_core: true } => number | CORE_BIT,
        }
    }
}

impl From<ExitStatus> for ProcessExit {
    fn from(status: ExitStatus) -> Self {
        // Without signals there is always a code.
        let code = || Self::Code(status.code().unwrap_or(1));
        crate::platform::wait_status(status).map_or_else(code, Self::from_wait_status)
    }
}

impl fmt::Display for ProcessExit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exit status: {code}"),
            Self::Signal { number, dumped_core } => {
                write!(f, "signal: {number}")?;
                if let Some((_, name)) = (1..).zip(SIGNAL_NAMES).find(|&(known, _)| known == number)
                {
                    write!(f, " ({name})")?;
                }
                if dumped_core {
                    f.write_str(" (core dumped)")?;
                }
                Ok(())
            }
        }
    }
}

/// How a process ended, or why we stopped following it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum ProcessEnd {
    #[strum(to_string = "{0}")]
    Exited(ProcessExit),
    /// The process exited with 0 after a signal that would have killed it, as a preempted job does.
    #[strum(to_string = "exit status: 0, after a signal")]
    Preempted,
    /// The process was not our child, so its exit status is not known.
    #[strum(to_string = "the process has ended")]
    Gone,
    /// The process was still running when the main program ended.
    #[strum(to_string = "the trace ended with the main program")]
    OutlivedMain,
    /// `fit` started the process, and killed it once it had measured enough.
    #[strum(to_string = "fit ended the run")]
    Measured,
    /// The process was still running when `attach` left it.
    #[strum(to_string = "detached; the process runs on")]
    Detached,
    /// The sandbox's CUDA worker process died.
    #[strum(to_string = "the worker process died ({0})")]
    WorkerDied(ProcessExit),
}

impl ProcessEnd {
    /// Returns whether the program failed, rather than succeeding or being asked to stop.
    pub fn is_failure(self) -> bool {
        match self {
            Self::Exited(ProcessExit::Code(code)) => {
                code != 0 && !REQUESTS_TO_STOP.iter().any(|signal| EXIT_CODE_BASE + signal == code)
            }
            Self::Exited(ProcessExit::Signal { number, .. }) => !REQUESTS_TO_STOP.contains(&number),
            Self::Preempted
            | Self::Gone
            | Self::OutlivedMain
            | Self::Measured
            | Self::Detached
            | Self::WorkerDied(_) => false,
        }
    }

    /// Returns whether the process died of SIGABRT or SIGSEGV, as native code does when it cannot
    /// go on.
    pub fn is_crash(self) -> bool {
        match self {
            Self::Exited(exit) | Self::WorkerDied(exit) => {
                matches!(exit, ProcessExit::Signal { number: SIGABRT | SIGSEGV, .. })
            }
            Self::Preempted | Self::Gone | Self::OutlivedMain | Self::Measured | Self::Detached => {
                false
            }
        }
    }
}

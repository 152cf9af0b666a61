//! Starts the program so that it behaves as it would untraced, and passes signals on to it.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::termios::{self, SetArg, SpecialCharacterIndices};
use nix::unistd::{Pid, getpgid, getpgrp, tcsetpgrp};
use serde::{Deserialize, Serialize};

use super::signals::{Inherited, Signals};

/// So that a program that never stops printing cannot keep the rings from being drained.
const MOST_OUTPUT_AT_ONCE: u64 = 1 << 20;
/// A shell reports a death by a signal as this plus the signal's number.
const SIGNAL_BASE: i32 = 128;

/// The size of the terminal that the program sees.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pane {
    pub rows: u16,
    pub columns: u16,
}

pub struct Program {
    child: Child,
    /// The master side of its terminal, if it has one of ours.
    terminal: Option<File>,
    untyped: Vec<u8>,
    /// No process has its terminal open any more.
    is_hung_up: bool,
    signals: Signals,
}

fn size(Pane { rows, columns }: Pane) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

/// The supervisor leaves the real terminal's session, so that a dropped connection does not reach
/// it, and leads this one as a shell would. If the program did, its end would hang up on the
/// children that it leaves running.
fn attach_terminal(command: &mut Command, pane: Pane) -> io::Result<File> {
    let pty = openpty(&size(pane), None)?;
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // There is no shell here to continue a job that Ctrl-Z has stopped.
    let mut modes = termios::tcgetattr(&pty.slave)?;
    modes.control_chars[SpecialCharacterIndices::VSUSP as usize] = termios::_POSIX_VDISABLE;
    termios::tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
    nix::unistd::setsid()?;
    // SAFETY: the descriptor is an open terminal, and the call takes no pointer.
    if unsafe { libc::ioctl(pty.slave.as_raw_fd(), libc::TIOCSCTTY, 0) } < 0 {
        return Err(io::Error::last_os_error());
    }
    // A standard error that was redirected stays so.
    if io::stderr().is_terminal() {
        command.stderr(pty.slave.try_clone()?);
    }
    command.stdin(pty.slave.try_clone()?).stdout(pty.slave);
    // SAFETY: these calls are async-signal-safe, and standard input is the terminal by then.
    unsafe {
        command.pre_exec(|| {
            if libc::setpgid(0, 0) < 0 || libc::tcsetpgrp(0, libc::getpid()) < 0 {
                Err(io::Error::last_os_error())
            } else {
                Ok(())
            }
        })
    };
    Ok(pty.master.into())
}

impl Program {
    /// With `pane` the program gets a terminal of its own; else it shares our streams.
    pub fn start(
        words: &[OsString],
        environment: Vec<(&str, OsString)>,
        pane: Option<Pane>,
        inherited: Inherited,
    ) -> io::Result<Self> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        command.args(arguments).envs(environment);
        let terminal = pane.map(|pane| attach_terminal(&mut command, pane)).transpose()?;
        inherited.restore_in(&mut command);
        let mut signals = Signals::new()?;
        let child = command.spawn()?;
        if terminal.is_none() {
            signals.call_witness(words);
        }
        Ok(Self { child, terminal, untyped: Vec::new(), is_hung_up: false, signals })
    }

    /// In a process group of its own, with no input, and with its output in `log`. It is not to
    /// outlive us, and must heed an interrupt even if we were told to ignore them.
    pub fn start_aside(
        words: &[OsString],
        environment: Vec<(&str, OsString)>,
        log: File,
        inherited: Inherited,
    ) -> io::Result<Self> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        command.args(arguments).envs(environment).process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        inherited.restore_in(&mut command);
        // SAFETY: both calls are async-signal-safe, and the default action installs no handler.
        unsafe {
            command.pre_exec(|| {
                signal::signal(Signal::SIGINT, SigHandler::SigDfl)?;
                Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
            })
        };
        let signals = Signals::new()?;
        let child = command.spawn()?;
        Ok(Self { child, terminal: None, untyped: Vec::new(), is_hung_up: false, signals })
    }

    /// For a program that was started aside. Says whether any of its group is left; with `None`,
    /// that is all that it does.
    pub fn signal_group(&self, signal: Option<Signal>) -> bool {
        signal::killpg(Pid::from_raw(self.pid() as i32), signal).is_ok()
    }

    /// The number of a signal that has come for us, and that would have ended us.
    pub fn take_request_to_end(&mut self) -> Option<i32> {
        self.signals.arrivals().first().map(|arrival| arrival.signal as i32)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        // When a session's leader ends, the group in the foreground is hung up on.
        if let Some(terminal) = self.terminal.as_ref().filter(|_| status.is_some()) {
            let _ = tcsetpgrp(terminal, getpgrp());
        }
        Ok(status)
    }

    /// Whether it or its children can still write to our terminal.
    pub fn may_write(&self) -> bool {
        self.terminal.is_some() && !self.is_hung_up
    }

    pub fn signal(&mut self, number: i32) {
        // Once it has been waited for, its PID may be another's.
        if let (Ok(None), Ok(signal)) = (self.child.try_wait(), Signal::try_from(number)) {
            let _ = signal::kill(Pid::from_raw(self.pid() as i32), signal);
        }
    }

    /// Says whether one of them asked us to end.
    pub fn pass_signals_on(&mut self) -> bool {
        let arrivals = self.signals.arrivals();
        for arrival in &arrivals {
            let is_in_our_group = getpgid(Some(Pid::from_raw(self.pid() as i32))) == Ok(getpgrp());
            if !(arrival.reached_the_group && is_in_our_group) {
                self.signal(arrival.signal as i32);
            }
        }
        arrivals.iter().any(|arrival| arrival.signal == Signal::SIGTERM)
    }

    pub fn type_in(&mut self, bytes: &[u8]) {
        self.untyped.extend(bytes);
    }

    pub fn resize(&self, pane: Pane) {
        if let Some(terminal) = &self.terminal {
            // SAFETY: the descriptor is an open terminal, and the pointer is to a live `winsize`.
            unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size(pane)) };
        }
    }

    /// Waits up to `patience` for output, and returns what there is.
    pub fn output(&mut self, patience: Duration) -> Vec<u8> {
        let mut output = Vec::new();
        let Some(terminal) = &mut self.terminal else {
            std::thread::sleep(patience);
            return output;
        };
        let typed = terminal.write(&self.untyped).unwrap_or(0);
        self.untyped.drain(..typed);
        let _ = poll(
            &mut [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)],
            PollTimeout::try_from(patience).unwrap_or(PollTimeout::ZERO),
        );
        let error = terminal.take(MOST_OUTPUT_AT_ONCE).read_to_end(&mut output).err();
        self.is_hung_up = error.is_some_and(|error| error.kind() != io::ErrorKind::WouldBlock);
        // Polling then returns at once.
        if output.is_empty() && self.is_hung_up {
            std::thread::sleep(patience);
        }
        output
    }
}

/// Ends this process as the program ended: by the same signal, or else with the code that this
/// returns. No destructor runs after a signal, so drop what must be finished first.
pub fn end_like(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        // The program has written its own core file, if any.
        let _ = nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0);
        // SAFETY: restoring the default action installs no handler.
        let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
        let _ = SigSet::from(signal).thread_unblock().and_then(|()| signal::raise(signal));
    }
    status.code().or(status.signal().map(|signal| SIGNAL_BASE + signal)).unwrap_or(1) as u8
}

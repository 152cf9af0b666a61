//! Gives a program a pseudo-terminal while the screen has the real terminal.
//!
//! The pseudo-terminal belongs to a session of its own, so that a dropped connection does not reach
//! the program. The kernel hangs up on a program when its session's leader ends, or the master side
//! closes. So a helper process that does nothing else leads the session, as a shell would, and
//! holds that side too. If the program led it, its end would hang up on the children that it leaves
//! running.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{self, SetArg, SpecialCharacterIndices};
use nix::unistd::{ForkResult, fork, getpgrp, tcsetpgrp};
use serde::{Deserialize, Serialize};

use super::helper_process::HelperProcess;

/// This bound keeps a program that never stops printing from holding up the draining of the rings.
const MOST_OUTPUT_AT_ONCE: u64 = 1 << 20;
/// The session's leader waits this long for output before it checks for a hangup again.
const LEADER_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The size of the terminal that the program sees.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

fn size(TerminalSize { rows, columns }: TerminalSize) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

/// The master side of the traced program's pseudo-terminal, with the input that waits to be written
/// to it.
pub struct Terminal {
    master: File,
    pending_input: Vec<u8>,
    /// No process has the program's side open any more.
    is_hung_up: bool,
}

/// This process becomes the session's leader, and the caller goes on in a child of it.
fn fork_session_leader(master: &OwnedFd) -> io::Result<()> {
    let mut leader = HelperProcess::SessionLeader.command();
    leader.stdin(master.try_clone()?).stdout(Stdio::null());
    // SAFETY: no thread has been started, as `InheritedSignals::block` requires too.
    match unsafe { fork() }? {
        ForkResult::Child => Ok(()),
        ForkResult::Parent { child } => {
            let error = leader.arg(child.to_string()).exec();
            // The child goes on either way, so it must not be left without a leader.
            let _ = writeln!(io::stderr(), "gpumem-tui: could not start itself again: {error}");
            let _ = nix::sys::wait::waitpid(child, None);
            std::process::exit(1)
        }
    }
}

impl Terminal {
    fn of(master: OwnedFd) -> Self {
        Self { master: master.into(), pending_input: Vec::new(), is_hung_up: false }
    }

    /// Makes one, and has `command` start in its foreground. No thread may have been started.
    pub fn attach(command: &mut Command, terminal_size: TerminalSize) -> io::Result<Self> {
        let pty = openpty(&size(terminal_size), None)?;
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
        fork_session_leader(&pty.master)?;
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
        Ok(Self::of(pty.master))
    }

    /// Returns whether the program or its children can still write to the terminal.
    pub fn is_open(&self) -> bool {
        !self.is_hung_up
    }

    pub fn type_in(&mut self, bytes: &[u8]) {
        self.pending_input.extend(bytes);
    }

    pub fn resize(&self, terminal_size: TerminalSize) {
        // SAFETY: the descriptor is an open terminal, and the pointer is to a live `winsize`.
        unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &size(terminal_size)) };
    }

    /// Waits up to `patience` for output, and returns what there is.
    pub fn output(&mut self, timeout: Duration) -> Vec<u8> {
        let typed = self.master.write(&self.pending_input).unwrap_or(0);
        self.pending_input.drain(..typed);
        let _ = poll(
            &mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)],
            PollTimeout::try_from(timeout).unwrap_or(PollTimeout::ZERO),
        );
        let mut output = Vec::new();
        let error = (&self.master).take(MOST_OUTPUT_AT_ONCE).read_to_end(&mut output).err();
        self.is_hung_up = error.is_some_and(|error| error.kind() != io::ErrorKind::WouldBlock);
        // After a hangup `poll` returns at once, so the caller would spin without this sleep.
        if output.is_empty() && self.is_hung_up {
            std::thread::sleep(timeout);
        }
        output
    }
}

/// Runs the session's leader, whose standard input is the pseudo-terminal. Once the supervisor has
/// ended, whatever is still written there goes to the real terminal. Returns the supervisor's
/// status.
pub fn run_session_leader(supervisor: i32) -> io::Result<ExitStatus> {
    let mut status = 0;
    // SAFETY: the pointer is to a live local. Every signal is blocked, so none interrupts the wait.
    unsafe { libc::waitpid(supervisor, &mut status, 0) };
    let mut terminal = Terminal::of(io::stdin().as_fd().try_clone_to_owned()?);
    while terminal.is_open() {
        let written = terminal.output(LEADER_POLL_INTERVAL);
        if io::stderr().is_terminal() {
            let _ = io::stderr().write_all(&written);
        }
    }
    // When a session's leader ends, the group in the foreground is hung up on.
    let _ = tcsetpgrp(&terminal.master, getpgrp());
    Ok(ExitStatus::from_raw(status))
}

//! Starts the program so that it behaves as it would untraced, and passes signals on to it.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use gpumem_core::signal;
use nix::unistd::{Pid, getpgid, getpgrp};

use super::signals::{
    InheritedSignals, RawSignal, STOPS, SignalCollector, raise_unhandled, stopped_by,
};
use super::terminal::{Terminal, TerminalSize};

/// The program that `run` started as a child, with its terminal and the signals that are due to it.
pub struct Program {
    child: Child,
    pub terminal: Option<Terminal>,
    signals: SignalCollector,
    /// This stop signal was sent to us, and we obey it once the program has stopped.
    stop: Option<i32>,
    /// A signal has arrived that would have ended the program if it had no handler.
    pub was_signalled: bool,
    /// Such a signal has come since this was last cleared.
    pub has_new_signal: bool,
}

impl Program {
    /// With `terminal_size` the program gets a terminal of its own. Otherwise it shares our
    /// streams.
    pub fn start(
        words: &[OsString],
        mut command: Command,
        terminal_size: Option<TerminalSize>,
        inherited: InheritedSignals,
    ) -> io::Result<Self> {
        let terminal = terminal_size
            .map(|terminal_size| Terminal::attach(&mut command, terminal_size))
            .transpose()?;
        inherited.restore_in(&mut command);
        let mut signals = SignalCollector::new()?;
        let child = command.spawn()?;
        signals.start_probe(words);
        Ok(Self {
            child,
            terminal,
            signals,
            stop: None,
            was_signalled: false,
            has_new_signal: false,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// Takes a signal that the screen has got, for `pass_signals_on`.
    pub fn relay(&mut self, sent: RawSignal) {
        self.signals.relay(sent);
    }

    /// Forwards the signals that have arrived, and returns whether SIGTERM was among them.
    pub fn pass_signals_on(&mut self) -> bool {
        let pid = Pid::from_raw(self.pid() as i32);
        let arrivals = self.signals.arrivals();
        for arrival in &arrivals {
            // On our terminal nothing else shares the probe's process group, so only a signal to
            // every process of the job reaches the probe.
            let shares_probes_group =
                self.terminal.is_some() || getpgid(Some(pid)) == Ok(getpgrp());
            // Once it has been waited for, its PID may be another's.
            if !(arrival.reached_probe && shares_probes_group) && matches!(self.status(), Ok(None))
            {
                arrival.sent.send_to(pid);
            }
            self.was_signalled |= arrival.sent.is_fatal();
            self.has_new_signal |= arrival.sent.is_fatal();
            match arrival.sent.number {
                libc::SIGCONT => self.stop = None,
                number if STOPS.iter().any(|&stop| stop as i32 == number) => {
                    self.stop = Some(number)
                }
                _ => {}
            }
        }
        // The shell that started us waits for us to stop, and not for the program.
        if let Some(number) =
            self.stop.take_if(|_| self.terminal.is_none() && stopped_by(pid).is_some())
        {
            raise_unhandled(number);
        }
        arrivals.iter().any(|arrival| arrival.sent.number == libc::SIGTERM)
    }

    /// Waits up to `patience` for output on our terminal, and returns what there is.
    pub fn output(&mut self, timeout: Duration) -> Vec<u8> {
        match &mut self.terminal {
            Some(terminal) => terminal.output(timeout),
            None => {
                std::thread::sleep(timeout);
                Vec::new()
            }
        }
    }
}

/// Ends this process as the program ended: by the same signal, or else with the code that this
/// returns. No destructor runs after a signal, so drop what must be finished first.
pub fn end_like(status: ExitStatus) -> u8 {
    if let Some(number) = status.signal() {
        // The program has written its own core file, if any.
        let _ = nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0);
        raise_unhandled(number);
    }
    status.code().map(|code| code as u8).or(status.signal().map(signal::exit_code)).unwrap_or(1)
}

//! Runs the loop that follows a traced program from its start to its end.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use gpumem_analysis::debug::DebugRequest;

use super::debugger::DebuggerLock;
use super::dry_run::DryRunOptions;
use super::environment::TracedParts;
use super::program::Program;
use super::relay::{Relay, TraceOutput};
use super::screen_connection::ScreenConnection;
use super::setup::RunSetup;
use super::signals::InheritedSignals;
use super::sources::{SourceRecorder, SourceRecording};
use super::supervisor::Supervisor;
use super::terminal::{Terminal, TerminalSize};

/// The loop sleeps this long after a round that finds little. It is short enough that typing to the
/// program feels direct.
pub const PAUSE: Duration = Duration::from_millis(10);
/// While a process may pause for the debugger at any moment, the loop sleeps only this long.
pub const ALERT_PAUSE: Duration = Duration::from_micros(50);
/// The GPU's figures at an OOM come from the samples before it, so those must be recent.
pub const LONGEST_INTERVAL: Duration = Duration::from_millis(100);
/// After SIGTERM a scheduler soon sends SIGKILL, so the report cannot wait for a program that
/// lingers.
const GRACE: Duration = Duration::from_secs(3);

/// What to run and how to trace it, as the command line gives them.
pub struct TraceOptions<'a> {
    /// The first word is the program, and the rest are its arguments.
    pub words: &'a [OsString],
    pub parts: TracedParts,
    /// NVML and /proc are sampled at this interval.
    pub interval: Duration,
    /// If a screen follows our standard output, the program gets its own terminal of this size.
    pub terminal_size: Option<TerminalSize>,
    /// The program waits for the debugger before its first allocation.
    pub stops_at_entry: bool,
    pub sources: SourceRecording,
    pub dry_run: Option<DryRunOptions>,
}

/// Runs one program under a `Supervisor`, and passes its trace, output and signals to where they
/// belong.
pub struct Tracer {
    program: Program,
    supervisor: Supervisor,
    relay: Relay,
}

impl Tracer {
    /// An error means that the program did not start. Whatever else is wrong, it runs.
    pub fn start(options: &TraceOptions, inherited: InheritedSignals) -> io::Result<Self> {
        let has_screen = options.terminal_size.is_some();
        let setup = RunSetup::new(options.dry_run.as_ref())?;
        let command = setup.command(options.words, options.parts)?;
        let lock = setup.folder.as_ref().ok().filter(|_| options.stops_at_entry);
        let lock = lock.and_then(|folder| DebuggerLock::take(folder.path()));
        let program = Program::start(options.words, command, options.terminal_size, inherited)?;
        let interval = options.interval.min(LONGEST_INTERVAL);
        let supervisor = Supervisor::new(setup, program.pid(), interval, lock);
        let relay = Relay::new(has_screen, SourceRecorder::start(options.sources));
        Ok(Self { program, supervisor, relay })
    }

    /// Returns when the program has ended, with the private folder removed.
    pub fn follow(mut self, output: &mut impl TraceOutput) -> io::Result<ExitStatus> {
        let mut terminated_at = None;
        loop {
            let is_busy = self.supervisor.poll();
            let status = self.program.status()?;
            let is_alert = self.supervisor.debugger.is_alert();
            if is_alert {
                std::thread::sleep(ALERT_PAUSE);
            }
            let is_urgent = is_busy || is_alert || status.is_some();
            let written = self.program.output(if is_urgent { Duration::ZERO } else { PAUSE });
            if self.program.pass_signals_on() {
                terminated_at.get_or_insert_with(Instant::now);
            }
            // A stopped program could not run its handler.
            if std::mem::take(&mut self.program.has_new_signal) {
                self.supervisor.debug(DebugRequest::Release);
            }
            let lingers = terminated_at.take_if(|since| since.elapsed() > GRACE).is_some();
            match status {
                Some(status) => self.supervisor.finish(status, self.program.was_signalled),
                None if lingers => self.supervisor.catch_up(),
                None => self.supervisor.answer_pauses(),
            }
            self.relay.pass_on(&mut self.supervisor, output, status.is_some());
            self.relay.show(&mut self.supervisor, Some(&mut self.program), &written, status);
            if status.is_some() {
                output.finish_debugging(self.supervisor.history());
            } else if let Some(stop) =
                self.supervisor.debugger.stop().filter(|_| !self.relay.has_screen)
                && let Some(request) = output.debug(self.supervisor.history(), stop)
            {
                self.supervisor.debug(request);
            }
            if !self.relay.has_screen && (lingers || status.is_some()) {
                output.report(self.supervisor.history());
            }
            if let Some(status) = status {
                self.flush_remaining_output();
                return Ok(status);
            }
        }
    }

    /// Waits until the screen has everything. Children that the program has left running can go on
    /// writing: that goes to the real terminal, once the screen has let go of it.
    fn flush_remaining_output(self) {
        let Self { mut program, supervisor, relay: Relay { mut viewer, .. } } = self;
        drop(supervisor);
        let has_more = |viewer: &ScreenConnection| !viewer.has_sent_all();
        while program.terminal.as_ref().is_some_and(Terminal::is_open)
            || viewer.as_ref().is_some_and(has_more)
        {
            let mut written = program.output(PAUSE);
            if let Some(screen) = &mut viewer {
                screen.keep_output(&written);
                if screen.pass_controls(Some(&mut program), drop) {
                    continue;
                }
                written = screen.take_output();
                viewer = None;
            }
            if io::stderr().is_terminal() {
                let _ = io::stderr().write_all(&written);
            }
        }
    }
}

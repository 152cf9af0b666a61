//! `run` on a terminal: a screen that follows a supervisor in another process.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitCode, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Context, Result, bail};
use gpumem_analysis::debug::DebugRequest;
use gpumem_core::model::{Record, RecordEntry};
use gpumem_core::store::recording::Reader;
use gpumem_driver::observe::process::own_program;
use gpumem_screen::app::{App, AppMessage, AppMode, Effect, ProgramTerminal};
use gpumem_screen::runtime::{EventLoop, ScreenSender, Signal, SignalListener, exit_code};
use gpumem_tracer::{
    BlockedSignals, InheritedSignals, PendingSignals, RawSignal, ScreenRequest, TerminalSize,
    end_like,
};

use super::supervise;
use crate::cli::args::{RunArgs, SUPERVISOR};
use crate::cli::debug::DebugClient;
use crate::cli::output::Output;

/// At least this many bytes of the program's latest output are printed again when the screen
/// closes.
const REPRINTED: usize = 1 << 20;
/// The buffer is trimmed only beyond this size, so that it is not shifted on every write.
const MAX_UNPRINTED: usize = 2 * REPRINTED;
/// The columns and rows assumed for a terminal that does not report its size.
const DEFAULT_SIZE: (u16, u16) = (80, 24);
pub const NO_PIPE: &str = "the supervisor has no pipe";

/// The traced program's output that has not yet been written to the real terminal.
#[derive(Clone, Default)]
pub struct PendingOutput(Arc<Mutex<Vec<u8>>>);

impl PendingOutput {
    fn add(&self, bytes: &[u8]) {
        let Ok(mut kept) = self.0.lock() else { return };
        if kept.len() > MAX_UNPRINTED {
            let surplus = kept.len() - REPRINTED;
            kept.drain(..surplus);
        }
        kept.extend(bytes);
    }

    fn print(&self) -> io::Result<()> {
        let Ok(mut kept) = self.0.lock() else { return Ok(()) };
        io::stdout().write_all(&std::mem::take(&mut *kept))?;
        io::stdout().flush()
    }
}

/// Sends keys, resizes and signals to the supervisor process. A thread does the writing, so that
/// the screen never blocks.
#[derive(Clone)]
pub struct SupervisorChannel(mpsc::Sender<ScreenRequest>);

impl SupervisorChannel {
    pub fn new(mut input: ChildStdin) -> Self {
        let (sender, requests) = mpsc::channel();
        let write = move |request| writeln!(input, "{}", serde_json::json!(request));
        std::thread::spawn(move || requests.into_iter().try_for_each(write));
        Self(sender)
    }

    /// Sends a control message. It is dropped if the supervisor has exited.
    pub fn send(&self, control: ScreenRequest) {
        let _ = self.0.send(control);
    }

    /// Forwards the signals that the screen does not handle to the program. The screen stays open.
    fn forward_signals(&self) -> io::Result<()> {
        let pending = PendingSignals::new(BlockedSignals::ForTheProgram)?;
        let controls = self.clone();
        std::thread::spawn(move || {
            loop {
                for signal in pending.wait() {
                    controls.send(ScreenRequest::Signal(signal));
                }
            }
        });
        Ok(())
    }
}

pub fn pane() -> TerminalSize {
    let (columns, rows) = crossterm::terminal::size().unwrap_or(DEFAULT_SIZE);
    let (rows, columns) = gpumem_screen::ui::pane_size(columns, rows);
    TerminalSize { rows, columns }
}

/// Returns the command of a supervisor that a screen follows. `words` are its command line.
pub fn supervisor_command(pane: TerminalSize, words: &[OsString]) -> io::Result<Command> {
    let mut command = Command::new(own_program()?);
    command
        .arg0(env!("CARGO_PKG_NAME"))
        .args([SUPERVISOR, &pane.rows.to_string(), &pane.columns.to_string()])
        .args(words)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    Ok(command)
}

fn spawn_supervisor(pane: TerminalSize) -> io::Result<Child> {
    let mut command = supervisor_command(pane, &Vec::from_iter(std::env::args_os().skip(1)))?;
    InheritedSignals::block(BlockedSignals::ForTheProgram)?.restore_in(&mut command);
    command.spawn()
}

/// Runs the `run` command, or with a `client` the `debug` command. `own_pane` is the rows and columns
/// of the program's terminal, if this process is the supervisor.
pub fn trace(
    arguments: &RunArgs,
    client: Option<DebugClient>,
    own_pane: Option<(u16, u16)>,
    output: &mut Output,
) -> Result<ExitCode> {
    let flags = arguments.live.screen;
    let own_pane = own_pane.map(|(rows, columns)| TerminalSize { rows, columns });
    if own_pane.is_some() || arguments.plain || !flags.is_wanted() || !io::stdin().is_terminal() {
        return supervise::run(arguments, client, own_pane, output);
    }
    let settings = flags.settings(arguments.trace.sim.as_deref())?;
    let pane = pane();
    let mut supervisor = spawn_supervisor(pane)?;
    let mut reading = BufReader::new(supervisor.stdout.take().context(NO_PIPE)?);
    // If the program did not start, the supervisor says why and ends without a record.
    if reading.fill_buf()?.is_empty() {
        return Ok(end_like(supervisor.wait()?).into());
    }
    let controls = SupervisorChannel::new(supervisor.stdin.take().context(NO_PIPE)?);
    controls.forward_signals()?;
    let mut screen = EventLoop::new(App::new(AppMode::Run), settings);
    screen.app.program = Some(ProgramTerminal::new(pane.rows, pane.columns));
    if client.is_some() {
        screen.app.start_debugging();
    }
    let unprinted = PendingOutput::default();
    let kept = unprinted.clone();
    screen.feed.spawn(move |feed| follow(reading, &kept, feed));
    let signal = screen.run(|effect| match effect {
        Effect::WriteToProgram(bytes) => controls.send(ScreenRequest::Type(bytes)),
        Effect::ResizeOutput(rows, columns) => {
            controls.send(ScreenRequest::Resize(TerminalSize { rows, columns }));
        }
        Effect::Debug(request) => controls.send(ScreenRequest::Debug(request)),
        _ => {}
    })?;
    controls.send(ScreenRequest::Debug(DebugRequest::Release));
    match signal {
        // A lost connection ends the screen and leaves the program to run.
        Some(libc::SIGHUP) => return Ok(exit_code(signal)),
        Some(number) => controls.send(ScreenRequest::Signal(RawSignal::plain(number))),
        None => {}
    }
    let status = wait_for_program(&mut screen, &unprinted, &controls, output)?;
    supervise::report(&screen.app.history, flags.print);
    Ok(status.map_or(exit_code(Some(libc::SIGHUP)), |status| end_like(status).into()))
}

pub fn follow(
    from: BufReader<ChildStdout>,
    unprinted: &PendingOutput,
    feed: &ScreenSender,
) -> Result<()> {
    let mut reader = Reader::new(from);
    loop {
        let mut records = Vec::<Record>::new();
        if !reader.next_frame(&mut |record| records.push(record))? {
            bail!("the supervisor process died, so the trace ends here; the program runs on");
        }
        for record in &records {
            if let RecordEntry::Output(bytes) = &record.entry {
                unprinted.add(bytes);
            }
        }
        let is_last = records.iter().any(|record| matches!(record.entry, RecordEntry::Exit(_)));
        if !feed.send(AppMessage::Records(records)) || is_last {
            return Ok(());
        }
    }
}

fn status_in(app: &App) -> Option<ExitStatus> {
    let exit = app.program.as_ref()?.status?;
    Some(ExitStatus::from_raw(exit.wait_status()))
}

/// Hands the terminal to the program after the screen closes, and returns its exit status. `None`
/// means that the terminal was lost.
fn wait_for_program(
    screen: &mut EventLoop,
    unprinted: &PendingOutput,
    controls: &SupervisorChannel,
    output: &Output,
) -> Result<Option<ExitStatus>> {
    unprinted.print()?;
    if let Some(status) = status_in(&screen.app) {
        return Ok(Some(status));
    }
    output.print_stderr("the program is still running and has the terminal; Ctrl-C interrupts it");
    if let Ok((columns, rows)) = crossterm::terminal::size() {
        controls.send(ScreenRequest::Resize(TerminalSize { rows, columns }));
    }
    let keys = controls.clone();
    std::thread::spawn(move || {
        let mut buffer = [0; 1024];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
            keys.send(ScreenRequest::Type(buffer[..length].into()));
        }
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    crossterm::terminal::enable_raw_mode()?;
    let ended = runtime.block_on(relay(screen, unprinted, controls));
    let _ = crossterm::terminal::disable_raw_mode();
    ended
}

/// Forwards signals to the program and prints its output, until it exits or the terminal is lost.
async fn relay(
    screen: &mut EventLoop,
    unprinted: &PendingOutput,
    controls: &SupervisorChannel,
) -> Result<Option<ExitStatus>> {
    let mut signals = SignalListener::new()?;
    while status_in(&screen.app).is_none() {
        tokio::select! {
            signal = signals.next() => match signal {
                Signal::End(libc::SIGHUP) => break,
                Signal::End(number) => controls.send(ScreenRequest::Signal(RawSignal::plain(number))),
                Signal::Suspend => {}
            },
            message = screen.messages.recv() => {
                if let Some(message) = message {
                    screen.app.update(message?);
                }
            }
        }
        unprinted.print()?;
    }
    Ok(status_in(&screen.app))
}

//! `attach`: looks inside a running process, with a screen or without.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, anyhow};
use gpumem_analysis::debug::DebugRequest;
use gpumem_screen::app::{App, AppMode, Effect, ProgramTerminal};
use gpumem_screen::runtime::{EventLoop, exit_code};
use gpumem_tracer::{
    AttachOptions, Attachment, BlockedSignals, InheritedSignals, ScreenRequest, SourceRecording,
    TracedParts, ask_for_history, standby_command, traced_already,
};

use super::run::{self, NO_PIPE, PendingOutput, SupervisorChannel};
use super::supervise::{self, RunOutputs};
use crate::cli::args::AttachArgs;
use crate::cli::errors::bad_input;
use crate::cli::flags::ScreenFlags;
use crate::cli::output::Output;
use crate::cli::warnings::WarningPrinter;

/// Runs the command. `is_supervisor` is set in the process whose output a screen follows.
pub fn attach(
    arguments: &AttachArgs,
    is_supervisor: bool,
    output: &mut Output,
) -> Result<ExitCode> {
    let Some(pid) = arguments.pid else {
        if !arguments.allow {
            return Err(bad_input(
                "`attach` takes a running job's PID. Start a program with `run -- PROGRAM`, or \
                 with `attach --allow -- PROGRAM` to attach later",
            ));
        }
        let error = standby_command(&arguments.program)?.exec();
        return Ok(supervise::not_started(&arguments.program[0], &error, output));
    };
    let is_headless = arguments.plain || arguments.duration.is_some();
    let has_screen = !is_headless && arguments.live.screen.is_wanted() && io::stdin().is_terminal();
    match traced_already(pid).filter(|_| !is_supervisor) {
        Some((pid, folder)) => report_so_far(pid, &folder, arguments, output),
        None if has_screen && !is_supervisor => {
            let words: Vec<_> = std::env::args_os().skip(1).collect();
            show(&words, arguments.live.screen, output)
        }
        None => supervise(pid, arguments, is_supervisor, output),
    }
}

/// Prints the report of the supervisor that traces the process already.
fn report_so_far(
    pid: u32,
    folder: &Path,
    arguments: &AttachArgs,
    output: &mut Output,
) -> Result<ExitCode> {
    let mut recorder = arguments.live.recorder()?;
    let history = ask_for_history(folder)
        .inspect_err(|_| recorder.discard())
        .with_context(|| format!("{pid} is being traced, but its tracer gave no report"))?;
    output.print_stderr(&format!(
        "{pid} is being traced already; this is its report so far, and that tracing goes on"
    ));
    recorder.write(&Vec::from_iter(history.records()))?;
    output.report(&history)?;
    Ok(ExitCode::SUCCESS)
}

fn supervise(
    pid: u32,
    arguments: &AttachArgs,
    has_screen: bool,
    output: &mut Output,
) -> Result<ExitCode> {
    InheritedSignals::block(BlockedSignals::All)?;
    let mut recorder = arguments.live.recorder()?;
    let options = AttachOptions {
        pid,
        traces: !arguments.live.screen.once,
        duration: arguments.duration,
        parts: TracedParts {
            with_cupti: !arguments.no_cupti,
            with_uses: !arguments.no_use_tracking,
            with_python: true,
        },
        interval: arguments.live.interval,
        has_screen,
        sources: match arguments.record_source {
            true => SourceRecording::Text,
            false => SourceRecording::Checksums,
        },
    };
    let attachment = Attachment::start(&options).inspect_err(|_| recorder.discard())?;
    if options.traces && !has_screen && !output.is_json {
        let pids: Vec<_> = attachment.pids.iter().map(u32::to_string).collect();
        let until = if options.duration.is_some() { "" } else { "; Ctrl-C detaches and reports" };
        output.print_stderr(&format!("attached to {}{until}", pids.join(", ")));
    }
    let mut results = RunOutputs::new(recorder, output);
    results.warnings = Some(WarningPrinter::new(false));
    let has_ended = attachment.follow(&options, &mut results);
    let problem = results.problem;
    if has_ended && !has_screen && !output.is_json {
        output.print_stderr("the traced program has ended");
    }
    problem.map_or(Ok(ExitCode::SUCCESS), |problem| Err(anyhow!(problem)))
}

/// Shows the screen of a supervisor that is started with the command line `words`.
pub fn show(words: &[OsString], flags: ScreenFlags, output: &mut Output) -> Result<ExitCode> {
    let settings = flags.settings(None)?;
    let mut supervisor =
        run::supervisor_command(run::pane(), words)?.stderr(Stdio::piped()).spawn()?;
    let mut reading = BufReader::new(supervisor.stdout.take().context(NO_PIPE)?);
    let controls = SupervisorChannel::new(supervisor.stdin.take().context(NO_PIPE)?);
    let mut signal = None;
    if !reading.fill_buf()?.is_empty() {
        let mut screen = EventLoop::new(App::new(AppMode::Run), settings);
        screen.app.program = Some(ProgramTerminal::attached());
        screen.feed.spawn(move |feed| run::follow(reading, &PendingOutput::default(), feed));
        signal = screen.run(|effect| {
            if let Effect::Debug(request) = effect {
                controls.send(ScreenRequest::Debug(request));
            }
        })?;
        controls.send(ScreenRequest::Debug(DebugRequest::Release));
        controls.send(ScreenRequest::Detach);
        while screen.app.is_program_alive()
            && let Some(message) = screen.messages.blocking_recv()
        {
            screen.app.update(message?);
        }
        if signal != Some(libc::SIGHUP) {
            output.report(&screen.app.history)?;
        }
    }
    let mut said = String::new();
    supervisor.stderr.take().context(NO_PIPE)?.read_to_string(&mut said)?;
    let said = said.trim_end().trim_start_matches(concat!(env!("CARGO_PKG_NAME"), ": "));
    if supervisor.wait()?.success() { Ok(exit_code(signal)) } else { Err(anyhow!("{said}")) }
}

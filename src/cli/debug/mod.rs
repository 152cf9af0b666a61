//! `debug`: steps through a file or a live program, in the Step view or by the commands of `-x`.

mod batch;
mod print;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use gpumem_core::store::History;
use gpumem_formats::debug::{DebugCommand, parse_commands};
use gpumem_screen::app::{App, AppMessage, AppMode};
use gpumem_screen::runtime::{EventLoop, exit_code};

pub use self::batch::Batch;
use super::args::{DebugArgs, RunArgs};
use super::errors::bad_input;
use super::files::{self, InputFile};
use super::output::Output;
use super::platform;
use super::tracks::{chosen_track, list_of_tracks};
use super::usage::Invocation;

/// Who gives the debugger its commands.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum DebugClient {
    Screen,
    Batch(Vec<DebugCommand>),
}

fn load(arguments: &DebugArgs) -> Result<History> {
    let first = &arguments.files[0];
    let is_program = arguments.files.iter().any(|it| it.extension().is_some_and(|it| it == "py"));
    let advice = "to debug a program, put -- before it: gpumem-tui debug -- python train.py";
    let input = files::load_with_progress(&arguments.files, arguments.whole.budget());
    match input {
        Ok(InputFile::History(history))
            if history.tracks.iter().any(|it| it.info.covers.blocks) =>
        {
            Ok(history)
        }
        _ if is_program => Err(bad_input(advice)),
        Ok(InputFile::History(_)) => Err(bad_input(format!(
            "{} has no allocations to step through; `explain` reads it, and {advice}",
            files::name(first)
        ))),
        Ok(InputFile::Script(_)) => Err(bad_input(format!(
            "{} is a script, which `open` steps through",
            files::name(first)
        ))),
        Err(problem) => Err(bad_input(format!("{problem}; {advice}"))),
    }
}

fn show(arguments: &DebugArgs) -> Result<ExitCode> {
    let history = load(arguments)?;
    let mut screen =
        EventLoop::new(App::new(AppMode::Replay), arguments.live.screen.settings(None)?);
    screen.app.sources.folders = arguments.source.folders_for(&arguments.files);
    screen.app.start_debugging();
    screen.feed.send(AppMessage::Loaded(Box::new(history)));
    let signal = screen.run(drop);
    // Freeing millions of events one by one would only delay the prompt.
    std::mem::forget(screen);
    signal.map(exit_code)
}

pub fn run(
    arguments: &DebugArgs,
    usage: &Invocation,
    own_pane: Option<(u16, u16)>,
    output: &mut Output,
) -> Result<ExitCode> {
    let commands = parse_commands(&arguments.execute.join("\n")).map_err(bad_input)?;
    let is_batch = !arguments.execute.is_empty();
    let has_screen = arguments.live.screen.is_wanted()
        && (arguments.program.is_empty() || io::stdin().is_terminal());
    if !is_batch && !has_screen && own_pane.is_none() {
        usage.reject("--json --once", "without -x")?;
        return Err(bad_input(
            "`debug` needs a terminal, or commands to run, as in -x 'break oom; continue'",
        ));
    }
    if !arguments.program.is_empty() {
        let DebugArgs { trace, live, program, .. } = arguments;
        let run = RunArgs {
            trace: trace.clone(),
            plain: is_batch,
            program: program.clone(),
            live: live.clone(),
        };
        let client = if is_batch { DebugClient::Batch(commands) } else { DebugClient::Screen };
        return platform::trace(&run, Some(client), own_pane, output);
    }
    if !is_batch {
        return show(arguments);
    }
    let mut history = load(arguments)?;
    let track = chosen_track(&history, arguments.track, None)
        .map_err(|it| bad_input(format!("{}: {it}", files::name(&arguments.files[0]))))?;
    if history.tracks.len() > 1 {
        let all = list_of_tracks(&history);
        output.print_stderr(&format!("this is track {}; --track N chooses among {all}", track + 1));
    }
    Batch::new(commands).run_on_file(
        &mut history.tracks[track],
        arguments.whole.budget(),
        output,
    )?;
    Ok(ExitCode::SUCCESS)
}

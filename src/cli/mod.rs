//! One file for each subcommand; wiring only.

mod args;
mod bad_input;
mod calibrate;
mod compare;
mod doctor;
mod explain;
mod explore;
mod export;
mod files;
mod fit;
mod lesson;
mod manual;
mod markdown;
mod narration;
mod open;
mod output;
#[cfg(target_os = "linux")]
mod run;
mod script;
mod settings;
#[cfg(target_os = "linux")]
mod supervise;
mod target;
mod watch;
mod whatif;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use gpumem_driver::cuda::worker;

use self::args::{Cli, Command, Options, RunArgs, SUPERVISOR};
use self::bad_input::{BadInput, bad_input};
use self::output::Output;

/// Work was given up because this signal came.
#[derive(Debug, thiserror::Error)]
#[error("stopped by signal {0}")]
struct Signalled(i32);

fn word(words: &[OsString], index: usize) -> &str {
    words.get(index).and_then(|word| word.to_str()).unwrap_or_default()
}

/// A supervisor gets the rows and columns of its program's terminal, and then the screen's own
/// arguments. This leaves only those.
fn take_pane(words: &mut Vec<OsString>) -> Option<(u16, u16)> {
    if word(words, 1) != SUPERVISOR {
        return None;
    }
    let rows = word(words, 2).parse().ok()?;
    let columns = word(words, 3).parse().ok()?;
    words.drain(1..=3);
    Some((rows, columns))
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    if word(&words, 1) == worker::SUBCOMMAND {
        return match worker::serve(word(&words, 2).parse().unwrap_or(0)) {
            Ok(()) => ExitCode::SUCCESS,
            Err(_) => ExitCode::FAILURE,
        };
    }
    #[cfg(target_os = "linux")]
    if let Some(code) = gpumem_tracer::serve_as_companion(word(&words, 1), word(&words, 2)) {
        return code.into();
    }
    let pane = take_pane(&mut words);
    let cli = Cli::parse_from(words);
    let mut output = Output::new(&cli.options);
    let result = dispatch(cli, pane, &mut output).and_then(|code| {
        output.flush()?;
        Ok(code)
    });
    match result {
        Ok(code) => code,
        // The reader has all that it wants, as with `| head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = output.flush();
            output.remark(&format!("{error:#}"));
            match error.downcast_ref() {
                Some(&Signalled(number)) => gpumem_core::signal::exit_code(number).into(),
                None if error.is::<BadInput>() => BadInput::EXIT_CODE.into(),
                None => ExitCode::FAILURE,
            }
        }
    }
}

fn dispatch(
    Cli { command, options }: Cli,
    pane: Option<(u16, u16)>,
    output: &mut Output,
) -> Result<ExitCode> {
    match command {
        Some(Command::Script { file }) => return script::run(&file, &options, output),
        Some(Command::Explain { files }) => explain::run(&files, &options, output),
        Some(Command::Whatif { file, conf, limit, track }) => {
            whatif::run(&file, conf, limit, track, &options, output)
        }
        Some(Command::Fit(arguments)) => return fit::run(&arguments, &options, output),
        Some(Command::Compare(arguments)) => return compare::run(&arguments, &options, output),
        Some(Command::Export { file, to, output: path }) => {
            export::run(&file, to, path.as_deref(), &options, output)
        }
        Some(Command::Calibrate { output: path }) => {
            calibrate::run(path.as_deref(), &options, output)
        }
        None => return explore::run(&options, output),
        Some(Command::Open { files, follow }) => return open::run(files, follow, &options, output),
        Some(Command::Lesson(arguments)) => return lesson::run(&arguments, &options, output),
        Some(Command::Watch { pid }) => return watch::run(pid, &options, output),
        Some(Command::Run(arguments)) => return trace(&arguments, &options, pane, output),
        Some(Command::Doctor) => doctor::run(&options, output),
        Some(Command::Manual { topic, man, markdown }) => {
            manual::run(topic.as_deref(), man, markdown, output)
        }
        Some(Command::Completions { shell }) => manual::completions(shell, output),
    }?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(target_os = "linux")]
fn trace(
    arguments: &RunArgs,
    options: &Options,
    pane: Option<(u16, u16)>,
    output: &mut Output,
) -> Result<ExitCode> {
    if let Some((rows, columns)) = pane {
        supervise::run(arguments, options, Some(gpumem_tracer::Pane { rows, columns }), output)
    } else {
        run::run(arguments, options, output)
    }
}

#[cfg(not(target_os = "linux"))]
fn trace(_: &RunArgs, _: &Options, _: Option<(u16, u16)>, _: &mut Output) -> Result<ExitCode> {
    anyhow::bail!("`run` needs Linux; record there, or under WSL2, and open the recording here")
}

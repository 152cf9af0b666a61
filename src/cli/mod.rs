//! The command line: parses arguments and dispatches to one module per subcommand.

mod args;
mod calibrate;
mod compare;
mod debug;
mod doctor;
mod dry_run;
mod errors;
mod explain;
mod explore;
mod export;
mod files;
mod fit;
mod flags;
mod lesson;
mod manual;
mod markdown;
mod narration;
mod open;
mod output;
mod platform;
mod sandbox;
mod script;
mod tracks;
mod usage;
mod warnings;
mod watch;
mod whatif;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use gpumem_analysis::fit::FitError;
use gpumem_driver::cuda::worker;

use self::args::{Cli, CliCommand, SUPERVISOR};
use self::errors::{BadInput, Signalled};
use self::output::Output;
use self::usage::Invocation;

fn word(words: &[OsString], index: usize) -> &str {
    words.get(index).and_then(|word| word.to_str()).unwrap_or_default()
}

/// If this process is a supervisor, removes its leading arguments and returns the rows and columns
/// of the program's terminal. What remains is the user's original command line.
fn take_supervisor_args(words: &mut Vec<OsString>) -> Option<(u16, u16)> {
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

fn parse(mut words: Vec<OsString>) -> Result<(Cli, Invocation), clap::Error> {
    let program = Cli::command();
    usage::put_command_first(&program, &mut words);
    let matches = program.clone().try_get_matches_from(&words);
    let matches = matches.map_err(|error| usage::reword(error, &program, word(&words, 1)))?;
    Ok((Cli::from_arg_matches(&matches)?, Invocation::new(&program, &matches)))
}

pub fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    if word(&words, 1) == worker::SUBCOMMAND {
        let served = worker::serve(word(&words, 2).parse().unwrap_or(0));
        return served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if let Some(code) = platform::run_helper_process(word(&words, 1), word(&words, 2)) {
        return code.into();
    }
    let terminal_size = take_supervisor_args(&mut words);
    let (cli, usage) = parse(words).unwrap_or_else(|error| error.exit());
    let mut output = Output::new(usage.print);
    let result = dispatch(&cli, &usage, terminal_size, &mut output);
    match result.and_then(|code| Ok(output.flush().map(|()| code)?)) {
        Ok(code) => code,
        // The reader has all that it wants, as with `| head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = output.flush();
            output.print_stderr(&format!("{error:#}"));
            match error.downcast_ref() {
                Some(&Signalled(number)) => gpumem_core::signal::exit_code(number).into(),
                None if error.is::<BadInput>() || error.is::<FitError>() => {
                    BadInput::EXIT_CODE.into()
                }
                None => ExitCode::FAILURE,
            }
        }
    }
}

fn dispatch(
    cli: &Cli,
    usage: &Invocation,
    terminal_size: Option<(u16, u16)>,
    output: &mut Output,
) -> Result<ExitCode> {
    usage.check()?;
    let Some(command) = &cli.command else { return explore::run(&cli.explorer, usage, output) };
    match command {
        CliCommand::Script(arguments) => return script::run(arguments, usage, output),
        CliCommand::Open(arguments) => return open::run(arguments, usage, output),
        CliCommand::Lesson(arguments) => return lesson::run(arguments, usage, output),
        CliCommand::Watch(arguments) => return watch::run(arguments, output),
        CliCommand::Run(arguments) => {
            return platform::trace(arguments, None, terminal_size, output);
        }
        CliCommand::Attach(arguments) => {
            return platform::attach(arguments, terminal_size.is_some(), output);
        }
        CliCommand::Debug(arguments) => return debug::run(arguments, usage, terminal_size, output),
        CliCommand::Fit(arguments) => return fit::run(arguments, usage, output),
        CliCommand::Compare(arguments) => return compare::run(arguments, usage, output),
        CliCommand::Explain(arguments) => explain::run(arguments, usage, output),
        CliCommand::Whatif(arguments) => whatif::run(arguments, usage, output),
        CliCommand::Export(arguments) => export::run(arguments, usage, output),
        CliCommand::Doctor { gpu, print } => doctor::run(gpu, print.style, output),
        CliCommand::Calibrate { gpu, file } => calibrate::run(gpu, file, output),
        CliCommand::Manual { topic, man, markdown, .. } => {
            manual::run(topic.as_deref(), *man, *markdown, output)
        }
        CliCommand::Completions { shell } => manual::completions(*shell, output),
    }?;
    Ok(ExitCode::SUCCESS)
}

//! `fit`: the largest size, from files or from runs that it makes itself.

#[cfg(target_os = "linux")]
mod campaign;
mod print;
#[cfg(target_os = "linux")]
mod trials;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap_lex::OsStrExt;
use gpumem_analysis::fit::Forecast;
use gpumem_analysis::whatif::Question;
use gpumem_core::model::Fit;
use gpumem_screen::app::{App, Message, Mode};
use gpumem_screen::runtime::{Screen, exit_code};

use super::args::{self, FitArgs, Options};
use super::output::Output;
use super::{bad_input, settings, whatif};

/// What is known when all the runs are in.
struct Outcome {
    forecast: Forecast,
    fit: Fit,
    /// What kept `--verify` from its end. The answer is printed all the same.
    problem: Option<anyhow::Error>,
}

fn sized_file(argument: &OsStr) -> Result<(u64, PathBuf)> {
    let word = argument.display();
    let Some((size, file)) = argument.split_once("=").filter(|(_, file)| !file.is_empty()) else {
        return Err(bad_input(format!(
            "`{word}`: put each file after the size that it ran at, as in 8=run.pickle, or a \
             program after `--`"
        )));
    };
    let size = args::size(&size.to_string_lossy())
        .map_err(|problem| bad_input(format!("`{word}`: {problem}")))?;
    // A shell leaves `~` alone after a number and a sign.
    let expanded = file.to_str().map(|file| PathBuf::from(&*shellexpand::tilde(file)));
    Ok((size, expanded.unwrap_or_else(|| file.into())))
}

fn from_files(arguments: &FitArgs, question: &Question, options: &Options) -> Result<Outcome> {
    let named: Vec<_> =
        arguments.runs.iter().map(|word| sized_file(word)).collect::<Result<_>>()?;
    let mut histories = Vec::new();
    for (size, path) in named {
        histories.push((size, settings::history(&[path], options)?));
    }
    let forecast = Forecast::new(histories, question).map_err(bad_input)?;
    Ok(Outcome { fit: forecast.answer(&arguments.at), forecast, problem: None })
}

#[cfg(target_os = "linux")]
fn from_program(arguments: &FitArgs, question: &Question, options: &Options) -> Result<Outcome> {
    let mut trials = trials::Trials::new(arguments, options)?;
    let forecast = campaign::survey(&mut trials, &arguments.tries, question)?;
    let mut fit = forecast.answer(&arguments.at);
    let verify = || campaign::verify(&mut trials, &forecast, question, &mut fit);
    let problem = arguments.verify.then(verify).and_then(Result::err);
    fit.heed_real_runs();
    Ok(Outcome { forecast, fit, problem })
}

#[cfg(not(target_os = "linux"))]
fn from_program(_: &FitArgs, _: &Question, _: &Options) -> Result<Outcome> {
    anyhow::bail!("making runs needs Linux; record them there, and give them here as SIZE=FILE")
}

/// Returns the signal that ended the screen, if one did.
fn show(forecast: Forecast, fit: &Fit, options: &Options) -> Result<Option<i32>> {
    let mut screen = Screen::new(App::new(Mode::Replay), settings::screen(options)?);
    screen.feed.send(Message::Fitted(Arc::new(forecast), Box::new(fit.clone())));
    screen.run(drop)
}

pub fn run(arguments: &FitArgs, options: &Options, output: &mut Output) -> Result<ExitCode> {
    let question = whatif::question(arguments.conf.as_deref(), arguments.limit, options)?;
    whatif::remark_on_limit(&question, output);
    if arguments.open && !settings::wants_screen(options) {
        return Err(bad_input("--open needs a terminal"));
    }
    let Outcome { forecast, mut fit, problem } = match arguments.program.is_empty() {
        true => from_files(arguments, &question, options)?,
        false => from_program(arguments, &question, options)?,
    };
    if options.json {
        output.json(&fit)?;
    } else {
        fit.curve = forecast.curve(&fit);
        if arguments.open
            && problem.is_none()
            && let signal @ Some(_) = show(forecast, &fit, options)?
        {
            return Ok(exit_code(signal));
        }
        print::answer(&fit, arguments, options, output)?;
    }
    if let Some(problem) = problem {
        return Err(problem);
    }
    let is_borne_out = !arguments.verify || fit.verified.iter().any(|run| run.fits);
    Ok(if is_borne_out { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

//! `fit`: finds the largest batch size or length that fits, from files or by running the program.

mod print;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap_lex::OsStrExt;
use gpumem_analysis::fit::{self, SizePredictor};
use gpumem_analysis::whatif::WhatIfQuestion;
use gpumem_core::model::FitReport;
use gpumem_core::store::recording::EventBudget;
use gpumem_screen::app::AppMessage;
use gpumem_screen::runtime::exit_code;

use super::args::{self, FitArgs};
use super::errors::bad_input;
use super::output::Output;
use super::usage::{Invocation, SCRIPT_FLAGS};
use super::{files, platform, whatif};

/// The result of `fit` once all its runs are complete.
struct FitResult {
    predictor: SizePredictor,
    fit: FitReport,
    /// The error that interrupted `--verify`. The answer is still printed.
    problem: Option<anyhow::Error>,
}

fn parse_size_and_file(argument: &OsStr) -> Result<(u64, PathBuf)> {
    let word = argument.display();
    let Some((size, file)) = argument.split_once("=").filter(|(_, file)| !file.is_empty()) else {
        return Err(bad_input(format!(
            "`{word}`: put each file after the size that it ran at, as in 8=run.pickle, or a \
             program after `--`"
        )));
    };
    let size = args::size(&size.to_string_lossy())
        .map_err(|problem| bad_input(format!("`{word}`: {problem}")))?;
    // A shell does not expand `~` after `8=`.
    let expanded = file.to_str().map(|file| PathBuf::from(&*shellexpand::tilde(file)));
    Ok((size, expanded.unwrap_or_else(|| file.into())))
}

fn from_files(
    arguments: &FitArgs,
    question: &WhatIfQuestion,
    usage: &Invocation,
) -> Result<FitResult> {
    let (sizes, paths): (Vec<_>, Vec<_>) =
        arguments.runs.iter().map(|word| parse_size_and_file(word)).collect::<Result<_>>()?;
    let load = |path| files::load_with_progress(&[path], EventBudget::WHOLE);
    let inputs: Vec<_> = paths.into_iter().map(load).collect::<Result<_>>()?;
    usage.check_inputs(&inputs, SCRIPT_FLAGS)?;
    let mut histories = Vec::new();
    for (size, input) in sizes.into_iter().zip(inputs) {
        histories.push((size, arguments.sandbox.history(input)?));
    }
    let predictor = SizePredictor::new(histories, question)?;
    Ok(FitResult { fit: predictor.answer(&arguments.at), predictor, problem: None })
}

fn from_program(arguments: &FitArgs, question: &WhatIfQuestion) -> Result<FitResult> {
    let mut runner = platform::fit_runner(arguments)?;
    let predictor = fit::run_and_predict(&mut *runner, &arguments.tries, question)?;
    let mut fit = predictor.answer(&arguments.at);
    let verify = || fit::verify(&mut *runner, &predictor, question, &mut fit);
    let problem = arguments.verify.then(verify).and_then(Result::err);
    fit.apply_verification();
    Ok(FitResult { predictor, fit, problem })
}

pub fn run(arguments: &FitArgs, usage: &Invocation, output: &mut Output) -> Result<ExitCode> {
    // Dry runs are made on that GPU, and show how much of it the allocator can have.
    let sim = arguments.sandbox.sim.as_deref().filter(|_| !arguments.dry.dry_run);
    let question = whatif::question(arguments.conf.as_deref(), arguments.limit, sim, output)?;
    if arguments.open && !arguments.screen.is_wanted() {
        return Err(bad_input("--open needs a terminal"));
    }
    let FitResult { predictor, mut fit, problem } = match arguments.program.is_empty() {
        true => from_files(arguments, &question, usage)?,
        false => from_program(arguments, &question)?,
    };
    if output.is_json {
        output.json(&fit)?;
    } else {
        fit.curve = predictor.curve(&fit);
        if arguments.open && problem.is_none() {
            let message = AppMessage::Fitted(Arc::new(predictor), Box::new(fit.clone()));
            if let signal @ Some(_) = arguments.screen.show(message, sim)? {
                return Ok(exit_code(signal));
            }
        }
        print::answer(&fit, arguments, output)?;
    }
    if let Some(problem) = problem {
        return Err(problem);
    }
    let is_borne_out = !arguments.verify || fit.verified.iter().any(|run| run.fits);
    Ok(if is_borne_out { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

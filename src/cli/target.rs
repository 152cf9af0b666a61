//! A real GPU or the simulator.

use anyhow::{Result, anyhow};
use gpumem_driver::cuda::{Interrupt, choose};
use gpumem_driver::sim::Profile;
use gpumem_formats::script::{Line, parse_line};
use gpumem_sandbox::lab::{Session, Target};

use super::args::Options;
use super::bad_input::bad_input;

pub const DEFAULT_PROFILE: &str = "h100";

pub fn profile(name: &str) -> Result<Profile> {
    Profile::load(name).map_err(bad_input)
}

pub fn simulator(name: &str) -> Result<Target> {
    Ok(Target::Simulator(Box::new(profile(name)?)))
}

/// The target, and why it is the simulator if that was not asked for.
pub fn resolve(options: &Options) -> Result<(Target, Option<String>)> {
    match (&options.gpu, &options.sim) {
        (Some(_), Some(_)) => Err(bad_input("--gpu and --sim cannot be used together")),
        (Some(gpu), None) => {
            let card = choose(gpu).map_err(|problem| anyhow!("--gpu {gpu}: {problem}"))?;
            Ok((Target::Gpu(card), None))
        }
        (None, Some(name)) => Ok((simulator(name)?, None)),
        (None, None) => match choose("0") {
            Ok(card) => Ok((Target::Gpu(card), None)),
            Err(problem) => {
                let reason = format!("No GPU, so this is the simulator: {problem}.");
                Ok((simulator(DEFAULT_PROFILE)?, Some(reason)))
            }
        },
    }
}

pub fn start(target: Target, options: &Options, interrupt: Interrupt) -> Result<Session> {
    Ok(Session::start(target, options.seed, !options.no_aslr, interrupt)?)
}

/// The line that brings a script to the simulator which these options ask for.
pub fn restart_line(options: &Options) -> Option<Line> {
    let aslr = if options.no_aslr { " aslr=off" } else { "" };
    parse_line(&format!("restart sim={} seed={}{aslr}", options.sim.as_ref()?, options.seed), 0)
        .ok()
}

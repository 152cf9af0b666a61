//! Turns the flags into the plain settings that the other crates take.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use clap::ColorChoice;
use gpumem_core::store::History;
use gpumem_core::store::recording::Budget;
use gpumem_formats::Recorder;
use gpumem_screen::runtime::{Settings, lab};
use gpumem_screen::ui::{Depth, Theme};

use super::args::{Background, Options};
use super::files::{self, Input};
use super::output::{wants_ascii, wants_colour};
use super::target;

/// Whether a screen can be shown and was not declined.
pub fn wants_screen(options: &Options) -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    io::stdout().is_terminal() && !is_dumb && !options.json && !options.once
}

pub fn theme(options: &Options) -> Theme {
    let support = supports_color::on(supports_color::Stream::Stdout);
    let depth = match support.map(|level| (level.has_16m, level.has_256)) {
        _ if !wants_colour(options, true) => Depth::None,
        Some((true, _)) => Depth::True,
        Some((_, true)) => Depth::Palette,
        None if options.color != ColorChoice::Always => Depth::None,
        _ => Depth::Sixteen,
    };
    // COLORFGBG ends with the background's number; 7 and 15 are white.
    let says_light = std::env::var("COLORFGBG")
        .is_ok_and(|colours| matches!(colours.rsplit(';').next(), Some("7" | "15")));
    let light =
        options.theme == Background::Light || (options.theme == Background::Auto && says_light);
    Theme { depth, light, ascii: wants_ascii(options) }
}

/// The settings of a screen that records nothing.
pub fn screen(options: &Options) -> Result<Settings> {
    let question = super::whatif::question(None, None, options)?;
    let recorder = Recorder::default();
    Ok(Settings { theme: theme(options), force: options.force, question, recorder })
}

/// The settings of a screen that obeys `--record`.
pub fn recording_screen(options: &Options) -> Result<Settings> {
    let settings = screen(options)?;
    Ok(Settings { recorder: recorder(options)?, ..settings })
}

pub fn recorder(options: &Options) -> Result<Recorder> {
    files::recorder(options.record.as_deref(), options.record_limit, options.force)
}

/// This asks the driver for the GPU, so it must not be called on the screen's thread.
pub fn lab(options: &Options) -> Result<lab::Settings> {
    let (target, notice) = target::resolve(options)?;
    Ok(lab::Settings {
        target,
        notice,
        is_gpu_named: options.gpu.is_some(),
        seed: options.seed,
        aslr: !options.no_aslr,
        interval: options.interval,
        always_yes: options.yes,
    })
}

/// How much of a long recording the screen and a report hold.
pub fn usual_budget(options: &Options) -> Budget {
    if options.whole { Budget::WHOLE } else { Budget::USUAL }
}

/// With every event, for work that needs them all.
pub fn history(paths: &[PathBuf], options: &Options) -> Result<History> {
    history_within(Budget::WHOLE, paths, options)
}

/// A long recording is read in place, and mostly in outline.
pub fn history_in_brief(paths: &[PathBuf], options: &Options) -> Result<History> {
    history_within(usual_budget(options), paths, options)
}

/// A script is played on the simulator to get one, unless --gpu is given.
fn history_within(budget: Budget, paths: &[PathBuf], options: &Options) -> Result<History> {
    let lines = match files::load_with_progress(paths, budget)? {
        Input::History(history) => return Ok(history),
        Input::Script(lines) => lines,
    };
    let on = if options.gpu.is_some() {
        target::resolve(options)?.0
    } else {
        target::simulator(options.sim.as_deref().unwrap_or(target::DEFAULT_PROFILE))?
    };
    let mut session = target::start(on, options, Default::default())?;
    for line in &lines {
        session.run(line, options.yes)?;
    }
    Ok(session.history().clone())
}

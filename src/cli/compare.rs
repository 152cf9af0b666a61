//! `compare`: two runs on the screen, or as text, Markdown or JSON.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use gpumem_analysis::diagnose::{has_run_out, subject};
use gpumem_analysis::query::compare::{Contender, Gate, compare};
use gpumem_formats::document;
use gpumem_formats::export::comparison_page;
use gpumem_screen::app::{App, Message, Mode};
use gpumem_screen::runtime::{Screen, exit_code};

use super::args::{CompareArgs, Options};
use super::output::Output;
use super::{bad_input, files, settings};

fn contender(path: &Path, options: &Options) -> Result<Contender> {
    let history = settings::history_in_brief(&[path.into()], options)?;
    Ok(Contender {
        name: files::name(path),
        track: subject(&history).unwrap_or(0),
        ran_out: history.tracks.iter().any(has_run_out),
        history,
    })
}

pub fn run(arguments: &CompareArgs, options: &Options, output: &mut Output) -> Result<ExitCode> {
    let old = contender(&arguments.old, options)?;
    let new = contender(&arguments.new, options)?;
    let (mut comparison, both) = compare(old, new).map_err(bad_input)?;
    comparison.gate = arguments.fail_above.map(|allowance| Gate::of(&comparison, allowance));
    let passes = comparison.gate.as_ref().is_none_or(|gate| gate.passes);
    if options.json {
        output.json(&comparison)?;
    } else if arguments.markdown {
        output.trusted(comparison_page(&comparison).as_bytes())?;
    // A gate never waits for a key, since CI often has a terminal.
    } else if comparison.gate.is_some() || !settings::wants_screen(options) {
        output.document(&document::of_comparison(&comparison))?;
    } else {
        let mut screen = Screen::new(App::new(Mode::Replay), settings::screen(options)?);
        screen.feed.send(Message::Compared(Box::new(both), Box::new(comparison)));
        return screen.run(drop).map(exit_code);
    }
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

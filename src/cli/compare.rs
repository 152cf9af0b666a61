//! `compare`: two runs on the screen, or as text, Markdown or JSON.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use gpumem_analysis::diagnose::{has_run_out, subject};
use gpumem_analysis::query::compare::{Comparison, Contender, Gate, compare};
use gpumem_formats::export::write_comparison;
use gpumem_screen::app::{App, Message, Mode};
use gpumem_screen::runtime::{Screen, exit_code};

use super::args::{CompareArgs, Options};
use super::output::{Output, Tone};
use super::{bad_input, files, settings};

/// Under each grouping. The JSON and the screen have all.
const MOST_CHANGES: usize = 8;

fn contender(path: &Path, options: &Options) -> Result<Contender> {
    let history = settings::history_in_brief(&[path.into()], options)?;
    Ok(Contender {
        name: files::name(path),
        track: subject(&history).unwrap_or(0),
        ran_out: history.tracks.iter().any(has_run_out),
        history,
    })
}

fn print(comparison: &Comparison, output: &mut Output) -> io::Result<()> {
    let Comparison { old, new, gate, notes, .. } = comparison;
    output.paragraph(Tone::Strong, "", &comparison.headline())?;
    if let Some(gate) = gate {
        output.paragraph(if gate.passes { Tone::Good } else { Tone::Bad }, "", &gate.summary)?;
    }
    for note in notes {
        output.paragraph(Tone::Warning, "", note)?;
    }
    for (word, side) in [("old", old), ("new", new)] {
        let peak =
            side.stage.map(|stage| format!(", with its peak in {stage}")).unwrap_or_default();
        output.toned(Tone::Faint, &format!("{word}: {}{peak}", side.name))?;
    }
    let columns =
        |[name, old, new, change]: [&str; 4]| format!("{old:>12} {new:>12} {change:>12}  {name}");
    for (title, lines) in comparison.tables(MOST_CHANGES) {
        output.line("")?;
        output.toned(Tone::Strong, &columns([&title, "old", "new", "change"]))?;
        for line in &lines {
            output.line(&columns(line.each_ref().map(String::as_str)))?;
        }
    }
    Ok(())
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
        let mut page = Vec::new();
        write_comparison(&comparison, MOST_CHANGES, &mut page)?;
        output.trusted(&page)?;
    // A gate never waits for a key, since CI often has a terminal.
    } else if comparison.gate.is_some() || !settings::wants_screen(options) {
        print(&comparison, output)?;
    } else {
        let mut screen = Screen::new(App::new(Mode::Replay), settings::screen(options)?);
        screen.feed.send(Message::Compared(Box::new(both), Box::new(comparison)));
        return screen.run(drop).map(exit_code);
    }
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

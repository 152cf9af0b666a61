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

use super::args::CompareArgs;
use super::errors::bad_input;
use super::files::{self, Input};
use super::output::Output;
use super::sandbox::SandboxFlags;
use super::usage::{SCRIPT_FLAGS, Usage};

fn contender(path: &Path, input: Input, sandbox: &SandboxFlags) -> Result<Contender> {
    let history = sandbox.history(input)?;
    Ok(Contender {
        name: files::name(path),
        track: subject(&history).unwrap_or(0),
        ran_out: history.tracks.iter().any(has_run_out),
        history,
    })
}

pub fn run(arguments: &CompareArgs, usage: &Usage, output: &mut Output) -> Result<ExitCode> {
    let CompareArgs { old, new, sandbox, screen, .. } = arguments;
    // `--fail-above` never opens the screen, since CI often has a terminal and would wait for a
    // key.
    let shows_screen = screen.is_wanted() && !arguments.markdown && arguments.fail_above.is_none();
    let load = |path: &Path| files::load_with_progress(&[path.into()], arguments.whole.budget());
    let inputs = [load(old)?, load(new)?];
    usage.check_inputs(&inputs, SCRIPT_FLAGS)?;
    if !shows_screen {
        usage.check_inputs(&inputs, "--sim")?;
    }
    let [old_input, new_input] = inputs;
    let (old, new) = (contender(old, old_input, sandbox)?, contender(new, new_input, sandbox)?);
    let (mut comparison, both) = compare(old, new).map_err(bad_input)?;
    comparison.gate = arguments.fail_above.map(|allowance| Gate::of(&comparison, allowance));
    let passes = comparison.gate.as_ref().is_none_or(|gate| gate.passes);
    if output.is_json {
        output.json(&comparison)?;
    } else if arguments.markdown {
        output.trusted(comparison_page(&comparison).as_bytes())?;
    } else if !shows_screen {
        output.document(&document::of_comparison(&comparison))?;
    } else {
        let mut screen =
            Screen::new(App::new(Mode::Replay), screen.settings(sandbox.sim.as_deref())?);
        screen.feed.send(Message::Compared(Box::new(both), Box::new(comparison)));
        return screen.run(drop).map(exit_code);
    }
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

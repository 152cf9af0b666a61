//! `compare`: two runs on the screen, or as text, Markdown or JSON.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use gpumem_analysis::diagnose::{has_run_out, main_track};
use gpumem_analysis::query::compare::{ComparedRun, GateResult, compare};
use gpumem_formats::document;
use gpumem_formats::export::comparison_page;
use gpumem_screen::app::AppMessage;
use gpumem_screen::runtime::exit_code;

use super::args::CompareArgs;
use super::errors::bad_input;
use super::files::{self, InputFile};
use super::output::Output;
use super::sandbox::SandboxFlags;
use super::usage::{Invocation, SCRIPT_FLAGS};

fn load_side(path: &Path, input: InputFile, sandbox: &SandboxFlags) -> Result<ComparedRun> {
    let history = sandbox.history(input)?;
    Ok(ComparedRun {
        name: files::name(path),
        track: main_track(&history).unwrap_or(0),
        ran_out: history.tracks.iter().any(has_run_out),
        history,
    })
}

pub fn run(arguments: &CompareArgs, usage: &Invocation, output: &mut Output) -> Result<ExitCode> {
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
    let (old, new) = (load_side(old, old_input, sandbox)?, load_side(new, new_input, sandbox)?);
    let (mut comparison, both) = compare(old, new).map_err(bad_input)?;
    comparison.gate = arguments.fail_above.map(|allowance| GateResult::of(&comparison, allowance));
    let passes = comparison.gate.as_ref().is_none_or(|gate| gate.passes);
    if output.is_json {
        output.json(&comparison)?;
    } else if arguments.markdown {
        output.write_raw(comparison_page(&comparison).as_bytes())?;
    } else if !shows_screen {
        output.document(&document::of_comparison(&comparison))?;
    } else {
        let message = AppMessage::Compared(Box::new(both), Box::new(comparison));
        return screen.show(message, sandbox.sim.as_deref()).map(exit_code);
    }
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

//! `explain`: what ran out, in words and as a bar.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use gpumem_analysis::{diagnose, whatif};
use gpumem_core::store::History;
use gpumem_formats::document;

use super::args::Options;
use super::output::Output;
use super::{settings, target};

pub fn run(paths: &[PathBuf], options: &Options, output: &mut Output) -> Result<()> {
    let standard_input = [PathBuf::from("-")];
    if paths.is_empty() && io::stdin().is_terminal() {
        output.remark("paste the error, then press Ctrl-D");
    }
    print(
        settings::history_in_brief(
            if paths.is_empty() { &standard_input } else { paths },
            options,
        )?,
        options,
        output,
    )
}

pub fn print(mut history: History, options: &Options, output: &mut Output) -> Result<()> {
    supply_card(&mut history, options)?;
    Ok(print_report(&history, options.json, output)?)
}

/// `--sim` names the card where a file does not.
pub fn supply_card(history: &mut History, options: &Options) -> Result<()> {
    if let Some(profile) = options.sim.as_deref().map(target::profile).transpose()? {
        for track in history.tracks.iter_mut().filter(|track| track.info.device_total.is_none()) {
            track.info.device_total = Some(profile.constants.total);
            track.info.notes.push(format!(
                "The card is taken to be {}, with {}, from --sim.",
                profile.name, profile.constants.total
            ));
        }
    }
    Ok(())
}

pub fn print_report(history: &History, as_json: bool, output: &mut Output) -> io::Result<()> {
    let report = diagnose::report(history);
    if as_json {
        return output.json(&report);
    }
    output.document(&document::of_report(&report, whatif::saving(history).as_deref()))
}

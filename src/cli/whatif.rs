//! `whatif`: a ranked table of replays.

use std::io;
use std::path::Path;

use anyhow::Result;

use super::args::Options;
use super::output::{Output, Tone};
use super::{bad_input, files, target};
use crate::diagnose::subject;
use crate::diagnose::whatif::{self, Asked, Card, Question};
use crate::model::Bytes;
use crate::model::{Answer, Variant};

/// The card that `--sim` names.
fn other_card(options: &Options) -> Result<Option<Card>> {
    let Some(name) = &options.sim else { return Ok(None) };
    let constants = target::profile(name)?.constants;
    let room = constants.total.beyond(constants.init_device + constants.context_device);
    Ok(Some(Card { total: constants.total, room }))
}

pub fn question(conf: Option<&str>, limit: Option<Bytes>, options: &Options) -> Result<Question> {
    let asked = conf.map(str::parse::<Asked>).transpose();
    let asked = asked.map_err(|problem| bad_input(format!("--conf: {problem}")))?;
    Ok(Question { asked, limit, card: other_card(options)? })
}

pub fn run(
    file: &Path,
    conf: Option<String>,
    limit: Option<Bytes>,
    options: &Options,
    output: &mut Output,
) -> Result<()> {
    // A mistake in the settings is reported before a large file is read.
    let question = question(conf.as_deref(), limit, options)?;
    let history = files::history(&[file.into()], options)?;
    let answer = whatif::answer(&history, subject(&history).unwrap_or(0), &question)
        .map_err(|problem| bad_input(format!("{}: {problem}", files::name(file))))?;
    if options.json {
        print_json(&answer, output)?;
    } else {
        print_table(&answer, output)?;
    }
    Ok(())
}

fn print_json(answer: &Answer, output: &mut Output) -> Result<()> {
    for variant in &answer.variants {
        let mut row = serde_json::to_value(variant)?;
        row["source"] = "simulated".into();
        row["fidelity"] = answer.fidelity.clone().into();
        row["caveats"] = answer.caveats.clone().into();
        output.json(&row)?;
    }
    Ok(())
}

fn print_table(answer: &Answer, output: &mut Output) -> io::Result<()> {
    output.paragraph(Tone::Plain, "", &answer.fidelity)?;
    output.line("")?;
    output.toned(Tone::Strong, &Variant::heading())?;
    for variant in &answer.variants {
        let tone = if variant.fits { Tone::Plain } else { Tone::Bad };
        output.toned(tone, &variant.row())?;
    }
    output.line("")?;
    for sentence in &answer.conclusion {
        output.paragraph(Tone::Plain, "", sentence)?;
    }
    if let Some(line) = &answer.line_to_paste {
        output.toned(Tone::Good, &format!("    {line}"))?;
    }
    for caveat in &answer.caveats {
        output.paragraph(Tone::Faint, "Note: ", caveat)?;
    }
    Ok(())
}

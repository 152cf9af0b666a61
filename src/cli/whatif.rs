//! `whatif`: replays a history under other settings, and prints the results as a ranked table.

use std::fmt::Display;
use std::io;

use anyhow::Result;
use gpumem_analysis::diagnose;
use gpumem_analysis::whatif::{AskedLimit, AskedSettings, WhatIfQuestion};
use gpumem_core::model::{
    Bytes, MIB, ProgramFixes, ReplayedFix, TrackInfo, WhatIfReport, WhatIfVariant,
};
use itertools::Itertools;

use super::args::WhatIfArgs;
use super::errors::bad_input;
use super::output::{Output, Tone};
use super::tracks::{chosen_track, list_of_tracks};
use super::usage::Invocation;
use super::{files, sandbox};

/// Builds the replay's parameters from `--conf`, `--limit` and `--sim`.
pub fn question(
    conf: Option<&str>,
    cap: Option<AskedLimit>,
    sim: Option<&str>,
    output: &Output,
) -> Result<WhatIfQuestion> {
    let asked = conf.map(str::parse::<AskedSettings>).transpose();
    let asked = asked.map_err(|problem| bad_input(format!("--conf: {problem}")))?;
    let mut question =
        WhatIfQuestion { asked, gpu: sandbox::replay_gpu(sim)?, ..WhatIfQuestion::default() };
    match cap {
        Some(AskedLimit::Size(size)) => question.limit = Some(size),
        Some(AskedLimit::Share(share)) => question.share = Some(share),
        None => {}
    }
    // `--limit 24` is in bytes, which is seldom what was meant.
    if let Some(Bytes(bytes)) = question.limit.filter(|&limit| limit < MIB && !limit.is_zero()) {
        output.print_stderr(&format!(
            "--limit is {bytes} bytes; a larger one needs a unit, as in 24GiB"
        ));
    }
    Ok(question)
}

pub fn run(arguments: &WhatIfArgs, usage: &Invocation, output: &mut Output) -> Result<()> {
    let WhatIfArgs { file, conf, limit, fix, track, sandbox, .. } = arguments;
    // A mistake in the settings is reported before a large file is read.
    let question = question(conf.as_deref(), *limit, sandbox.sim.as_deref(), output)?;
    let question = WhatIfQuestion { fixes: (!fix.is_empty()).then(|| fix.clone()), ..question };
    let input = files::load_with_progress(std::slice::from_ref(file), arguments.whole.budget())?;
    let mut history = sandbox.history(usage.checked(input, "--seed --no-aslr --yes")?)?;
    let in_file = |problem: &dyn Display| bad_input(format!("{}: {problem}", files::name(file)));
    let track_number = chosen_track(&history, *track, sandbox.gpu.as_deref())
        .map_err(|problem| in_file(&problem))?;
    if let Some(track) = history.tracks.get_mut(track_number) {
        files::read_whole(track)?;
    }
    let answer = diagnose::what_if(&history, track_number, &question)
        .map_err(|problem| in_file(&problem))?;
    if output.is_json {
        return print_json(&answer, track_number, &history.tracks[track_number].info, output);
    }
    print_table(&answer, output)?;
    if history.tracks.len() > 1 {
        let choice = format!("--track N or --gpu N chooses among {}.", list_of_tracks(&history));
        output.paragraph(Tone::Faint, "Note: ", &choice)?;
    }
    Ok(())
}

fn print_json(
    answer: &WhatIfReport,
    track: usize,
    info: &TrackInfo,
    output: &mut Output,
) -> Result<()> {
    for variant in &answer.variants {
        let mut row = serde_json::to_value(variant)?;
        row["source"] = "simulated".into();
        row["track"] = (track + 1).into();
        row["device"] = info.device.into();
        row["fidelity"] = answer.fidelity.clone().into();
        let program = answer.program.as_ref();
        row["fixes"] = serde_json::to_value(program.map_or(&[][..], |it| &it.each))?;
        row["combined"] = serde_json::to_value(program.and_then(|it| it.combined.as_ref()))?;
        row["caveats"] = answer.caveats.clone().into();
        output.json(&row)?;
    }
    Ok(())
}

fn print_fixes(program: &ProgramFixes, output: &mut Output) -> io::Result<()> {
    output.styled_line(Tone::Strong, &ReplayedFix::heading())?;
    let combined = program.combined.iter().filter(|it| !program.each.contains(it));
    for fix in [&program.recorded].into_iter().chain(&program.each).chain(combined) {
        let tone = if fix.fits == Some(false) { Tone::Bad } else { Tone::Plain };
        output.styled_line(tone, &fix.row())?;
    }
    output.line("")?;
    for fix in &program.each {
        let lead = format!("{}: ", fix.kinds.iter().join(" + "));
        output.paragraph(Tone::Plain, &lead, &format!("{}.", fix.fix))?;
    }
    output.line("")
}

fn print_table(answer: &WhatIfReport, output: &mut Output) -> io::Result<()> {
    if let Some(program) = &answer.program {
        print_fixes(program, output)?;
    }
    output.paragraph(Tone::Plain, "", &answer.fidelity)?;
    output.line("")?;
    output.styled_line(Tone::Strong, &WhatIfVariant::heading())?;
    for variant in &answer.variants {
        let tone = if variant.fits { Tone::Plain } else { Tone::Bad };
        output.styled_line(tone, &variant.row())?;
    }
    output.line("")?;
    output.paragraphs(Tone::Plain, "", &answer.conclusion)?;
    if let Some(line) = &answer.line_to_paste {
        output.styled_line(Tone::Good, &format!("    {line}"))?;
    }
    output.paragraphs(Tone::Faint, "Note: ", &answer.caveats)
}

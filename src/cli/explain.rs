//! `explain`: what ran out, in words and as a bar.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use gpumem_analysis::diagnose;
use gpumem_core::model::{
    Cause, Finding, Gauge, Part, Rank, Ranks, Report, Table, Verdict, apportion,
};
use gpumem_core::store::History;

use super::args::Options;
use super::output::{Output, Tone};
use super::{settings, target};

/// The columns beside a gauge's bar: its title before, and its size after.
const BESIDE_BAR: usize = 26;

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
    let report = diagnose::report(&history);
    Ok(if options.json { output.json(&report) } else { print_report(&report, output) }?)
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

fn print_gauge(gauge: &Gauge, output: &mut Output) -> io::Result<()> {
    let width = output.width - BESIDE_BAR;
    let mut bar = String::new();
    for (part, cells) in gauge.parts.iter().zip(apportion(&gauge.sizes(), gauge.scale(), width)) {
        bar.extend(std::iter::repeat_n(part.share.glyph(), cells));
    }
    let (total, asked) = gauge.total.apart(gauge.request.unwrap_or_default());
    output.line(&format!("  {:<9} {bar:<width$} {total:>10}", gauge.bound))?;
    if let Some(request) = gauge.request {
        let bar = "✕".repeat(apportion(&[request], gauge.scale(), width)[0]);
        output.toned(Tone::Bad, &format!("  request   {bar:<width$} {asked:>10}"))?;
    }
    // Wrapped by hand, so that no entry is split between lines.
    let mut line = String::new();
    for Part { share, word, size } in &gauge.parts {
        let entry = format!("{} {word} {size}", share.glyph());
        if line.chars().count() + entry.chars().count() > width + BESIDE_BAR / 2 {
            output.toned(Tone::Faint, &format!("{:12}{}", "", std::mem::take(&mut line)))?;
        }
        line += &format!("{entry}   ");
    }
    output.toned(Tone::Faint, &format!("{:12}{line}", ""))
}

fn print_table(table: &Table, output: &mut Output) -> io::Result<()> {
    output.toned(Tone::Strong, &table.title)?;
    for (row, line) in table.lines() {
        output.toned(if row.is_part { Tone::Faint } else { Tone::Plain }, &line)?;
    }
    Ok(())
}

fn print_ranks(ranks: &Ranks, output: &mut Output) -> io::Result<()> {
    output.toned(Tone::Strong, &ranks.title())?;
    let tones = ranks.rows.iter().map(|row| match row {
        Rank { failure: Some(_), .. } => Tone::Bad,
        Rank { stands_out: true, .. } => Tone::Warning,
        _ => Tone::Plain,
    });
    for (tone, line) in std::iter::once(Tone::Faint).chain(tones).zip(ranks.lines()) {
        output.toned(tone, &line)?;
    }
    for sentence in &ranks.summary {
        output.paragraph(Tone::Plain, "  ", sentence)?;
    }
    Ok(())
}

fn print_headline(verdict: &Verdict, indent: &str, output: &mut Output) -> io::Result<()> {
    let tone = if verdict.cause == Cause::None { Tone::Good } else { Tone::Bad };
    output.paragraph(tone, indent, &format!("{}: {}", verdict.heading(), verdict.summary))
}

fn print_reasoning<'a>(
    verdict: &Verdict,
    evidence: impl Iterator<Item = &'a str>,
    indent: &str,
    output: &mut Output,
) -> io::Result<()> {
    let mut print =
        |tone, lead, words: &str| output.paragraph(tone, &format!("{indent}  {lead}"), words);
    for fact in evidence {
        print(Tone::Plain, "", fact)?;
    }
    if let Some(causes) = verdict.still_possible() {
        print(Tone::Plain, "Still possible: ", &causes)?;
    }
    for advice in &verdict.advice {
        print(Tone::Good, "Try: ", advice)?;
    }
    for warning in &verdict.warnings {
        print(Tone::Warning, "Beware: ", warning)?;
    }
    Ok(())
}

/// A verdict by itself, as after a script's step.
pub fn print_verdict(verdict: &Verdict, indent: &str, output: &mut Output) -> io::Result<()> {
    print_headline(verdict, indent, output)?;
    print_reasoning(verdict, verdict.evidence.iter().map(|fact| fact.text.as_str()), indent, output)
}

pub fn print_findings(findings: &[Finding], output: &mut Output) -> io::Result<()> {
    for finding in findings {
        output.paragraph(Tone::Warning, &format!("{}: ", finding.kind), &finding.summary)?;
    }
    Ok(())
}

pub fn print_report(report: &Report, output: &mut Output) -> io::Result<()> {
    let verdict = &report.verdict;
    print_headline(verdict, "", output)?;
    if let Some(gauge) = &report.gauge {
        output.line("")?;
        print_gauge(gauge, output)?;
    }
    if let Some(ranks) = &report.ranks {
        output.line("")?;
        print_ranks(ranks, output)?;
    }
    for table in &report.tables {
        output.line("")?;
        print_table(table, output)?;
    }
    let has_pictures =
        report.gauge.is_some() || report.ranks.is_some() || !report.tables.is_empty();
    if has_pictures && !(verdict.advice.is_empty() && report.findings.is_empty()) {
        output.line("")?;
    }
    print_reasoning(verdict, report.evidence(), "", output)?;
    print_findings(&report.findings, output)?;
    if let Some(figures) = report.figures.sentence() {
        output.line("")?;
        output.paragraph(Tone::Plain, "", &figures)?;
    }
    for note in &report.notes {
        output.paragraph(Tone::Faint, "Note: ", note)?;
    }
    Ok(())
}

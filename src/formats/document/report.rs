//! Lays out a `Report` as a document: what `explain` prints, `export` writes and the Why view
//! shows.

use gpumem_core::model::{DryRunReport, Finding, OomCause, Reason, Report, Verdict};

use super::block::{DocBlock, DocParagraph};
use super::table::DocTable;
use super::tone::Tone;

/// The heading of the list that holds a verdict's advice.
const ADVICE_HEADING: &str = "What to try";

fn items(tone: Tone, lead: &str, texts: impl IntoIterator<Item: AsRef<str>>) -> Vec<DocParagraph> {
    texts.into_iter().map(|text| DocParagraph::new(tone, lead, text.as_ref())).collect()
}

fn list(heading: &'static str, items: Vec<DocParagraph>) -> DocBlock<'static> {
    DocBlock::List { heading, items }
}

fn headline(verdict: &Verdict) -> DocBlock<'static> {
    let tone = if verdict.cause == OomCause::None { Tone::Good } else { Tone::Bad };
    let summary = DocParagraph::new(tone, "", &verdict.summary);
    DocBlock::Headline { title: verdict.heading(), summary }
}

fn advice(verdict: &Verdict, saving: Option<&str>) -> [DocBlock<'static>; 2] {
    let mut advice = items(Tone::Good, "  Try: ", &verdict.advice);
    advice.extend(items(Tone::Good, "  Tried: ", saving));
    [
        list(ADVICE_HEADING, advice),
        list("Beware", items(Tone::Warning, "  Beware: ", &verdict.warnings)),
    ]
}

fn reasoning<'a>(
    verdict: &Verdict,
    evidence: impl Iterator<Item = &'a str>,
) -> [DocBlock<'static>; 2] {
    [
        list("Evidence", items(Tone::Plain, "  ", evidence)),
        list("Still possible", items(Tone::Plain, "  Still possible: ", verdict.still_possible())),
    ]
}

/// Lays out the start of a report: why the GPU was full and what to change, and then what ran out.
fn answer(
    verdict: &Verdict,
    findings: DocBlock<'static>,
    saving: Option<&str>,
) -> Vec<DocBlock<'static>> {
    let own = |reason: &&Reason| reason.is_notable && reason.summary != verdict.summary;
    let first = verdict.leading_reason();
    let others = verdict.reasons.iter().skip(first.is_some().into()).filter(own);
    let other =
        |it: &Reason| DocParagraph::new(Tone::Warning, &format!("{}: ", it.kind), &it.summary);
    let mut blocks = vec![match first {
        Some(Reason { kind, summary, .. }) => DocBlock::Headline {
            title: kind.to_string(),
            summary: DocParagraph::new(Tone::Bad, "", summary),
        },
        None => headline(verdict),
    }];
    blocks.push(list("Reasons", others.map(other).collect()));
    // The fixes follow the reasons that they are for.
    let advice_at = blocks.len() + usize::from(verdict.cause == OomCause::None);
    blocks.push(findings);
    blocks.splice(advice_at..advice_at, advice(verdict, saving));
    if first.is_some() {
        let cause =
            DocParagraph::new(Tone::Plain, &format!("{}: ", verdict.heading()), &verdict.summary);
        blocks.extend([DocBlock::Break, list("What ran out", vec![cause])]);
    }
    blocks
}

/// Lays out a verdict alone, as printed after a script step.
pub fn of_verdict(verdict: &Verdict) -> Vec<DocBlock<'static>> {
    let evidence = verdict.evidence.iter().map(|fact| fact.text.as_str());
    [headline(verdict)]
        .into_iter()
        .chain(reasoning(verdict, evidence))
        .chain(advice(verdict, None))
        .collect()
}

pub fn of_findings<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> DocBlock<'static> {
    let item =
        |it: &Finding| DocParagraph::new(Tone::Warning, &format!("{}: ", it.kind), &it.summary);
    list("Findings", findings.into_iter().map(item).collect())
}

/// Lays out a whole report. `saving` describes what another allocator setting saved in a replay.
pub fn of_report<'a>(report: &'a Report, saving: Option<&str>) -> Vec<DocBlock<'a>> {
    let verdict = &report.verdict;
    let findings = report.findings.iter().filter(|finding| !verdict.has_reason_for(finding));
    let mut blocks = answer(verdict, of_findings(findings), saving);
    let mut limits = &report.notes[..];
    if let Some(DryRunReport { summary, notes }) = &report.dry_run {
        let mut lines = items(Tone::Warning, "Dry run: ", [summary]);
        lines.extend(items(Tone::Warning, "  Doubt: ", &notes.doubts));
        lines.extend(items(Tone::Plain, "  ", &notes.held_back));
        let is_unused = report.figures.allocations.unwrap_or(0) == 0;
        // Where the program did not get through, the notes say why, and a verdict would bury them.
        if report.failures.is_empty() && (is_unused || verdict.cause == OomCause::Undetermined) {
            lines.extend(items(Tone::Plain, "  ", std::mem::take(&mut limits)));
            blocks = vec![list("Dry run", lines)];
            if is_unused {
                return blocks;
            }
        } else {
            blocks.splice(..0, [list("Dry run", lines), DocBlock::Break]);
        }
    }
    blocks.extend(report.gauge.as_ref().map(|_| DocBlock::Break));
    blocks.push(DocBlock::Shortage { gauge: report.gauge.as_ref(), gaps: report.gaps.as_ref() });
    if let Some(ranks) = &report.ranks {
        blocks.extend([DocBlock::Break, DocBlock::Table(DocTable::of_ranks(ranks))]);
        blocks
            .extend(items(Tone::Plain, "  ", &ranks.summary).into_iter().map(DocBlock::Paragraph));
    }
    for table in &report.tables {
        blocks.extend([DocBlock::Break, DocBlock::Table(DocTable::of_holdings(table))]);
    }
    let has_pictures = blocks.iter().any(|block| matches!(block, DocBlock::Break));
    let has_news = report.evidence().next().is_some();
    blocks.extend((has_pictures && has_news).then_some(DocBlock::Break));
    blocks.extend(reasoning(verdict, report.evidence()));
    if let Some(figures) = report.figures.sentence() {
        blocks.extend([DocBlock::Break, list("The whole run", items(Tone::Plain, "", [figures]))]);
    }
    blocks.push(list("Limits of the source", items(Tone::Faint, "Note: ", limits)));
    blocks
}

//! Lays out a `Report` as a document: what `explain` prints, `export` writes and the Why view
//! shows.

use gpumem_core::model::{Finding, OomCause, Report, Verdict};

use super::block::{DocBlock, DocParagraph};
use super::table::DocTable;
use super::tone::Tone;

/// The heading of the list that holds a verdict's advice.
pub const ADVICE_HEADING: &str = "What to try";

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

fn reasoning<'a>(
    verdict: &Verdict,
    evidence: impl Iterator<Item = &'a str>,
    saving: Option<&str>,
) -> [DocBlock<'static>; 4] {
    let mut advice = items(Tone::Good, "  Try: ", &verdict.advice);
    advice.extend(items(Tone::Good, "  Tried: ", saving));
    [
        list("Evidence", items(Tone::Plain, "  ", evidence)),
        list("Still possible", items(Tone::Plain, "  Still possible: ", verdict.still_possible())),
        list(ADVICE_HEADING, advice),
        list("Beware", items(Tone::Warning, "  Beware: ", &verdict.warnings)),
    ]
}

/// Lays out a verdict alone, as printed after a script step.
pub fn of_verdict(verdict: &Verdict) -> Vec<DocBlock<'static>> {
    let evidence = verdict.evidence.iter().map(|fact| fact.text.as_str());
    [headline(verdict)].into_iter().chain(reasoning(verdict, evidence, None)).collect()
}

pub fn of_findings(findings: &[Finding]) -> DocBlock<'static> {
    let item =
        |it: &Finding| DocParagraph::new(Tone::Warning, &format!("{}: ", it.kind), &it.summary);
    list("Findings", findings.iter().map(item).collect())
}

/// Lays out a whole report. `saving` describes what another allocator setting saved in a replay.
pub fn of_report<'a>(report: &'a Report, saving: Option<&str>) -> Vec<DocBlock<'a>> {
    let verdict = &report.verdict;
    let mut blocks = vec![headline(verdict)];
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
    let has_news = !verdict.advice.is_empty() || !report.findings.is_empty() || saving.is_some();
    blocks.extend((has_pictures && has_news).then_some(DocBlock::Break));
    blocks.extend(reasoning(verdict, report.evidence(), saving));
    blocks.push(of_findings(&report.findings));
    if let Some(figures) = report.figures.sentence() {
        blocks.extend([DocBlock::Break, list("The whole run", items(Tone::Plain, "", [figures]))]);
    }
    blocks.push(list("Limits of the source", items(Tone::Faint, "Note: ", &report.notes)));
    blocks
}

//! The Why view, plain text and Markdown have the same content in the same order.

use gpumem_analysis::{diagnose, whatif};
use gpumem_formats::testing::fixture_history;
use itertools::Itertools;

use super::*;
use crate::testing::{opened, press_in, screen_text};

/// Wrapping, escapes and rules change only what is not a letter or a digit.
fn letters(text: &str) -> String {
    let text = ["&lt;", "&gt;", "&amp;"].iter().fold(text.to_owned(), |it, e| it.replace(e, ""));
    text.chars().filter(char::is_ascii_alphanumeric).collect()
}

/// What the report has to say, taken from its fields and not from its document.
fn content(report: &Report, saving: Option<&str>) -> Vec<String> {
    let verdict = &report.verdict;
    let cause = [verdict.heading(), verdict.summary.clone()];
    let reason = verdict.leading_reason().map(|it| [it.kind.to_string(), it.summary.clone()]);
    let mut texts = Vec::from(reason.clone().unwrap_or(cause.clone()));
    texts.extend(verdict.advice.iter().cloned().chain(saving.map(String::from)));
    texts.extend(verdict.warnings.clone());
    let findings = report.findings.iter().filter(|it| !verdict.has_reason_for(it));
    texts.extend(findings.map(|finding| finding.summary.clone()));
    texts.extend(reason.into_iter().flat_map(|_| cause.clone()));
    if let Some(ranks) = &report.ranks {
        texts.push(ranks.title());
        texts.extend(ranks.rows.iter().map(|rank| rank.outcome()));
        texts.extend(ranks.summary.clone());
    }
    for table in &report.tables {
        texts.push(table.title.clone());
        texts.extend(table.rows.iter().flat_map(|row| [row.label.clone(), row.remark.clone()]));
    }
    texts.extend(report.evidence().map(String::from).chain(verdict.still_possible()));
    texts.extend(report.figures.sentence().into_iter().chain(report.notes.clone()));
    texts
}

#[test]
fn the_three_renderings_hold_the_same_content_in_the_same_order() {
    for (name, has_saving) in [
        ("traces/train.rec.gz", true),
        ("traces/two-ranks-one-card.rec.gz", false),
        ("traces/flax-leak.rec.gz", false),
        ("torch/oom-fragmentation.pickle", false),
        ("logs/jax011-oversized.log", false),
    ] {
        let history = fixture_history(name);
        let (report, saving) = (diagnose::report(&history), whatif::saving(&history));
        assert_eq!(saving.is_some(), has_saving, "{name}");
        let blocks = document::of_report(&report, saving.as_deref());
        let text = blocks.iter().flat_map(|block| block.lines(100)).map(|(_, it)| it).join("\n");

        let mut app = opened(history);
        if has_saving {
            app.what_if.result = Some(whatif::answer(&app.history, 0, &Default::default()));
        }
        press_in(&mut app, "6");
        let mut expected = content(&report, saving.as_deref());
        if report.verdict.cause == OomCause::None {
            // The view's title has no cause where nothing failed.
            expected.remove(0);
        }
        for rendering in [text, document::markdown(&blocks), screen_text(&app, 160, 150)] {
            let all = letters(&rendering);
            let mut rest = all.as_str();
            for words in &expected {
                let found = rest.split_once(&letters(words));
                rest = found.unwrap_or_else(|| panic!("{name}: `{words}` in\n{rendering}")).1;
            }
        }
    }
}

#[test]
fn a_small_screen_shows_the_first_advice_without_scrolling() {
    let history = fixture_history("traces/llama-15b.rec.gz");
    let advice = diagnose::report(&history).verdict.advice.remove(0);
    let mut app = opened(history);
    press_in(&mut app, "6");
    for (width, height) in [(80, 24), (120, 40), (120, 120)] {
        let screen = screen_text(&app, width, height);
        assert_eq!(letters(&screen).matches(&letters(&advice)).count(), 1, "{screen}");
    }
}

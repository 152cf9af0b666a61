//! Draws the report that `explain` prints, and a short form of its verdict to go beside other
//! panels.

use gpumem_core::model::{
    EventId, EvidenceTopic, FreeFragments, OomCause, OomGauge, Report, Verdict, text,
};
use gpumem_core::store::Track;
use gpumem_formats::document::{self, DocBlock, DocParagraph, Tone};
use ratatui::layout::Rect;

use super::canvas::{Canvas, StyledLine, plain, split_top, strong, styled, width, wrap};
use super::oom_chart::{gap_lines, gauge_lines};
use super::theme::TextStyle;
use crate::app::App;

const PRIMER: &str = "Five things can run out, and CUDA's error is the same for all: device \
    memory, an allocator's own limit, address space, pinned host memory and host memory. When a \
    request fails, this page names the one that did.";
/// From this width, the text is in two columns.
const WIDTH_FOR_TWO_COLUMNS: usize = 170;
const COLUMN_GAP: usize = 4;
/// The least height of an OOM's chart: a bar of one row, the request and a legend.
const LEAST_PICTURE_ROWS: usize = 3;
const MOST_BAR_ROWS: usize = 3;
const MOST_GAP_ROWS: usize = 10;
/// Beside other panels, the chart and each fact are kept short.
const MOST_BRIEF_PICTURE_ROWS: usize = 6;
const MOST_BRIEF_FACT_ROWS: usize = 2;
/// Longer lines of prose are hard to follow.
const MOST_PROSE_WIDTH: usize = 140;
/// The most characters of a command that a title quotes.
const QUOTED_COMMAND: usize = 36;
/// Counting every failure of a program that retries in a loop would hold up each frame.
const MOST_FAILURES_COUNTED: usize = 1000;

/// Draws the free pieces if none was large enough for the request, and otherwise the gauge of what
/// ran out.
fn oom_chart_lines(
    app: &App,
    (gauge, gaps): (Option<&OomGauge>, Option<&FreeFragments>),
    id: EventId,
    room: usize,
    rows: usize,
) -> Vec<StyledLine> {
    let bar_rows = rows.saturating_sub(2).clamp(1, MOST_BAR_ROWS);
    match (gaps, gauge) {
        (Some(gaps), _) => gap_lines(app, gaps, room, rows.min(MOST_GAP_ROWS)),
        (None, Some(gauge)) => gauge_lines(app, gauge, id + 1, room, bar_rows, true),
        (None, None) => Vec::new(),
    }
}

fn style_of(tone: Tone) -> TextStyle {
    match tone {
        Tone::Plain => TextStyle::Plain,
        Tone::Strong => TextStyle::Strong,
        Tone::Faint => TextStyle::Faint,
        Tone::Good => TextStyle::Good,
        Tone::Bad => TextStyle::Bad,
        Tone::Warning => TextStyle::Warning,
    }
}

fn paragraph_lines(paragraph: &DocParagraph, room: usize) -> Vec<StyledLine> {
    wrap(style_of(paragraph.tone), paragraph.lead.trim_start(), &paragraph.text, room)
}

/// Renders any block of a document as cells. Unlike plain text, it breaks a word that is too long.
fn block_lines(block: &DocBlock, room: usize) -> Vec<StyledLine> {
    match block {
        // The headline's title is in the panel's title bar, which already has the colour of a
        // failure.
        DocBlock::Headline { summary: DocParagraph { tone: Tone::Bad, text, .. }, .. } => {
            wrap(TextStyle::Strong, "", text, room)
        }
        DocBlock::Headline { summary: words, .. } | DocBlock::Paragraph(words) => {
            paragraph_lines(words, room)
        }
        DocBlock::List { items, .. } => {
            items.iter().flat_map(|item| paragraph_lines(item, room)).collect()
        }
        DocBlock::Break => Vec::new(),
        DocBlock::Table(_) | DocBlock::Shortage { .. } => {
            let line = |(tone, line): (Tone, String)| match tone {
                Tone::Strong => wrap(TextStyle::Strong, "", &line, room),
                _ => vec![vec![styled(style_of(tone), line)]],
            };
            block.lines(room).into_iter().flat_map(line).collect()
        }
    }
}

fn joined(mut sections: Vec<Vec<StyledLine>>) -> Vec<StyledLine> {
    sections.retain(|section| !section.is_empty());
    sections.join(&StyledLine::new())
}

/// Lays the sections out down the left column and then the right, as evenly as they divide.
fn in_columns(mut sections: Vec<Vec<StyledLine>>, column: usize) -> Vec<StyledLine> {
    sections.retain(|section| !section.is_empty());
    let height =
        |part: &[Vec<StyledLine>]| part.iter().map(|section| section.len() + 1).sum::<usize>();
    let taller = |&at: &usize| height(&sections[..at]).max(height(&sections[at..]));
    let middle = (1..=sections.len()).min_by_key(taller).unwrap_or(0);
    let right = joined(sections.split_off(middle));
    let left = joined(sections);
    let row = |row: usize| {
        let mut line = left.get(row).cloned().unwrap_or_default();
        line.push(plain(" ".repeat((column + COLUMN_GAP).saturating_sub(width(&line)))));
        line.extend(right.get(row).cloned().unwrap_or_default());
        line
    };
    (0..left.len().max(right.len())).map(row).collect()
}

/// Returns the lines of the report. `body` is the area of the screen's body.
fn report_lines(
    app: &App,
    report: &Report,
    failure: Option<EventId>,
    body: Rect,
) -> Vec<StyledLine> {
    let (room, height) = (usize::from(body.width), usize::from(body.height));
    // The table of ranks is too wide for a column.
    let has_columns =
        room >= WIDTH_FOR_TWO_COLUMNS && !report.tables.is_empty() && report.ranks.is_none();
    let prose = if has_columns { (room - COLUMN_GAP) / 2 } else { room.min(MOST_PROSE_WIDTH) };
    let (mut sections, mut words) = (Vec::new(), Vec::new());
    // The answer comes before the picture, and the rest after it.
    let mut is_answer = true;
    for block in document::of_report(report, app.saving()) {
        is_answer &= !matches!(block, DocBlock::Shortage { .. });
        match (&block, failure) {
            (DocBlock::Headline { .. }, _) => {
                sections.push(block_lines(&block, room));
                let is_sandbox = app.covers().is_rerunnable();
                if is_sandbox && report.verdict.cause == OomCause::None {
                    sections.push(wrap(TextStyle::Faint, "", PRIMER, prose));
                }
            }
            (&DocBlock::Shortage { gauge, gaps }, Some(id)) => {
                if let Some(gauge) = gauge.filter(|_| gaps.is_some()) {
                    sections.push(gauge_lines(app, gauge, id + 1, room, 2, false));
                }
                sections.push(oom_chart_lines(app, (gauge, gaps), id, room, (height / 5).max(5)));
            }
            (DocBlock::Break, _) if is_answer => sections.push(Vec::new()),
            _ if is_answer && let Some(last) = sections.last_mut() => {
                last.extend(block_lines(&block, room.min(MOST_PROSE_WIDTH)));
            }
            _ => words.push(block_lines(&block, prose)),
        }
    }
    if has_columns {
        sections.push(in_columns(words, prose));
    } else {
        sections.extend(words);
    }
    joined(sections)
}

fn title(track: &Track, failure: Option<EventId>, verdict: &Verdict) -> String {
    let Some(id) = failure else {
        let has_cause = verdict.cause != OomCause::None;
        return if has_cause { format!("Why: {}", verdict.heading()) } else { "Why".into() };
    };
    let step = match track.step(track.steps_before(id)) {
        Some(step) => format!("`{}`", text::excerpt(&step.command, QUOTED_COMMAND)),
        None => "it".into(),
    };
    let reason = verdict.leading_reason().map(|reason| reason.kind.to_string());
    format!("Why {step} failed: {}", reason.unwrap_or_else(|| verdict.heading()))
}

/// Draws the report, and returns the part of the area that it did not use.
pub fn draw_report(canvas: &mut Canvas, area: Rect, track: &Track) -> Rect {
    let app = canvas.app;
    let Some((failure, report)) = app.diagnosis.report() else { return area };
    let lines = report_lines(app, report, failure, area);
    let inside = split_top(area, 1).1;
    let hidden = canvas.page(inside, &lines);
    let failures = track.failures(track.all()).take(MOST_FAILURES_COUNTED).count();
    let remark = match (hidden > app.row, failures) {
        (true, _) => "↓ scrolls".into(),
        (false, MOST_FAILURES_COUNTED) => {
            format!("{failures} or more failures; ! goes to the next")
        }
        (false, 2..) => format!("{failures} failures; ! goes to the next"),
        _ => String::new(),
    };
    let style = if failure.is_some() { TextStyle::Bad } else { TextStyle::Strong };
    canvas.title_bar(area, &[styled(style, title(track, failure, &report.verdict))], &remark);
    split_top(inside, lines.len() + 1).1
}

/// Whether the short verdict already charts the GPU's memory, which makes the Device panel
/// unnecessary.
pub fn shows_gpu(app: &App) -> bool {
    app.diagnosis.failure().is_some_and(|(_, failure)| {
        failure.gaps.is_none() && failure.gauge.as_ref().is_some_and(OomGauge::is_device_memory)
    })
}

/// Returns the short verdict: always its summary and a minimal chart, and then whatever fits in
/// `rows` rows.
fn brief_lines(app: &App, room: usize, rows: usize) -> Vec<StyledLine> {
    let Some((id, failure)) = app.diagnosis.failure() else {
        let all_clear = "Nothing ran out of memory, and nothing keeps growing.";
        return match app.diagnosis.growth() {
            [] => wrap(TextStyle::Good, "", all_clear, room),
            findings => block_lines(&document::of_findings(findings), room),
        };
    };
    let verdict = &failure.verdict;
    let summary = verdict.leading_reason().map_or(&verdict.summary, |reason| &reason.summary);
    let mut lines = wrap(TextStyle::Strong, "", summary, room);
    let possible = verdict.still_possible();
    let mut advice =
        possible.map_or(Vec::new(), |it| wrap(TextStyle::Plain, "Still possible: ", &it, room));
    if let Some(first) = verdict.advice.first().filter(|_| !app.is_guided()) {
        advice.extend(wrap(TextStyle::Good, "Try: ", first, room));
    }
    let spare = rows.saturating_sub(lines.len() + advice.len());
    let chart_rows = spare.clamp(LEAST_PICTURE_ROWS + 1, MOST_BRIEF_PICTURE_ROWS);
    let shortage = (failure.gauge.as_ref(), failure.gaps.as_ref());
    let drawn = oom_chart_lines(app, shortage, id, room, chart_rows);
    // The chart already shows the shortfall and the GPU. The facts that the history adds are last
    // in the list.
    let is_pictured =
        |topic| !drawn.is_empty() && matches!(topic, EvidenceTopic::Gpu | EvidenceTopic::Shortfall);
    let facts = verdict.evidence.iter().rev().filter(|fact| !is_pictured(fact.topic));
    let facts = facts.take(2).map(|fact| wrap(TextStyle::Faint, "", &fact.text, room));
    let facts: Vec<_> = facts.filter(|fact| fact.len() <= MOST_BRIEF_FACT_ROWS).collect();
    lines.extend(drawn);
    for fact in facts.into_iter().filter(|_| !app.is_guided()) {
        if lines.len() + fact.len() + advice.len() <= rows {
            lines.extend(fact);
        }
    }
    if lines.len() + advice.len() <= rows {
        lines.extend(advice);
    }
    lines
}

/// Returns the least and the most rows that the short verdict can use.
pub fn brief_rows(app: &App, room: usize) -> (usize, usize) {
    (brief_lines(app, room, 0).len(), brief_lines(app, room, usize::MAX).len())
}

pub fn draw_brief(canvas: &mut Canvas, area: Rect, track: &Track) {
    let app = canvas.app;
    let remark = if !app.is_guided() { "6: more" } else { "" };
    let title = match app.diagnosis.failure() {
        Some((id, failure)) => styled(TextStyle::Bad, title(track, Some(id), &failure.verdict)),
        None => strong("Why"),
    };
    let inside = canvas.title_bar(area, &[title], remark);
    canvas.lines(inside, &brief_lines(app, inside.width.into(), inside.height.into()));
}

#[cfg(test)]
mod tests;

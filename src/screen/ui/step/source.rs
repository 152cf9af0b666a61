//! The source panel: one file of the current event's stack, with each line's live bytes in the
//! gutter, and the stack under it.

use std::collections::BTreeMap;
use std::path::Path;

use gpumem_analysis::debug::{EventSummary, FrameRole, LineBytes};
use gpumem_analysis::query::SourceLocation;
use gpumem_core::model::{Bytes, text};
use gpumem_core::store::Moment;
use gpumem_formats::source::{SourceProof, TokenKind};
use itertools::Itertools;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::gutter::Gutter;
use super::trail;
use crate::app::{App, DebugAction, SourceFile, SourceOrigin, StepFocus, UserAction};
use crate::ui::canvas::{
    Canvas, StyledLine, faint, join_caption, plain, split_top, strong, styled, visible_rows,
    warning, width, wrap,
};
use crate::ui::theme::TextStyle;

/// A line's bar takes the panel's width divided by this.
const BAR_DIVISOR: usize = 12;
const MOST_FOLDS: usize = 3;
const FOLD_MARK: &str = "  … ";

fn token_style(kind: TokenKind) -> TextStyle {
    match kind {
        TokenKind::Plain => TextStyle::Plain,
        TokenKind::Keyword => TextStyle::Accent,
        TokenKind::String => TextStyle::Good,
        TokenKind::Constant => TextStyle::Warning,
        TokenKind::Comment => TextStyle::Faint,
        TokenKind::Definition => TextStyle::Strong,
    }
}

/// Says how the chosen frame relates to the event, unless it is simply running.
fn relation(app: &App, moment: Moment, focus: &StepFocus) -> String {
    let node = || EventSummary::of(moment.track, app.analysis()?, &focus.event?).node;
    match (&focus.borrowed_from, focus.chosen_frame().map(|frame| frame.role)) {
        (Some(whose), _) => format!("▸ {whose}"),
        (_, Some(FrameRole::Forward)) => {
            format!("◆ forward line of {}", node().unwrap_or_else(|| "this node".into()))
        }
        (_, Some(FrameRole::Allocating)) => "▸ allocated here; its free has no line".into(),
        _ => String::new(),
    }
}

/// Returns the file's name, with what is doubtful about its text.
fn title(place: SourceLocation, file: Option<&SourceFile>) -> StyledLine {
    let remark = match file {
        Some(SourceFile::Text { origin: SourceOrigin::Disk(path, proof), .. }) => match proof {
            SourceProof::Newer => Some(warning(" newer than the run; lines may have moved")),
            SourceProof::Unchecked => Some(faint(" as it is now")),
            SourceProof::Checksum => {
                (path != Path::new(place.file)).then(|| faint(" moved, unchanged"))
            }
        },
        Some(SourceFile::Text { .. }) => Some(faint(" as it was run")),
        _ => None,
    };
    std::iter::once(strong(place.file_name())).chain(remark).collect()
}

/// Returns the lines to show. The view moves by a third of its height at a time, so that it holds
/// still while the program goes back and forth among nearby lines.
fn visible_lines(count: usize, chosen: u32, rows: usize) -> Vec<u32> {
    let stride = (rows / 3).max(1);
    let centre = (chosen as usize).saturating_sub(1) / stride * stride + stride / 2;
    visible_rows(count, centre, rows).map(|index| index as u32 + 1).collect()
}

/// Takes so many spaces off the start of a line.
fn dedent(mut code: StyledLine, mut spaces: usize) -> StyledLine {
    for (_, text) in &mut code {
        let taken = spaces.min(text.len() - text.trim_start_matches(' ').len());
        text.drain(..taken);
        spaces = if text.is_empty() { spaces - taken } else { 0 };
    }
    code
}

/// Breaks a line into at most `most` rows of `room` columns. The last one takes all that is left.
fn fold(code: StyledLine, room: usize, most: usize) -> Vec<StyledLine> {
    let (mut rows, mut row, mut used) = (Vec::new(), StyledLine::new(), 0);
    for (style, text) in code {
        for word in text.split_inclusive([' ', ',', '(', '.']) {
            if used > 0 && used + word.trim_end().width() > room && rows.len() + 1 < most {
                rows.push(std::mem::replace(&mut row, vec![faint(FOLD_MARK)]));
                used = FOLD_MARK.width();
            }
            used += word.width();
            row.push(styled(style, word));
        }
    }
    rows.push(row);
    rows
}

/// Returns the lines to show, each with its number.
fn code_lines(
    lines: &[String],
    tokens: &[Vec<(TokenKind, String)>],
    chosen: u32,
    rows: usize,
) -> Vec<(u32, StyledLine)> {
    let numbers = visible_lines(lines.len(), chosen, rows);
    let texts = numbers
        .iter()
        .map(|&number| &lines[number as usize - 1])
        .filter(|it| !it.trim().is_empty());
    let indent = texts.map(|it| it.len() - it.trim_start_matches(' ').len()).min().unwrap_or(0);
    let code = |number: u32| match tokens.get(number as usize - 1) {
        Some(tokens) => {
            tokens.iter().map(|(kind, text)| styled(token_style(*kind), text)).collect()
        }
        None => vec![plain(&lines[number as usize - 1])],
    };
    numbers.iter().map(|&number| (number, dedent(code(number), indent))).collect()
}

/// With no text, lists the lines that hold memory or are in the stack, each with its function.
fn known_lines(
    moment: Moment,
    focus: &StepFocus,
    place: SourceLocation,
    bytes: &BTreeMap<u32, LineBytes>,
    rows: usize,
) -> Vec<(u32, StyledLine)> {
    let holding = bytes.iter().map(|(&line, it)| (line, moment.track.names.text(it.function)));
    let frames = focus.frames.iter().map(|it| it.place).filter(|it| it.file == place.file);
    let known: BTreeMap<_, _> = holding.chain(frames.map(|it| (it.line, it.function))).collect();
    let shown = visible_rows(known.len(), known.range(..place.line).count(), rows);
    let rows = known.into_iter().skip(shown.start).take(shown.len());
    rows.map(|(line, function)| (line, vec![faint(format!("in {function}"))])).collect()
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment, focus: &StepFocus) {
    let app = canvas.app;
    let Some(place) = focus.place() else {
        let words = "No stack with line numbers is known here. Snapshots need stacks recorded, and native programs -g.";
        return canvas.empty_panel(area, "Source", words);
    };
    let file = app.sources.file(moment.track, place.file);
    let bytes = app.line_bytes(place.file);
    let (above, last_row) = split_top(area, usize::from(area.height).saturating_sub(1));
    trail::draw(canvas, last_row, focus);

    let mut inside = split_top(above, 1).1;
    let lines = match file {
        Some(SourceFile::Text { lines, tokens, .. }) => {
            code_lines(lines, tokens, place.line, inside.height.into())
        }
        _ => {
            if let Some(SourceFile::Unavailable(reason)) = file {
                let mut words = wrap(TextStyle::Warning, "", reason, inside.width.into());
                words.truncate(usize::from(inside.height) / 2);
                canvas.lines(inside, &words);
                inside = split_top(inside, words.len()).1;
            }
            known_lines(moment, focus, place, &bytes, inside.height.into())
        }
    };
    let hidden = bytes.iter().filter(|(number, _)| !lines.iter().map(|it| it.0).contains(number));
    let elsewhere = hidden
        .max_by_key(|(_, it)| it.total())
        .map(|(line, it)| format!("line {line} has {}", it.total()));
    let caption =
        [relation(app, moment, focus), "live bytes by line".into(), elsewhere.unwrap_or_default()];
    canvas.title_bar(above, &title(place, file), &text::clean(&join_caption(caption)));

    let gutter = Gutter {
        app,
        focus,
        file: place.file,
        bytes: &bytes,
        peak: moment.track.highest().requested.max(Bytes(1)),
        bar_width: usize::from(area.width) / BAR_DIVISOR,
        number_width: lines.last().map_or(0, |(number, _)| number.to_string().len()).max(3),
    };
    let mut rows = Vec::new();
    for (number, code) in lines {
        let lead = gutter.of(number);
        let (indent, room) = (width(&lead), usize::from(inside.width).saturating_sub(width(&lead)));
        // The chosen line is shown whole, at the cost of the last ones.
        let pieces = if number == place.line { fold(code, room, MOST_FOLDS) } else { vec![code] };
        let leads = std::iter::once(lead).chain(std::iter::repeat(vec![plain(" ".repeat(indent))]));
        rows.extend(leads.zip(pieces).map(|(lead, piece)| (number, [lead, piece].concat())));
    }
    let chosen_end =
        rows.iter().rposition(|&(number, _)| number == place.line).map_or(0, |it| it + 1);
    let shown = rows.iter().skip(chosen_end.saturating_sub(inside.height.into()));
    for (row, (number, line)) in shown.take(inside.height.into()).enumerate() {
        canvas.line(inside, row, line);
        canvas.target(inside, row, UserAction::Debug(DebugAction::SelectLine(*number)));
        if *number == place.line {
            canvas.shade_row(inside, row);
        }
    }
}

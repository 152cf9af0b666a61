//! The What-if view, which shows how the same requests fare under other allocator settings.

use gpumem_analysis::query::Slice;
use gpumem_core::model::{Answer, Share, Variant};
use ratatui::layout::Rect;

use super::bar::{self, plain_slice};
use super::canvas::{Canvas, Line, piece, split_top, wrap};
use super::theme::Ink;

/// Bars are two rows high if the screen has this many rows for each variant.
const ROWS_FOR_THICK_BARS: usize = 7;

/// Splits a variant's peak into the memory that must be live at once and the idle memory beyond
/// that.
fn slices(answer: &Answer, variant: &Variant) -> Vec<Slice> {
    let floor = answer.floor.min(variant.peak_committed);
    match variant.fits {
        true => vec![
            plain_slice(Share::Used, "alive at once", floor),
            plain_slice(Share::Idle, "idle", variant.peak_committed - floor),
        ],
        false => vec![plain_slice(Share::Unknown, "held when it failed", variant.peak_committed)],
    }
}

fn lines(answer: &Answer, width: usize, height: usize) -> Vec<Line> {
    let scale =
        answer.variants.iter().map(|variant| variant.peak_committed).max().unwrap_or_default();
    let rows = if height >= answer.variants.len() * ROWS_FOR_THICK_BARS { 2 } else { 1 };
    let mut lines: Vec<_> =
        answer.conclusion.iter().flat_map(|words| wrap(Ink::Plain, "", words, width)).collect();
    lines.extend(answer.line_to_paste.iter().flat_map(|line| wrap(Ink::Good, "  ", line, width)));
    lines.extend([Line::new(), vec![piece(Ink::Faint, Variant::heading())]]);
    for (rank, variant) in answer.variants.iter().enumerate() {
        let ink = match variant.fits {
            false => Ink::Bad,
            true if rank == 0 => Ink::Strong,
            true => Ink::Plain,
        };
        lines.push(vec![piece(ink, variant.row())]);
        lines.extend(bar::lines(&slices(answer, variant), scale, width, rows));
    }
    lines.push(Line::new());
    lines.extend(wrap(Ink::Plain, "", &answer.fidelity, width));
    lines
        .extend(answer.caveats.iter().flat_map(|caveat| wrap(Ink::Faint, "Note: ", caveat, width)));
    lines
}

/// Draws the view, and returns the part of the area that it did not use.
pub fn draw(canvas: &mut Canvas, area: Rect) -> Rect {
    let inside = split_top(area, 1).1;
    let width = usize::from(inside.width);
    let say = |words: &str| wrap(Ink::Faint, "", words, width);
    let lines = match &canvas.app.what_if.result {
        Some(Ok(answer)) => lines(answer, width, inside.height.into()),
        Some(Err(problem)) => say(&format!("Nothing to predict: {problem}.")),
        None if canvas.app.what_if.is_unasked() => say("Press 8 to replay this run."),
        None => say("Replaying…"),
    };
    let scrolls = if canvas.page(inside, &lines) > canvas.app.row { "↓ scrolls · " } else { "" };
    canvas.panel(area, "What if", &format!("{scrolls}simulated from the recorded requests"));
    split_top(inside, lines.len() + 1).1
}

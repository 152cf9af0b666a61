//! The What-if view, which shows how the same requests fare under other allocator settings, and
//! with changes to the program.

mod fixes;

use gpumem_analysis::query::BarSlice;
use gpumem_core::model::{UsageCategory, WhatIfReport, WhatIfVariant};
use ratatui::layout::Rect;

use super::bar::{self, plain_slice};
use super::canvas::{Canvas, StyledLine, faint, split_top, styled, wrap};
use super::theme::TextStyle;

/// Bars are two rows high if the screen has this many rows for each variant.
const ROWS_FOR_THICK_BARS: usize = 7;

/// Splits a variant's peak into the memory that must be live at once and the idle memory beyond
/// that.
fn slices(answer: &WhatIfReport, variant: &WhatIfVariant) -> Vec<BarSlice> {
    let peak = variant.peak_committed;
    if !variant.fits {
        return vec![plain_slice(UsageCategory::Unknown, "held when it failed", peak)];
    }
    let floor = answer.floor.min(peak);
    let alive = plain_slice(UsageCategory::Used, "alive at once", floor);
    vec![alive, plain_slice(UsageCategory::Idle, "idle", peak - floor)]
}

fn lines(answer: &WhatIfReport, chosen_fix: usize, width: usize, height: usize) -> Vec<StyledLine> {
    let scale =
        answer.variants.iter().map(|variant| variant.peak_committed).max().unwrap_or_default();
    let rows = if height >= answer.variants.len() * ROWS_FOR_THICK_BARS { 2 } else { 1 };
    let of_program = answer.program.as_ref().map(|it| fixes::lines(it, chosen_fix, width, height));
    let mut lines = of_program.unwrap_or_default();
    lines.extend(answer.conclusion.iter().flat_map(|it| wrap(TextStyle::Plain, "", it, width)));
    lines.extend(answer.line_to_paste.iter().flat_map(|it| wrap(TextStyle::Good, "  ", it, width)));
    lines.extend([StyledLine::new(), vec![faint(WhatIfVariant::heading())]]);
    for (rank, variant) in answer.variants.iter().enumerate() {
        let style = match variant.fits {
            false => TextStyle::Bad,
            true if rank == 0 => TextStyle::Strong,
            true => TextStyle::Plain,
        };
        lines.push(vec![styled(style, variant.row())]);
        lines.extend(bar::lines(&slices(answer, variant), scale, width, rows));
    }
    lines.push(StyledLine::new());
    lines.extend(wrap(TextStyle::Plain, "", &answer.fidelity, width));
    lines.extend(answer.caveats.iter().flat_map(|it| wrap(TextStyle::Faint, "Note: ", it, width)));
    lines
}

/// Draws the view, and returns the part of the area that it did not use.
pub fn draw(canvas: &mut Canvas, area: Rect) -> Rect {
    let inside = split_top(area, 1).1;
    let width = usize::from(inside.width);
    let say = |words: &str| wrap(TextStyle::Faint, "", words, width);
    let lines = match &canvas.app.what_if.result {
        Some(Ok(answer)) => {
            lines(answer, canvas.app.what_if.chosen_fix, width, inside.height.into())
        }
        Some(Err(problem)) => say(&format!("Nothing to predict: {problem}.")),
        None if canvas.app.what_if.is_not_started() => say("Press 8 to replay this run."),
        None => say("Replaying…"),
    };
    let scrolls = if canvas.page(inside, &lines) > canvas.app.row { "↓ scrolls · " } else { "" };
    canvas.panel(area, "What if", &format!("{scrolls}simulated from the recorded requests"));
    split_top(inside, lines.len() + 1).1
}

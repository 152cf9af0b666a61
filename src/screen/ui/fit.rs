//! The What-if view of `fit`: the answer, memory against size, and the run at the chosen size.

use gpumem_core::model::FitReport;
use gpumem_core::store::Moment;
use gpumem_sandbox::lessons::LessonPanel;
use ratatui::layout::Rect;

use super::canvas::{Canvas, StyledLine, split_top, styled, wrap};
use super::fit_chart;
use super::panel_stack::{HEIGHT_FOR_GAPS, PanelSlot, stack_by_priority};
use super::theme::TextStyle;
use crate::app::FitState;

/// The text takes at most the view's height divided by this.
const TEXT_HEIGHT_DIVISOR: usize = 5;

fn summary_lines(fit: &FitReport, width: usize, most: usize) -> Vec<StyledLine> {
    let style = if fit.safe.is_some() { TextStyle::Good } else { TextStyle::Warning };
    let mut lines = wrap(style, "", &fit.headline(), width);
    let said = [fit.lucky_sizes_note(), fit.verification_note(), fit.alternative_note()]
        .into_iter()
        .flatten();
    lines.extend(said.flat_map(|sentence| wrap(TextStyle::Plain, "", &sentence, width)));
    lines
        .extend(fit.warnings.iter().flat_map(|it| wrap(TextStyle::Warning, "Beware: ", it, width)));
    if lines.len() > most {
        lines.truncate(most - 1);
        lines.push(vec![styled(TextStyle::Faint, "… the rest is printed when you quit.")]);
    }
    lines
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment, fit_state: &FitState) {
    let gap = usize::from(canvas.buffer.area.height >= HEIGHT_FOR_GAPS);
    let lines = summary_lines(
        &fit_state.fit,
        area.width.into(),
        usize::from(area.height) / TEXT_HEIGHT_DIVISOR + 1,
    );
    canvas.lines(area, &lines);
    let pictures = split_top(area, lines.len() + gap).1;
    let (above, below) = split_top(pictures, usize::from(pictures.height) / 2);
    fit_chart::draw(canvas, above, &fit_state.fit, fit_state.shown.as_ref());
    stack_by_priority(
        canvas,
        split_top(below, gap).1,
        moment,
        &[(0, PanelSlot::One(LessonPanel::Timeline))],
    );
}

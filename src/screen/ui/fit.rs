//! The What-if view of `fit`: the answer, memory against size, and the run at the chosen size.

use gpumem_core::model::Fit;
use gpumem_core::store::Moment;
use gpumem_sandbox::lessons::Panel;
use ratatui::layout::Rect;

use super::canvas::{Canvas, Line, piece, split_top, wrap};
use super::fit_chart;
use super::stack::{HEIGHT_FOR_GAPS, Slot, ranked_stack};
use super::theme::Ink;
use crate::app::Sizing;

/// The text takes at most the view's height divided by this.
const WORDS_PART: usize = 5;

fn words(fit: &Fit, width: usize, most: usize) -> Vec<Line> {
    let ink = if fit.safe.is_some() { Ink::Good } else { Ink::Warning };
    let mut lines = wrap(ink, "", &fit.headline(), width);
    let said =
        [fit.about_luck(), fit.about_verification(), fit.about_alternative()].into_iter().flatten();
    lines.extend(said.flat_map(|sentence| wrap(Ink::Plain, "", &sentence, width)));
    lines.extend(fit.warnings.iter().flat_map(|it| wrap(Ink::Warning, "Beware: ", it, width)));
    if lines.len() > most {
        lines.truncate(most - 1);
        lines.push(vec![piece(Ink::Faint, "… the rest is printed when you quit.")]);
    }
    lines
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment, sizing: &Sizing) {
    let gap = usize::from(canvas.buffer.area.height >= HEIGHT_FOR_GAPS);
    let lines = words(&sizing.fit, area.width.into(), usize::from(area.height) / WORDS_PART + 1);
    canvas.lines(area, &lines);
    let pictures = split_top(area, lines.len() + gap).1;
    let (above, below) = split_top(pictures, usize::from(pictures.height) / 2);
    fit_chart::draw(canvas, above, &sizing.fit, sizing.shown.as_ref());
    ranked_stack(canvas, split_top(below, gap).1, moment, &[(0, Slot::One(Panel::Timeline))]);
}

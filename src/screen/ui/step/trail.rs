//! The current stack as one row under the source, from the outermost frame.

use gpumem_analysis::debug::{DebugFrame, FrameRole};
use gpumem_analysis::query::CodeKind;
use ratatui::layout::Rect;

use crate::app::{DebugAction, StepFocus, UserAction};
use crate::ui::canvas::{Canvas, StyledLine, StyledText, faint, split_left, styled, width};
use crate::ui::theme::TextStyle;

const ARROW: &str = " › ";

/// Returns the frames as a trail from the outermost, with as many around the chosen one as fit.
fn trail(focus: &StepFocus, room: usize) -> Vec<(Option<usize>, StyledText)> {
    let entry = |index: usize| {
        let DebugFrame { place, code, role } = focus.frames[index];
        let begins_forward =
            role == FrameRole::Forward && (index == 0 || focus.frames[index - 1].role != role);
        let style = match code {
            _ if index == focus.frame => TextStyle::Chosen,
            CodeKind::User => TextStyle::Plain,
            _ => TextStyle::Faint,
        };
        let name = if index == focus.frame { place.to_string() } else { place.brief() };
        let lead = if begins_forward {
            " ◆ forward: "
        } else if index > 0 {
            ARROW
        } else {
            ""
        };
        [(None, faint(lead)), (Some(index), styled(style, name))]
    };
    let length = |index| width(&entry(index).map(|(_, text)| text));
    let (mut first, mut last) = (focus.frame, focus.frame);
    // Each end may need an ellipsis.
    let mut spare = room.saturating_sub(length(first) + ARROW.len() + 1);
    loop {
        let before = (first, last);
        if let Some(left) = first.checked_sub(1).and_then(|it| spare.checked_sub(length(it))) {
            (first, spare) = (first - 1, left);
        }
        if let Some(left) =
            (last + 1 < focus.frames.len()).then(|| spare.checked_sub(length(last + 1))).flatten()
        {
            (last, spare) = (last + 1, left);
        }
        if before == (first, last) {
            break;
        }
    }
    let start = (first > 0).then(|| (None, faint("…")));
    let end = (last + 1 < focus.frames.len()).then(|| (None, faint(" › …")));
    start.into_iter().chain((first..=last).flat_map(entry)).chain(end).collect()
}

pub fn draw(canvas: &mut Canvas, area: Rect, focus: &StepFocus) {
    let mut line = StyledLine::new();
    for (frame, text) in trail(focus, area.width.into()) {
        let place =
            split_left(split_left(area, width(&line)).1, width(std::slice::from_ref(&text))).0;
        if let Some(frame) = frame {
            canvas.target(place, 0, UserAction::Debug(DebugAction::SelectFrame(frame)));
        }
        line.push(text);
    }
    canvas.line(area, 0, &line);
}

//! The Step view: the source beside the variables, over the events and the timeline.

mod events;
mod gutter;
mod source;
mod status;
mod trail;
mod variables;

use gpumem_core::store::Moment;
use ratatui::layout::{Constraint, Layout, Rect};

use super::canvas::{Canvas, split_top};
use super::{gauge, output, steps, timeline};
use crate::app::ProgramState;

/// From this width, the variables stand beside the source.
const WIDTH_FOR_VARIABLES: u16 = 104;
/// From these heights there is room for the Device panel, and for a live program's output.
const HEIGHT_FOR_DEVICE: usize = 30;
const HEIGHT_FOR_OUTPUT: usize = 50;
const DEVICE_ROWS: usize = 4;
const OUTPUT_ROWS: usize = 4;
/// With fewer rows than this under the status, only the source and the events are shown.
const HEIGHT_FOR_THREE: usize = 16;
/// The events and the lowest panel take this many hundredths of the rest of the height.
const PERCENTS: (usize, usize) = (22, 26);
const PERCENTS_WITHOUT_SOURCE: (usize, usize) = (30, 34);

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let (height, gap) = (usize::from(area.height), canvas.gap());
    let status = status::lines(app, moment, area.width.into());
    canvas.lines(area, &status);
    let mut rest = split_top(area, status.len()).1;
    let mut take = |rows: usize| {
        let (taken, below) = split_top(rest, rows);
        rest = split_top(below, gap).1;
        taken
    };
    let focus =
        app.step_focus().filter(|_| !matches!(app.debugger.program, ProgramState::Entering));
    let Some(focus) = focus else { return output::draw(canvas, take(height)) };

    let device_rows = if height >= HEIGHT_FOR_DEVICE { DEVICE_ROWS + gap } else { 0 };
    let output_rows =
        if height >= HEIGHT_FOR_OUTPUT && app.terminal().is_some() { OUTPUT_ROWS + gap } else { 0 };
    let shared = height.saturating_sub(status.len() + device_rows + output_rows + 2 * gap);
    let is_wide = area.width >= WIDTH_FOR_VARIABLES;
    let has_time = app.covers().has_time();
    let (events_percent, lowest_percent) =
        if app.sources.are_all_unavailable() { PERCENTS_WITHOUT_SOURCE } else { PERCENTS };
    let event_rows = if has_time { (shared * events_percent).div_ceil(100) } else { 0 };
    let has_lowest = shared >= HEIGHT_FOR_THREE && (has_time || !is_wide);
    let lowest_rows = if has_lowest { (shared * lowest_percent).div_ceil(100) } else { 0 };

    if device_rows > 0 {
        gauge::draw_device(canvas, take(DEVICE_ROWS), moment);
    }
    let mut upper = take(shared - event_rows - lowest_rows);
    if is_wide {
        let widths = [Constraint::Fill(1), Constraint::Length(variables::width_in(area.width))];
        let [left, right] = Layout::horizontal(widths).spacing(3).areas(upper);
        variables::draw(canvas, right, moment, &focus);
        upper = left;
    }
    if moment.track.info.covers.advances_by_command() {
        steps::draw(canvas, upper, moment);
    } else {
        source::draw(canvas, upper, moment, &focus);
    }
    if has_time {
        events::draw(canvas, take(event_rows), moment);
    }
    if has_lowest && !is_wide && app.prefers_variables() {
        variables::draw(canvas, take(lowest_rows), moment, &focus);
    } else if has_lowest {
        timeline::draw(canvas, take(lowest_rows), moment, false);
    }
    if output_rows > 0 {
        output::draw(canvas, take(OUTPUT_ROWS));
    }
}

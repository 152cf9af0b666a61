//! Memory over steps or time: owners stacked in lanes, or blocks at their addresses.

mod axis;
mod axis_labels;
pub mod chart;
pub mod lifetimes;
mod placement;
mod plot;
mod stacked;
pub mod ticks;

use gpumem_analysis::query::{Grouping, series};
use gpumem_core::model::{format_duration, text};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;

use self::axis::{AxisUnit, TimelineAxis};
use self::plot::TimelineContext;
use self::ticks::GUTTER;
use super::canvas::{Canvas, join_caption, split_left, split_top, styled};
use super::legend;
use super::mouse::MouseTarget;
use super::paint::CellRow;
use super::theme::TextStyle;
use crate::app::{App, View};

pub use self::stacked::legend as legend_lines;

/// The legend's least width, which fits a role or a short name, and a size. It grows on a wide
/// screen, and more for call sites.
pub const LEGEND_WIDTH: usize = 23;
/// Below this width there is no legend.
pub const WIDTH_FOR_LEGEND: usize = 64;
/// A timeline with fewer rows than this shows the ranges or the phases instead of the axis's labels.
const ROWS_FOR_PHASES_AND_LABELS: usize = 10;

/// Splits the panel into the area of the charts and that of the legend.
fn columns_of(app: &App, area: Rect) -> (Rect, Rect) {
    let width = usize::from(area.width);
    let names_blocks = app.view == View::Timeline && app.timeline.shows_placement;
    let has_sites =
        app.covers().stacks && (names_blocks || app.owners.grouping() != Grouping::Role);
    let part = match (has_sites, names_blocks) {
        (true, true) => 4,
        (true, false) => 5,
        (false, _) => 7,
    };
    let legend = (width / part).max(LEGEND_WIDTH);
    let taken = if width < WIDTH_FOR_LEGEND { 0 } else { legend + 1 };
    let (pictures, rest) = split_left(area, width - taken);
    (split_left(pictures, GUTTER).1, split_left(rest, 1).1)
}

fn cursor_caption(app: &App, moment: Moment, unit: AxisUnit) -> String {
    let track = moment.track;
    match unit {
        _ if app.is_guided() => format!("by {unit}"),
        AxisUnit::Clock => {
            let period = track.period();
            let time = app.cursor_time().unwrap_or(period.end);
            format!("at {}", format_duration(time - period.start))
        }
        AxisUnit::Event => format!("event {} of {}", app.stop().index, app.stop().count - 1),
        AxisUnit::Step => {
            let done = track.steps_before(moment.position());
            format!("step {} of {}", done.saturating_sub(1), track.step_count() - 1)
        }
    }
}

fn caption(plot: &TimelineContext, scale: String) -> String {
    let TimelineContext { app, moment, axis, .. } = *plot;
    let track = moment.track;
    let mut parts = vec![scale];
    if track.gaps > 0 {
        parts.push(format!("{} events lost in {}", track.lost, text::count(track.gaps, "gap")));
    }
    parts.push(cursor_caption(app, moment, axis.unit));
    if track.stored_at.is_some() {
        parts.push("detail is read where the cursor goes".into());
    } else if track.evicted() > 0 {
        parts.push("only totals for older events".into());
    }
    if axis.magnification >= 1.05 {
        parts.push(format!("zoom {:.1}×", axis.magnification).replace(".0×", "×"));
    }
    parts.extend(app.bands().map(|_| legend::grouping(app)));
    parts.push(plot.key_to_marks());
    join_caption(parts)
}

/// Draws the timeline. Its vertical axis shows addresses if `by_address`, and otherwise bytes
/// stacked by owner.
pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment, by_address: bool) {
    let app = canvas.app;
    let track = moment.track;
    if !track.info.covers.has_time() {
        let words = "This file holds one moment, so it has no timeline.";
        return canvas.empty_panel(area, "Timeline", words);
    }
    let inside = split_top(area, 1).1;
    let (charts, beside) = columns_of(app, inside);
    let axis = TimelineAxis::new(app, track, usize::from(charts.width).max(1));
    let heights = series::column_totals(track, &axis.columns);
    let is_sandbox = track.info.covers.advances_by_command();
    let hides_future = app.hides_future();
    let past = axis.columns.partition_point(|column| column.events.start < moment.position());
    let is_at_rest = app.cursor.follows_end() && (is_sandbox || app.timeline_extent().is_live);
    let cursor = axis.cursor.filter(|_| !is_at_rest && !hides_future);
    let dims_future = is_sandbox && !hides_future && !app.cursor.follows_end();
    let future = if dims_future { past } else { usize::MAX };
    let plot = TimelineContext { app, moment, axis: &axis, heights: &heights, cursor, future };

    let mut label_rows = Vec::from_iter(axis_labels::ranges(app, track, &axis));
    let has_room = |taken: usize| {
        taken == 0 || usize::from(inside.height) + 1 >= ROWS_FOR_PHASES_AND_LABELS + taken
    };
    if has_room(label_rows.len()) {
        label_rows.extend(axis_labels::phases(app, &heights));
    }
    if has_room(label_rows.len()) {
        label_rows.push(axis_labels::labels(app, track, &axis));
    }
    let rows = usize::from(inside.height).saturating_sub(label_rows.len()).max(1);
    let (drawn, scale) = match by_address {
        true => placement::rows(&plot, rows, beside.width.into()),
        false => (stacked::rows(&plot, rows, beside.width.into()), String::new()),
    };
    let has_focus = app.view == View::Overview && app.timeline.has_focus;
    let title = if by_address { "Addresses over time" } else { "Timeline" };
    let style = if has_focus { TextStyle::Accent } else { TextStyle::Strong };
    canvas.title_bar(area, &[styled(style, title)], &caption(&plot, scale));
    canvas.lines(inside, &drawn.charts);
    canvas.lines(beside, &drawn.legend);
    let (charts, below) = split_top(charts, rows);
    canvas.lines(below, &Vec::from_iter(label_rows.iter().map(CellRow::line)));
    if !by_address {
        canvas.line(split_top(inside, rows).1, 0, &[ticks::zero()]);
    }
    // A click goes to the moment that the column shows.
    let positions = heights.iter().zip(&axis.columns);
    let positions =
        positions.map(|(height, column)| if is_sandbox { column.events.end } else { height.peak });
    canvas.targets.push((charts, MouseTarget::Timeline(positions.collect())));
    canvas.targets.push((below, MouseTarget::TimeAxis));
}

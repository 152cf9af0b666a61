//! The Events panel, which lists the allocations, frees, OOMs and copies around the cursor.

use gpumem_analysis::debug::{EventAction, EventSummary, MemoryEvent, event_number};
use gpumem_analysis::query::TrackAnalysis;
use gpumem_core::model::Bytes;
use gpumem_core::store::{Moment, Track};
use ratatui::layout::Rect;

use crate::app::{App, UserAction};
use crate::ui::canvas::{
    Canvas, StyledLine, faint, fit_ends, fit_width, join_caption, plain, styled, warning,
};
use crate::ui::legend::swatch;
use crate::ui::paint::FillKind;
use crate::ui::theme::TextStyle;

/// While small events are hidden, the list looks this far on each side of the cursor.
const FARTHEST: u64 = 100_000;
/// The marker, the action, the size and the swatch take this many columns, with their gaps.
const FIXED_WIDTH: usize = 22;
const ROLE_WIDTH: usize = 11;
const SHAPE_WIDTH: usize = 20;
const LEAST_SITE_WIDTH: usize = 19;
const LEAST_MODULE_WIDTH: usize = 18;
/// This fits "back to the cache, after 1234 events".
const ACTION_WIDTH: usize = 36;

/// The width of each column, with the gap after it. One that does not fit has none.
struct Columns {
    number: usize,
    role: usize,
    shape: usize,
    module: usize,
    site: usize,
}

impl Columns {
    /// The widths depend on the track and not on its rows, so that they hold still as it is stepped.
    fn new(width: usize, track: &Track, analysis: &TrackAnalysis) -> Self {
        let number = event_number(track, track.end()).to_string().len().max(3);
        let mut spare =
            width.saturating_sub(number + FIXED_WIDTH + LEAST_SITE_WIDTH + ACTION_WIDTH);
        let mut take = |wanted: usize, is_known: bool| {
            let taken = if is_known && wanted <= spare { wanted } else { 0 };
            spare -= taken;
            taken
        };
        let is_annotated = track.annotations().next().is_some();
        let role = take(ROLE_WIDTH, analysis.has_roles());
        let module = take(LEAST_MODULE_WIDTH, is_annotated && analysis.infers_roles());
        let shape = take(SHAPE_WIDTH, is_annotated);
        let more = (spare / 3).min(LEAST_SITE_WIDTH);
        Self {
            number,
            role,
            shape,
            module: if module > 0 { module + more } else { 0 },
            site: LEAST_SITE_WIDTH + more,
        }
    }
}

/// Fits text to a column, with a gap after it. The end of a module's path or of a site says most.
fn cell(text: Option<&str>, width: usize) -> String {
    if width == 0 { String::new() } else { fit_ends(text.unwrap_or_default(), width - 1) + " " }
}

fn row(
    app: &App,
    moment: Moment,
    event: &MemoryEvent,
    summary: &EventSummary,
    columns: &Columns,
    style: TextStyle,
) -> StyledLine {
    let is_oom = event.action == EventAction::Oom;
    let own_style = if is_oom { TextStyle::Bad } else { style };
    let fill = event
        .live_block(moment.track)
        .map(|it| FillKind::of_object(it.object.kind, it.born, app.bands()));
    let quiet = if style == TextStyle::Strong { TextStyle::Plain } else { TextStyle::Faint };
    vec![
        warning(if style == TextStyle::Strong { "▶ " } else { "  " }),
        faint(format!("{:>1$} ", summary.number, columns.number)),
        styled(
            own_style,
            format!("{} {:>11} ", fit_width(&summary.action.to_string(), 5), summary.signed_size()),
        ),
        fill.map_or_else(|| plain(" "), swatch),
        styled(
            quiet,
            format!(" {}", cell(summary.role.map(|it| it.to_string()).as_deref(), columns.role)),
        ),
        styled(quiet, cell(summary.tensor_type().as_deref(), columns.shape)),
        styled(style, cell(summary.module.as_deref(), columns.module)),
        styled(style, cell(Some(&summary.brief_site), columns.site)),
        styled(if is_oom { own_style } else { quiet }, app.step_view.action(moment.track, event)),
    ]
}

/// Returns what the current event's row has no column for.
fn left_over(summary: &EventSummary, columns: &Columns) -> String {
    let parts = [
        summary.role.filter(|_| columns.role == 0).map(|role| role.to_string()),
        summary.tensor_type().filter(|_| columns.shape == 0),
        summary.module.clone().filter(|it| it.len() >= columns.module),
    ];
    join_caption(parts.into_iter().flatten())
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let (track, position, least) = (moment.track, app.position(), app.debugger.least);
    let Some(analysis) = app.analysis() else { return };
    let height = usize::from(area.height).saturating_sub(1);
    let detailed = track
        .detailed_ranges()
        .find(|it| it.start <= position && position <= it.end)
        .unwrap_or(position..position);
    let earlier =
        MemoryEvent::among(track, detailed.start.max(position - FARTHEST)..position).rev();
    // The current event is listed however small it is.
    let earlier =
        earlier.enumerate().filter(|(back, event)| *back == 0 || event.is_at_least(least));
    let mut events: Vec<_> = earlier.map(|(_, event)| event).take(height).collect();
    let later = MemoryEvent::among(track, position..detailed.end.min(position + FARTHEST));
    let wanted_later = (height / 3).max(height - events.len());
    let later: Vec<_> = later.filter(|event| event.is_at_least(least)).take(wanted_later).collect();
    events.truncate(height - later.len());
    events.reverse();
    let current = events.len().checked_sub(1);
    events.extend(later);

    let last = event_number(track, track.end());
    let summaries: Vec<_> =
        events.iter().map(|event| EventSummary::of(track, analysis, event)).collect();
    let columns = Columns::new(area.width.into(), track, analysis);
    let caption = [
        current.map_or_else(String::new, |row| left_over(&summaries[row], &columns)),
        if least > Bytes::ZERO { format!("{} and over", least.brief()) } else { String::new() },
        format!("{} of {last}", event_number(track, position)),
    ];
    let inside = canvas.panel(area, "Events", &join_caption(caption));
    if events.is_empty() {
        return canvas.note(inside, "No block has been allocated or freed.");
    }
    for (index, (event, summary)) in events.iter().zip(&summaries).enumerate() {
        let style = match Some(index).cmp(&current) {
            std::cmp::Ordering::Less => TextStyle::Plain,
            std::cmp::Ordering::Equal => TextStyle::Strong,
            std::cmp::Ordering::Greater => TextStyle::Faint,
        };
        canvas.line(inside, index, &row(app, moment, event, summary, &columns, style));
        canvas.target(inside, index, UserAction::Seek(event.id + 1));
    }
    if let Some(row) = current {
        canvas.shade_row(inside, row);
    }
}

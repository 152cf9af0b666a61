//! The Lifetimes panel, which draws a bar from each block's allocation to its free, on the
//! timeline's axis.

use gpumem_analysis::query::{BlockLifetime, lifetimes};
use gpumem_core::model::EventId;
use gpumem_core::store::Moment;
use ratatui::layout::Rect;

use super::axis::TimelineAxis;
use super::columns_of;
use super::ticks::GUTTER;
use crate::app::View;
use crate::ui::canvas::{Canvas, faint, fit_site, part_shown, split_top, styled};
use crate::ui::map::is_highlighted;
use crate::ui::paint::{CellRow, FillKind};
use crate::ui::theme::TextStyle;

fn bar(life: &BlockLifetime, axis: &TimelineAxis, fill_kind: FillKind) -> CellRow {
    let width = axis.columns.len();
    let columns_before = |id| axis.columns.partition_point(|column| column.events.end <= id);
    let start = columns_before(life.made.born).min(width - 1);
    let end = columns_before(life.end.unwrap_or(EventId::NEVER)).max(start + 1);
    let mut cell_row = CellRow::blank(width);
    cell_row.overwrite(start, TextStyle::ColourOf(fill_kind), &"━".repeat(end - start));
    // A dotted line leads the eye to the name.
    cell_row.overwrite(end, TextStyle::Border, &"┄".repeat(width - end));
    cell_row
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let inside = split_top(area, 1).1;
    let (bars, names) = columns_of(app, inside);
    let axis = TimelineAxis::new(app, moment.track, usize::from(bars.width).max(1));
    let rows = usize::from(inside.height);
    // Other views scroll to the highlighted block, which may be anywhere in the list.
    let most = if app.view == View::Timeline { app.row.saturating_add(rows) } else { usize::MAX };
    let found = lifetimes(moment, axis.events(), most);
    let all = found.count;
    let hidden = all.saturating_sub(rows);
    let lit = found.lifetimes.iter().position(|life| is_highlighted(app, life.made.object, moment));
    let first = if app.view == View::Timeline {
        canvas.metrics.page_hidden = Some(hidden);
        app.row.min(hidden)
    } else {
        lit.map_or(0, |lit| (lit + 1).saturating_sub(rows))
    };
    let scope = if found.has_all_in_view { "" } else { " of what is alive at the cursor" };
    let part = part_shown(&(first..first + rows), all);
    let comma = if part.is_empty() { "" } else { ", " };
    canvas.panel(area, &format!("Lifetimes{scope}"), &format!("{part}{comma}the largest first"));
    if all == 0 {
        canvas.note(inside, "No allocation is in view.");
    }
    for (row, life) in found.lifetimes.iter().skip(first).take(rows).enumerate() {
        let object = life.made.object;
        let style = match life.is_alive {
            _ if is_highlighted(app, object, moment) => TextStyle::Highlighted,
            true => TextStyle::Plain,
            false => TextStyle::Faint,
        };
        let size = object.size.brief();
        canvas.line(inside, row, &[faint(format!("{size:>0$}", GUTTER - 1))]);
        let fill_kind = FillKind::of_object(object.kind, life.made.born, app.bands());
        canvas.line(bars, row, &bar(life, &axis, fill_kind).line());
        let name = fit_site(&app.name(life.made), names.width.into());
        canvas.line(names, row, &[styled(style, name.trim_end())]);
    }
}

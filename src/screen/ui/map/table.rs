//! Draws the map as a table, with an address, a size and a bar to scale in each row.

use gpumem_analysis::query::Contents;
use gpumem_core::model::{Address, Bytes, EventId, Kind, Object, State, Symbol, text};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::{Fills, is_lit, paint};
use crate::app::{Action, App, Row, RowKind, Zoom};
use crate::ui::bar::{self, Measure};
use crate::ui::canvas::{Canvas, Line, fit, part_shown, piece, remark, window};
use crate::ui::detail::label;
use crate::ui::paint::{Blend, Ribbon, Stuff};
use crate::ui::theme::Ink;

/// The width of the address column, including its gap.
const ADDRESS_WIDTH: usize = 17;
const SIZE_WIDTH: usize = 11;
/// The columns taken by the marker, and by the spaces after the name and before the remark.
const GAPS: usize = 4;
/// The name column is at least this wide, so that the bars do not move as short names come and go.
const LEAST_NAME_WIDTH: usize = 12;
/// The widest remark, which fits a driver call's name.
const MOST_REMARK_WIDTH: usize = 24;
/// From this width, addresses and remarks together still leave a useful bar.
const WIDTH_FOR_ADDRESSES: usize = 76;

/// Returns the most useful fact about a row: its state, else its contents, else the call that
/// allocated it.
fn remark_on(object: &Object, app: &App, moment: Moment) -> (Ink, String) {
    let names = &moment.track.names;
    let Contents { used, blocks, pending, only, .. } =
        Contents::of(object, app.map.atlas.children(object.id));
    match (object.state, only) {
        (State::Pending | State::Destroyed | State::Busy, _) => {
            (Ink::Warning, object.state.remark().into())
        }
        _ if !pending.is_zero() => (Ink::Warning, State::Pending.remark().into()),
        (State::Permanent, _) if blocks == 0 => (Ink::Faint, object.state.remark().into()),
        (_, Some(only)) if only.name != Symbol::default() => {
            (Ink::Faint, format!("{} {used}", names.text(only.name)))
        }
        _ if blocks > 0 => (Ink::Faint, format!("{used} in {}", text::count(blocks, "block"))),
        _ if object.kind == Kind::Segment
            && object.pool != Symbol::default()
            && object.has_address() =>
        {
            (Ink::Faint, "all idle".into())
        }
        _ => (Ink::Faint, names.call(object.origin).into()),
    }
}

/// The column widths and the bar scale of the map's table.
struct Columns {
    has_address: bool,
    name: usize,
    bar: usize,
    remark: usize,
    /// The size that the full bar stands for.
    scale: Bytes,
}

/// Returns an object's bar, which shows the blocks inside it.
fn object_bar(object: &Object, columns: &Columns, app: &App, moment: Moment) -> Line {
    let atlas = &app.map.atlas;
    let Some(first) = atlas.find(object.id).filter(|_| object.parent.is_none()) else {
        let born = moment.object(object.id).map_or(EventId::FIRST, |alive| alive.born);
        let stuff = match object.state {
            State::Pending => Stuff::Pending,
            _ => Stuff::of_object(object.kind, born, app.bands()),
        };
        return bar::simple(object.size, columns.scale, columns.bar, stuff);
    };
    let measure = Measure::new(columns.scale, columns.bar);
    let mut blend = Blend::row(columns.bar);
    let mut start = Bytes::ZERO;
    for (index, piece) in (first..).zip(atlas.pieces_of(object.id)) {
        let end = start + piece.extent.size;
        let cells = measure.range(start..end);
        let fill = Fills::new(app).of(index, &cells);
        paint(&mut blend, piece, cells, fill);
        start = end;
    }
    Ribbon::new(blend.take()).line()
}

fn row_line(row: &Row, is_chosen: bool, columns: &Columns, app: &App, moment: Moment) -> Line {
    let plain = |stuff: Stuff| bar::simple(row.extent.size, columns.scale, columns.bar, stuff);
    let (ink, bar, remark) = match &row.kind {
        RowKind::Object(object) => {
            let ink = if is_lit(app, object, moment) { Ink::Lit } else { Ink::Plain };
            (ink, object_bar(object, columns, app, moment), remark_on(object, app, moment))
        }
        RowKind::Ranges(largest, count, _) => {
            let remark = match moment.track.names.call(largest.origin) {
                "" => text::count(*count, "range"),
                call => call.into(),
            };
            (Ink::Faint, plain(Stuff::Context), (Ink::Faint, remark))
        }
        &RowKind::Gap(share, _) => {
            (Ink::Of(share.into()), plain(share.into()), (Ink::Faint, String::new()))
        }
        RowKind::Holes { count, largest } => {
            let folded = vec![piece(Ink::Border, format!("{:┄^1$}", " folded ", columns.bar))];
            let bar = if row.extent.size > columns.scale { folded } else { plain(Stuff::Free) };
            let remark = if *count > 1 { format!("largest {largest}") } else { String::new() };
            (Ink::Faint, bar, (Ink::Faint, remark))
        }
    };
    let mut line = vec![piece(Ink::Accent, if is_chosen { "▸" } else { " " })];
    if columns.has_address {
        let has_one =
            row.extent.start != Address::NULL && !matches!(row.kind, RowKind::Holes { .. });
        let address = if has_one { row.extent.start.to_string() } else { String::new() };
        line.push(piece(Ink::Faint, fit(&address, ADDRESS_WIDTH)));
    }
    let label = fit(&label(row, app, moment), columns.name);
    let padding = " ".repeat(label.len() - label.trim_end().len() + 1);
    line.extend([piece(ink, label.trim_end()), piece(Ink::Plain, padding)]);
    line.extend(bar);
    let is_stream = row.object().is_some_and(|object| object.kind == Kind::Stream);
    let size = if is_stream { String::new() } else { row.extent.size.to_string() };
    line.push(piece(Ink::Plain, format!("{size:>SIZE_WIDTH$}")));
    line.push(piece(remark.0, format!("  {}", fit(&remark.1, columns.remark))));
    line
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let table = &app.map.table;
    let step = |zoom: &Zoom| match zoom {
        Zoom::Object(id) => moment.object(*id).map_or_else(String::new, |alive| app.name(alive)),
        Zoom::Ranges(_) => "ranges".into(),
    };
    let path: Vec<_> =
        ["Address space".to_owned()].into_iter().chain(table.zoom.iter().map(step)).collect();
    let visible =
        window(table.rows.len(), table.selected, usize::from(area.height).saturating_sub(1));
    let shown = &table.rows[visible.clone()];

    let width = usize::from(area.width);
    let has_address = moment.track.info.covers.has_time() && width >= WIDTH_FOR_ADDRESSES;
    let longest = shown.iter().map(|row| label(row, app, moment).width()).max().unwrap_or(0);
    let name = longest.min(width / 3).max(LEAST_NAME_WIDTH);
    let remark_width = MOST_REMARK_WIDTH.min(width / 4);
    let taken =
        name + remark_width + SIZE_WIDTH + GAPS + if has_address { ADDRESS_WIDTH } else { 0 };
    let held = table.rows.iter().filter(|row| !matches!(row.kind, RowKind::Holes { .. }));
    let scale = held.map(|row| row.extent.size).max().unwrap_or_default();
    let bar = width.saturating_sub(taken).max(1);
    let columns = Columns { has_address, name, bar, remark: remark_width, scale };

    let part = part_shown(&visible, table.rows.len());
    let inside =
        canvas.panel(area, &path.join(" › "), &remark([part, format!("a full bar is {scale}")]));
    if shown.is_empty() {
        canvas.paragraph(inside, Ink::Faint, super::field::why_empty(moment));
    }
    for (place, (index, row)) in visible.zip(shown).enumerate() {
        let is_chosen = index == table.selected && app.presentation().marks_selection;
        canvas.line(inside, place, &row_line(row, is_chosen, &columns, app, moment));
        canvas.target(inside, place, Action::SelectRow(index));
    }
}

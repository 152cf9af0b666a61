//! Draws the map as a table, with an address, a size and a bar to scale in each row.

use gpumem_analysis::query::SegmentContents;
use gpumem_core::model::{Address, Bytes, EventId, Object, ObjectKind, ObjectState, Symbol, text};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::{MapColours, is_highlighted, paint};
use crate::app::{App, MapRow, MapRowKind, TableZoom, UserAction};
use crate::ui::bar::{self, CellScale};
use crate::ui::canvas::{
    Canvas, StyledLine, StyledText, accent, faint, fit_width, join_caption, part_shown, plain,
    styled, visible_rows, warning,
};
use crate::ui::detail::label;
use crate::ui::paint::{CellRow, FillKind, Rasterizer};
use crate::ui::theme::TextStyle;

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
fn remark_on(object: &Object, app: &App, moment: Moment) -> StyledText {
    let names = &moment.track.names;
    let SegmentContents { used, blocks, pending, only, .. } =
        SegmentContents::of(object, app.map.layout.children(object.id));
    let is_pool_segment = object.kind == ObjectKind::Segment && object.pool != Symbol::default();
    match (object.state, only) {
        (ObjectState::Pending | ObjectState::Destroyed | ObjectState::Busy, _) => {
            warning(object.state.remark())
        }
        _ if !pending.is_zero() => warning(ObjectState::Pending.remark()),
        (ObjectState::Permanent, _) if blocks == 0 => faint(object.state.remark()),
        (_, Some(only)) if only.name != Symbol::default() => {
            faint(format!("{} {used}", names.text(only.name)))
        }
        _ if blocks > 0 => faint(format!("{used} in {}", text::count(blocks, "block"))),
        _ if is_pool_segment && object.has_address() => faint("all idle"),
        _ => faint(names.call(object.origin)),
    }
}

/// The column widths and the bar scale of the map's table.
struct MapColumns {
    has_address: bool,
    name: usize,
    bar: usize,
    remark: usize,
    /// The size that the full bar stands for.
    scale: Bytes,
}

/// Returns an object's bar, which shows the blocks inside it.
fn object_bar(object: &Object, columns: &MapColumns, app: &App, moment: Moment) -> StyledLine {
    let layout = &app.map.layout;
    let Some(first) = layout.find(object.id).filter(|_| object.parent.is_none()) else {
        let born = moment.object(object.id).map_or(EventId::FIRST, |alive| alive.born);
        let fill_kind = match object.state {
            ObjectState::Pending => FillKind::Pending,
            _ => FillKind::of_object(object.kind, born, app.bands()),
        };
        return bar::simple(object.size, columns.scale, columns.bar, fill_kind);
    };
    let cell_scale = CellScale::new(columns.scale, columns.bar);
    let mut rasterizer = Rasterizer::row(columns.bar);
    let mut start = Bytes::ZERO;
    for (index, piece) in (first..).zip(layout.pieces_of(object.id)) {
        let end = start + piece.extent.size;
        let cells = cell_scale.range(start..end);
        let fill = MapColours::new(app).of(index, &cells);
        paint(&mut rasterizer, piece, cells, fill);
        start = end;
    }
    CellRow::new(rasterizer.take()).line()
}

fn row_line(row: &MapRow, columns: &MapColumns, app: &App, moment: Moment) -> StyledLine {
    let bar_of = |kind: FillKind| bar::simple(row.extent.size, columns.scale, columns.bar, kind);
    let (style, bar, remark) = match &row.kind {
        MapRowKind::Object(object) => {
            let is_lit = is_highlighted(app, object, moment);
            let style = if is_lit { TextStyle::Highlighted } else { TextStyle::Plain };
            (style, object_bar(object, columns, app, moment), remark_on(object, app, moment))
        }
        MapRowKind::Ranges(largest, count, _) => {
            let call = moment.track.names.call(largest.origin);
            let remark = if call.is_empty() { text::count(*count, "range") } else { call.into() };
            (TextStyle::Faint, bar_of(FillKind::Context), faint(remark))
        }
        &MapRowKind::Gap(it, _) => (TextStyle::ColourOf(it.into()), bar_of(it.into()), faint("")),
        MapRowKind::Holes { count, largest } => {
            let folded = styled(TextStyle::Border, format!("{:┄^1$}", " folded ", columns.bar));
            let bar =
                if row.extent.size > columns.scale { vec![folded] } else { bar_of(FillKind::Free) };
            let remark = if *count > 1 { format!("largest {largest}") } else { String::new() };
            (TextStyle::Faint, bar, faint(remark))
        }
    };
    let mut line = StyledLine::new();
    if columns.has_address {
        let has_one =
            row.extent.start != Address::NULL && !matches!(row.kind, MapRowKind::Holes { .. });
        let address = if has_one { row.extent.start.to_string() } else { String::new() };
        line.push(faint(fit_width(&address, ADDRESS_WIDTH)));
    }
    let label = fit_width(&label(row, app, moment), columns.name);
    let padding = " ".repeat(label.len() - label.trim_end().len() + 1);
    line.extend([styled(style, label.trim_end()), plain(padding)]);
    line.extend(bar);
    let is_stream = row.object().is_some_and(|object| object.kind == ObjectKind::Stream);
    let size = if is_stream { String::new() } else { row.extent.size.to_string() };
    line.push(plain(format!("{size:>SIZE_WIDTH$}")));
    line.push(styled(remark.0, format!("  {}", fit_width(&remark.1, columns.remark))));
    line
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let table = &app.map.table;
    let step = |zoom: &TableZoom| match zoom {
        TableZoom::Object(id) => moment.object(*id).map(|it| app.name(it)).unwrap_or_default(),
        TableZoom::Ranges(_) => "ranges".into(),
    };
    let path: Vec<_> =
        ["Address space".to_owned()].into_iter().chain(table.zoom.iter().map(step)).collect();
    let visible =
        visible_rows(table.rows.len(), table.selected, usize::from(area.height).saturating_sub(1));
    let shown = &table.rows[visible.clone()];

    let width = usize::from(area.width);
    let has_address = moment.track.info.covers.has_time() && width >= WIDTH_FOR_ADDRESSES;
    let longest = shown.iter().map(|row| label(row, app, moment).width()).max().unwrap_or(0);
    let name = longest.min(width / 3).max(LEAST_NAME_WIDTH);
    let remark_width = MOST_REMARK_WIDTH.min(width / 4);
    let taken =
        name + remark_width + SIZE_WIDTH + GAPS + if has_address { ADDRESS_WIDTH } else { 0 };
    let held = table.rows.iter().filter(|row| !matches!(row.kind, MapRowKind::Holes { .. }));
    let scale = held.map(|row| row.extent.size).max().unwrap_or_default();
    let bar = width.saturating_sub(taken).max(1);
    let columns = MapColumns { has_address, name, bar, remark: remark_width, scale };

    let part = part_shown(&visible, table.rows.len());
    let caption = join_caption([part, format!("a full bar is {scale}")]);
    let inside = canvas.panel(area, &path.join(" › "), &caption);
    if shown.is_empty() {
        canvas.note(inside, super::grid::why_empty(moment));
    }
    for (place, (index, row)) in visible.zip(shown).enumerate() {
        let is_chosen = index == table.selected && !app.is_guided();
        let mut line = row_line(row, &columns, app, moment);
        line.insert(0, accent(if is_chosen { "▸" } else { " " }));
        canvas.line(inside, place, &line);
        canvas.target(inside, place, UserAction::SelectRow(index));
    }
}

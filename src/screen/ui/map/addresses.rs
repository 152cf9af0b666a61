//! The Addresses panel, which shows all reserved virtual address space to scale, beside the size of
//! the GPU's memory.

use std::ops::Range;

use gpumem_analysis::query::reservation_bar::{
    ReservationSpan, reservation_spans, reserved_and_committed, small_space,
};
use gpumem_analysis::query::sections::RootGroup;
use gpumem_core::model::{Bytes, text};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::{MapColours, family_name, paint};
use crate::app::{App, View};
use crate::ui::bar::CellScale;
use crate::ui::canvas::{Canvas, join_caption};
use crate::ui::paint::{CellRow, FillKind, Rasterizer};
use crate::ui::theme::{LabelStyle, TextStyle};

/// The width of a hole that is not drawn to scale, which fits "//126.3 TiB//".
const FOLD_WIDTH: usize = 13;

/// Paints the bar. Returns it with the cells that each span covers, and the cell of the map's
/// selection.
fn strip(
    app: &App,
    spans: &[ReservationSpan],
    scale: CellScale,
    width: usize,
) -> (CellRow, Vec<Range<f64>>, Option<f64>) {
    let pieces = app.map.layout.pieces();
    let spot = app.map.viewport.spot();
    let mut rasterizer = Rasterizer::row(width);
    let fills = MapColours::new(app);
    let mut places = Vec::new();
    let mut cursor = None;
    let mut start = 0.0;
    for span in spans {
        let length = if span.is_folded { FOLD_WIDTH as f64 } else { scale.cells(span.size) };
        let mut end = start;
        for &index in span.pieces.iter().filter(|_| !span.is_folded) {
            let cells = end..end + scale.cells(pieces[index].extent.size);
            if index == spot.piece {
                cursor = Some(end + scale.cells(spot.offset));
            }
            end = cells.end;
            if span.family != Some(RootGroup::Ranges) {
                let fill = fills.of(index, &cells);
                paint(&mut rasterizer, &pieces[index], cells, fill);
            }
        }
        if span.family == Some(RootGroup::Ranges) {
            rasterizer.add(start..start + length, FillKind::Context);
        }
        places.push(start..start + length);
        start += length;
    }
    (CellRow::new(rasterizer.take()), places, cursor)
}

/// Labels a span of the bar, and returns whether the label fit.
fn label(rows: &mut [CellRow], cells: &Range<f64>, span: &ReservationSpan, name: &str) -> bool {
    let ReservationSpan { size, committed, .. } = span;
    let (tone, names, figures) = match span.family {
        None if span.is_folded => {
            let folded = |words: &str| vec![format!("╱{words:^0$}╱", FOLD_WIDTH - 4)];
            (LabelStyle::Faint, folded("hole"), folded(&size.to_string()))
        }
        None => (LabelStyle::Faint, vec!["hole".into()], vec![size.to_string()]),
        Some(RootGroup::Ranges) => {
            (LabelStyle::Plain, vec![name.into(), "driver".into()], vec![size.to_string()])
        }
        Some(_) => {
            let both = format!("{size} reserved, {committed} committed");
            let sizes = match *committed {
                _ if committed >= size => vec![format!("{size} committed")],
                Bytes::ZERO => vec![both, format!("{size} reserved")],
                _ => vec![both, format!("{committed} of {size}")],
            };
            (LabelStyle::Strong, vec![name.into()], [sizes, vec![size.to_string()]].concat())
        }
    };
    match rows {
        [] => false,
        [only] if span.is_folded => only.label(cells.clone(), tone, &figures),
        [only] => {
            let with_figures = figures.iter().map(|figure| format!("{} {figure}", names[0]));
            let labels: Vec<_> = with_figures.chain(names.clone()).collect();
            only.label(cells.clone(), tone, &labels)
        }
        [upper, lower, ..] => {
            let is_named = upper.label(cells.clone(), tone, &names);
            let tone = if tone == LabelStyle::Faint { tone } else { LabelStyle::Plain };
            is_named && (lower.label(cells.clone(), tone, &figures) || span.family.is_none())
        }
    }
}

/// Draws a bracket as long as the GPU's memory, such as "└── the GPU, 79.2 GiB ──┘".
fn bracket(ruler: &mut CellRow, cells: f64, words: &str) {
    let length = (cells.round() as usize).min(ruler.width());
    let padded = format!(" {words} ");
    let bracket = match length {
        _ if length >= padded.width() + 2 => format!("└{padded:─^0$}┘", length - 2),
        2.. => format!("└{}┘ {words}", "─".repeat(length - 2)),
        _ => format!("╵ {words}"),
    };
    ruler.overwrite(0, TextStyle::Faint, &bracket);
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let account = app.account(moment).addresses;
    let space = small_space(moment.track);
    let spans = reservation_spans(&app.map.layout, account.reserved, space.is_some());
    let (reserved, committed) = reserved_and_committed(&spans);
    let width = usize::from(area.width);
    let rows = usize::from(area.height).saturating_sub(2).max(1);
    let has_fold = spans.iter().any(|span| span.is_folded);
    let gpu = moment.device_total();
    let bounds = [space, account.limit, gpu].into_iter().flatten();
    let fold = if has_fold { FOLD_WIDTH } else { 0 };
    let scale = CellScale::new(bounds.fold(reserved, Bytes::max), width - fold);
    let figures = match (space, account.limit) {
        (_, Some(limit)) => format!("{reserved} reserved, of a limit of {limit}"),
        (Some(space), _) => format!("{reserved} reserved, of {space}"),
        (None, None) if app.bands().is_none() => format!("{reserved} reserved"),
        (None, None) => format!("{reserved} reserved, {committed} committed"),
    };
    let holes = app.map.layout.hole_count();
    let left_out = (space.is_none() && holes > 0).then(|| holes - usize::from(has_fold));
    let folded = left_out.map_or_else(String::new, |it| text::count(it, "hole") + " left out");
    let inside = canvas.panel(area, "Addresses", &join_caption([figures, scale.caption(), folded]));

    let (bar, places, cursor) = strip(app, &spans, scale, width);
    let mut rows = vec![bar; rows];
    let mut ruler = CellRow::blank(width);
    let cursor = cursor.filter(|_| app.view == View::Map && !app.map.is_table);
    if let Some(gpu) = gpu {
        bracket(&mut ruler, scale.cells(gpu), &format!("the GPU, {gpu}"));
    }
    if let Some(limit) = account.limit {
        let column = ((scale.cells(limit) + fold as f64) as usize).min(width - 1);
        if ruler.overwrite(column, TextStyle::Warning, "↑") {
            ruler.annotate(column, TextStyle::Warning, "limit");
        }
    }
    for (span, cells) in spans.iter().zip(&places) {
        let name = span.family.map(|family| family_name(app, moment, family)).unwrap_or_default();
        let is_named = label(&mut rows, cells, span, &name);
        let column = (((cells.start + cells.end) / 2.0) as usize).min(width - 1);
        if !is_named && !name.is_empty() {
            let name = if span.family == Some(RootGroup::Ranges) { "driver" } else { &name };
            let before = column.checked_sub(name.width() + 1);
            if !before.is_some_and(|at| ruler.overwrite(at, TextStyle::Faint, &format!(" {name}↑")))
            {
                ruler.overwrite(column, TextStyle::Faint, &format!("↑{name} "));
            }
        }
    }
    if let Some((cursor, row)) = cursor.zip(rows.last_mut()) {
        row.overwrite((cursor as usize).min(width - 1), TextStyle::Highlighted, "◆");
    }
    let lines: Vec<_> = rows.iter().chain([&ruler]).map(CellRow::line).collect();
    canvas.lines(inside, &lines);
}

//! Charts of an OOM: the request sticking out of the memory that it had to fit in, or beside the
//! free pieces that were each too small.

use gpumem_core::model::{
    BlockingAllocation, Bytes, EventId, FreeFragments, ObjectKind, OomGauge, UsageCategory, text,
};

use super::bar::{BarHighlights, CellScale, StackedBar};
use super::canvas::{StyledLine, faint, fit_site};
use super::gauge::{arrange_slices, with_cache_named};
use super::legend;
use super::paint::{CellRow, FillKind, Rasterizer, Shade};
use super::theme::{LabelStyle, TextStyle};
use crate::app::App;

/// The columns kept on the right for "◂ addresses 1024.0 GiB", or for the shortfall.
const MARGIN: usize = 20;
/// A request of more than this many times the capacity is cut off, so that the capacity stays
/// visible.
const MAX_REQUEST_RATIO: u64 = 4;
/// Returns a scale on which `room` ends at a cell's edge, so that even the smallest shortfall shows
/// beyond it.
fn scale_for(room: Bytes, end: Bytes, width: usize) -> CellScale {
    let whole = end.clamp(room, room * MAX_REQUEST_RATIO);
    CellScale::new(room, ((room.fraction_of(whole) * width as f64) as usize).max(1))
}

/// Draws the request from `start` to `end`. The part beyond `room` is the shortfall.
fn request_row(
    scale: CellScale,
    width: usize,
    [start, end, room]: [Bytes; 3],
    words: [String; 2],
) -> CellRow {
    let edge = room.clamp(start, end.max(start));
    let is_cut_off = end > room * MAX_REQUEST_RATIO;
    let shown = scale.range(start..end.min(room * MAX_REQUEST_RATIO));
    let mut rasterizer = Rasterizer::row(width);
    rasterizer.add(scale.range(start..edge), FillKind::Request);
    rasterizer.add(scale.cells(edge)..shown.end, FillKind::Shortfall);
    let mut cell_row = CellRow::new(rasterizer.take());
    let after = shown.end.ceil() as usize;
    let [request, mut outcome] = words;
    if is_cut_off {
        outcome += " ▶";
    }
    if !cell_row.place(scale.cells(edge)..shown.end, LabelStyle::Strong, &outcome)
        && !cell_row.overwrite(after, TextStyle::Bad, &format!(" {outcome}"))
    {
        cell_row.annotate(shown.start as usize, TextStyle::Bad, &outcome);
    }
    if !cell_row.place(shown.clone(), LabelStyle::Strong, &request) {
        let before = (shown.start as usize).saturating_sub(request.chars().count() + 1);
        cell_row.overwrite(before, TextStyle::Bad, &request);
    }
    cell_row
}

/// Returns a bar of what ran out in `rows` rows, the request under it if `with_request`, and a
/// legend. `position` is the moment just after the OOM.
pub fn gauge_lines(
    app: &App,
    gauge: &OomGauge,
    position: EventId,
    width: usize,
    rows: usize,
    with_request: bool,
) -> Vec<StyledLine> {
    let neighbours = app.moment().map(|moment| app.named_neighbours(moment)).unwrap_or_default();
    let parts = app.moment().map(|moment| with_cache_named(&gauge.parts, moment));
    let mut slices = app.slices(parts.as_ref().unwrap_or(&gauge.parts), position, &neighbours);
    // The last slice is what was left, and stays last.
    arrange_slices(slices.split_last_mut().map_or(&mut [], |(_, taken)| taken));
    let request = gauge.request.filter(|_| with_request);
    let end = if request.is_some() { gauge.request_span.end } else { gauge.total };
    let scale = scale_for(gauge.total, end.max(gauge.taken()), width.saturating_sub(MARGIN));
    let mut bar = StackedBar::new(&slices, scale, width, rows, BarHighlights::default());
    let (total, asked) = gauge.total.format_distinct(request.unwrap_or_default());
    let noun = gauge.total_label();
    if let Some(row) = bar.rows.last_mut() {
        let column = scale.cells(gauge.total.max(gauge.taken())).ceil() as usize;
        row.overwrite(column, TextStyle::Plain, &format!("◂ {noun} {total}"));
    }
    let mut lines = bar.lines();
    if request.is_some() {
        let outcome = match gauge.request_span.end.saturating_sub(gauge.total) {
            Bytes::ZERO => "failed anyway".into(),
            shortfall => format!("{shortfall} short"),
        };
        let places = [gauge.request_span.start, gauge.request_span.end, gauge.total];
        lines.push(request_row(scale, width, places, [format!("request {asked}"), outcome]).line());
    }
    lines.extend(legend::flow_entries(legend::entries(bar.unnamed), width, 1));
    lines
}

/// Returns bars for as many of the largest free pieces as fit in `rows` rows, and the request under
/// them.
pub fn gap_lines(app: &App, gaps: &FreeFragments, width: usize, rows: usize) -> Vec<StyledLine> {
    let (word, noun, kind) = match gaps.category {
        UsageCategory::Idle => ("idle", "idle piece", FillKind::Idle),
        _ => ("hole", "hole", FillKind::Context),
    };
    let largest = gaps.largest[0].size;
    let scale = scale_for(largest, gaps.request, width.saturating_sub(MARGIN));
    let all = gaps.count.unwrap_or(usize::MAX);
    let count = if all < rows { all } else { rows.saturating_sub(2).max(1) };
    let shown = &gaps.largest[..count.min(gaps.largest.len())];

    let mut lines = Vec::new();
    for (number, gap) in shown.iter().enumerate() {
        let mut rasterizer = Rasterizer::row(width);
        let end = scale.cells(gap.size);
        rasterizer.add(0.0..end, kind.shaded(Shade::alternating(number)));
        let cells = end..end + gap.blocked_by.as_ref().map_or(0.0, |it| scale.cells(it.size));
        if let Some(block) = &gap.blocked_by {
            let kind = FillKind::of_object(ObjectKind::Block, block.allocated_at, app.bands());
            rasterizer.add(cells.clone(), kind);
        }
        let mut cell_row = CellRow::new(rasterizer.take());
        let words = format!("{word} {}", gap.size);
        if !cell_row.place(0.0..end, LabelStyle::Strong, &words) {
            cell_row.place(end..width as f64, LabelStyle::Plain, &words);
        }
        if let Some(BlockingAllocation { name, size, .. }) = &gap.blocked_by {
            let room = (width as f64 - cells.start) as usize;
            let name = fit_site(name, room.saturating_sub("◂ held by , 1023.0 MiB ".len()));
            let words = format!("held by {}, {size}", name.trim_end());
            if !cell_row.place(cells.clone(), LabelStyle::Strong, &words) {
                cell_row.place(cells.end..width as f64, LabelStyle::Plain, &format!("◂ {words}"));
            }
        }
        lines.push(cell_row.line());
    }
    let rest = gaps.size_after_largest(shown.len());
    if !rest.is_zero() && rows > shown.len() + 1 {
        let pieces =
            gaps.count.map_or(format!("{noun}s"), |all| text::count(all - shown.len(), noun));
        lines.push(vec![faint(format!(" and {rest} in {pieces}, none larger"))]);
    }
    // A larger piece may belong to another stream, or be one that the settings keep whole.
    let outcome = match gaps.request.saturating_sub(largest) {
        Bytes::ZERO => "failed anyway".into(),
        excess => format!("{excess} too long"),
    };
    let words = [format!("request {}", gaps.request), outcome];
    lines.push(request_row(scale, width, [Bytes::ZERO, gaps.request, largest], words).line());
    lines
}

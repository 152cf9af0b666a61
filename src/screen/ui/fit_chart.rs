//! The chart of `fit`: each column is the peak memory of the run at one size.

use std::ops::Range;

use gpumem_analysis::query::lanes::LimitLine;
use gpumem_analysis::query::{BarSlice, OwnerBand, SliceOwner, stacked_roles};
use gpumem_core::model::{Bytes, FitCurvePoint, FitReport, Role, UsageCategory};
use ratatui::layout::Rect;

use crate::ui::bar::plain_slice;
use crate::ui::canvas::{Canvas, join_caption, plain, split_left, split_top};
use crate::ui::paint::{CellRow, FillKind, Shade};
use crate::ui::theme::TextStyle;
use crate::ui::timeline::chart::{ColumnLayers, StackedChart, draw_cursor};
use crate::ui::timeline::ticks::{self, ByteAxis, GUTTER, round_count_from};
use crate::ui::timeline::{LEGEND_WIDTH, WIDTH_FOR_LEGEND, legend_lines};

/// This many columns fit a size under the chart, with a gap after it.
const COLUMNS_PER_TICK: u64 = 8;
/// The rows outside the chart: the marks above it and the sizes below it.
const ROWS_BESIDE: usize = 2;
/// A role with a smaller fraction of the peak is invisible in the chart, and is left out of the
/// legend.
const LEAST_NAMED: f64 = 0.002;

/// Returns what a run holds at its peak, from the bottom up. A run that fails below the limit does
/// so because the rest is fragmented.
fn slices(fit: &FitReport, point: &FitCurvePoint) -> Vec<BarSlice> {
    let peak = point.prediction.peak_requested;
    let of_role = |role: Role| BarSlice {
        owner: SliceOwner::Band(OwnerBand::of_role(role)),
        ..plain_slice(UsageCategory::Used, &role.to_string(), point.roles[role as usize])
    };
    let mut slices = match fit.roles {
        Some(_) => stacked_roles().map(of_role).to_vec(),
        None => vec![plain_slice(UsageCategory::Used, "requested", peak)],
    };
    if let Some(committed) = point.prediction.peak_committed.filter(|_| !fails(point)) {
        slices.push(plain_slice(UsageCategory::Idle, "idle", committed.saturating_sub(peak)));
    }
    if let Some(limit) = fit.limit.filter(|_| fails(point)) {
        slices.push(plain_slice(UsageCategory::Idle, "fragmented", limit.saturating_sub(peak)));
    }
    slices
}

fn fails(point: &FitCurvePoint) -> bool {
    point.prediction.fits == Some(false)
}

fn layers(fit: &FitReport, point: &FitCurvePoint) -> ColumnLayers {
    let shade = if fails(point) { Shade::Alternate } else { Shade::Normal };
    let layer = |slice: BarSlice| (FillKind::from(slice.owner).shaded(shade), slice.size);
    slices(fit, point).into_iter().map(layer).collect()
}

/// The horizontal axis of the `fit` chart, which maps columns to problem sizes.
struct SizeAxis<'a> {
    points: &'a [FitCurvePoint],
    width: usize,
}

impl SizeAxis<'_> {
    fn point(&self, column: usize) -> &FitCurvePoint {
        &self.points[column * self.points.len() / self.width]
    }

    /// The sizes that the width stands for. Each point lies in the middle of its columns.
    fn sizes(&self) -> Range<f64> {
        let ends = [self.points.first(), self.points.last()];
        let [first, last] = ends.map(|point| point.map_or(0.0, |it| it.prediction.size as f64));
        let stride = (last - first) / (self.points.len().max(2) - 1) as f64;
        first - stride / 2.0..last + stride / 2.0
    }

    fn column(&self, size: u64) -> Option<usize> {
        let sizes = self.sizes();
        let share = (size as f64 - sizes.start) / (sizes.end - sizes.start);
        (0.0..1.0).contains(&share).then_some((share * self.width as f64) as usize)
    }

    /// Returns the axis labels: the sizes that were really run, and round sizes where there is
    /// room.
    fn labels(&self, recorded: &[u64]) -> CellRow {
        let mut cell_row = CellRow::blank(self.width);
        let end = self.sizes().end as u64;
        let step = round_count_from((end * COLUMNS_PER_TICK).div_ceil(self.width as u64));
        let round = (step..=end).step_by(step as usize).map(|size| (size, TextStyle::Faint, '╵'));
        let recorded = recorded.iter().map(|&size| (size, TextStyle::Accent, '●'));
        for (size, style, mark) in recorded.chain(round) {
            if let Some(column) = self.column(size) {
                cell_row.overwrite(column, style, &format!("{mark}{size}"));
            }
        }
        cell_row
    }

    fn marks(&self, chosen: &FitCurvePoint, largest: Option<u64>) -> CellRow {
        let mut cell_row = CellRow::blank(self.width);
        let size = chosen.prediction.size;
        let (style, outcome) = match chosen.prediction.fits {
            Some(true) if Some(size) > largest => (TextStyle::Warning, " is only lucky"),
            Some(true) => (TextStyle::Good, " fits"),
            Some(false) => (TextStyle::Bad, " runs out of memory"),
            None => (TextStyle::Strong, ""),
        };
        let words = format!("size {size}{outcome}");
        let beyond =
            if size as f64 > self.sizes().start { (self.width - 1, "▶") } else { (0, "◀") };
        let (column, mark) = self.column(size).map_or(beyond, |column| (column, "▼"));
        cell_row.overwrite(column, style, mark);
        // The sizes that fail lie to the right, so the words leave room for their marks.
        let before = column.checked_sub(words.len() + 2);
        if !before.is_some_and(|at| cell_row.overwrite(at, style, &format!(" {words} "))) {
            cell_row.annotate(column, style, &words);
        }
        let failing = self.points.iter().filter(|point| fails(point));
        for column in failing.filter_map(|point| self.column(point.prediction.size)) {
            cell_row.overwrite(column, TextStyle::Bad, "✕");
        }
        cell_row
    }
}

/// Draws the chart. `chosen` is the size to mark and to show figures for, which defaults to the
/// largest.
pub fn draw(canvas: &mut Canvas, area: Rect, fit: &FitReport, chosen: Option<&FitCurvePoint>) {
    let failing = if fit.curve.iter().any(fails) { "✕ fails" } else { "" };
    let inside =
        canvas.panel(area, "Peak by size", &join_caption([&fit.basis(), "● was run", failing]));
    let largest = fit.curve.iter().find(|point| point.prediction.size == fit.detailed);
    let width = usize::from(inside.width);
    let rows = usize::from(inside.height).saturating_sub(ROWS_BESIDE);
    let Some(chosen) = chosen.or(largest).filter(|_| rows > 0 && width > GUTTER) else { return };
    let taken = if width < WIDTH_FOR_LEGEND { 0 } else { LEGEND_WIDTH + 1 };
    let (pictures, beside) = split_left(inside, width - taken);
    let axis = SizeAxis { points: &fit.curve, width: width - taken - GUTTER };

    let columns: Vec<_> = (0..axis.width).map(|column| layers(fit, axis.point(column))).collect();
    let heights = columns.iter().map(|layers| layers.iter().map(|&(_, size)| size).sum::<Bytes>());
    let scale = ByteAxis::new(heights.chain(fit.limit).max().unwrap_or_default(), rows);
    let ceiling = fit.limit.map_or(0.0, |limit| scale.cell_scale().cells(limit).round());
    let mut chart = StackedChart::new(&columns, scale, rows, ceiling);
    if let Some(size) = fit.limit {
        chart.draw_ceiling(LimitLine { label: "limit", size });
    }
    draw_cursor(&mut chart.rows, axis.column(chosen.prediction.size));
    let mut lines = vec![axis.marks(chosen, fit.largest).after(plain(" ".repeat(GUTTER)))];
    lines.extend(chart.lines());
    lines.push(axis.labels(&fit.recorded).after(ticks::zero()));
    canvas.lines(pictures, &lines);

    let mut named = slices(fit, chosen);
    named.retain(|slice| slice.size.fraction_of(chosen.prediction.peak_requested) >= LEAST_NAMED);
    named.reverse();
    let beside = split_top(split_left(beside, 1).1, 1).1;
    canvas.lines(beside, &legend_lines(named, LEGEND_WIDTH, rows));
}

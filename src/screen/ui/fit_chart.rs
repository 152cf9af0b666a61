//! The chart of `fit`: each column is the peak memory of the run at one size.

use std::ops::Range;

use gpumem_analysis::query::lanes::Ceiling;
use gpumem_analysis::query::{Band, Holding, Slice, stacked_roles};
use gpumem_core::model::{Bytes, Fit, Point, Role, Share};
use ratatui::layout::Rect;

use crate::ui::bar::plain_slice;
use crate::ui::canvas::{Canvas, piece, remark, split_left, split_top};
use crate::ui::paint::{Ribbon, Shade, Stuff};
use crate::ui::theme::Ink;
use crate::ui::timeline::chart::{Chart, Layers, draw_cursor};
use crate::ui::timeline::ticks::{self, GUTTER, Scale, round_count_from};
use crate::ui::timeline::{LEGEND_WIDTH, WIDTH_FOR_LEGEND, legend_lines};

/// Room for a size under the chart, with a gap after it.
const COLUMNS_PER_TICK: u64 = 8;
/// The rows outside the chart: the marks above it and the sizes below it.
const ROWS_BESIDE: usize = 2;
/// A role with a smaller fraction of the peak is invisible in the chart, and is left out of the
/// legend.
const LEAST_NAMED: f64 = 0.002;

/// Returns what a run holds at its peak, from the bottom up. A run that fails below the limit does
/// so because the rest is fragmented.
fn slices(fit: &Fit, point: &Point) -> Vec<Slice> {
    let peak = point.prediction.peak_requested;
    let of_role = |role: Role| Slice {
        holding: Holding::Band(Band::of_role(role)),
        ..plain_slice(Share::Used, &role.to_string(), point.roles[role as usize])
    };
    let mut slices = match fit.roles {
        Some(_) => stacked_roles().map(of_role).to_vec(),
        None => vec![plain_slice(Share::Used, "requested", peak)],
    };
    if let Some(committed) = point.prediction.peak_committed.filter(|_| !fails(point)) {
        slices.push(plain_slice(Share::Idle, "idle", committed.beyond(peak)));
    }
    if let Some(limit) = fit.limit.filter(|_| fails(point)) {
        slices.push(plain_slice(Share::Idle, "fragmented", limit.beyond(peak)));
    }
    slices
}

fn fails(point: &Point) -> bool {
    point.prediction.fits == Some(false)
}

fn layers(fit: &Fit, point: &Point) -> Layers {
    let shade = if fails(point) { Shade::Deep } else { Shade::Usual };
    let layer = |slice: Slice| (Stuff::from(slice.holding).shaded(shade), slice.size);
    slices(fit, point).into_iter().map(layer).collect()
}

/// The horizontal axis of the `fit` chart, which maps columns to sizes.
struct Axis<'a> {
    points: &'a [Point],
    width: usize,
}

impl Axis<'_> {
    fn point(&self, column: usize) -> &Point {
        &self.points[column * self.points.len() / self.width]
    }

    /// The sizes that the width stands for. Each point lies in the middle of its columns.
    fn sizes(&self) -> Range<f64> {
        let size = |point: Option<&Point>| point.map_or(0.0, |it| it.prediction.size as f64);
        let first = size(self.points.first());
        let last = size(self.points.last());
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
    fn labels(&self, recorded: &[u64]) -> Ribbon {
        let mut ribbon = Ribbon::blank(self.width);
        let end = self.sizes().end as u64;
        let step = round_count_from((end * COLUMNS_PER_TICK).div_ceil(self.width as u64));
        let round = (step..=end).step_by(step as usize).map(|size| (size, Ink::Faint, '╵'));
        for (size, ink, mark) in recorded.iter().map(|&size| (size, Ink::Accent, '●')).chain(round)
        {
            if let Some(column) = self.column(size) {
                ribbon.overwrite(column, ink, &format!("{mark}{size}"));
            }
        }
        ribbon
    }

    fn marks(&self, chosen: &Point, largest: Option<u64>) -> Ribbon {
        let mut ribbon = Ribbon::blank(self.width);
        let size = chosen.prediction.size;
        let (ink, words) = match chosen.prediction.fits {
            Some(true) if Some(size) > largest => {
                (Ink::Warning, format!("size {size} is only lucky"))
            }
            Some(true) => (Ink::Good, format!("size {size} fits")),
            Some(false) => (Ink::Bad, format!("size {size} runs out of memory")),
            None => (Ink::Strong, format!("size {size}")),
        };
        let beyond =
            if size as f64 > self.sizes().start { (self.width - 1, "▶") } else { (0, "◀") };
        let (column, mark) = self.column(size).map_or(beyond, |column| (column, "▼"));
        ribbon.overwrite(column, ink, mark);
        // The sizes that fail lie to the right, so the words leave room for their marks.
        let before = column.checked_sub(words.len() + 2);
        if !before.is_some_and(|at| ribbon.overwrite(at, ink, &format!(" {words} "))) {
            ribbon.annotate(column, ink, &words);
        }
        let failing = self.points.iter().filter(|point| fails(point));
        for column in failing.filter_map(|point| self.column(point.prediction.size)) {
            ribbon.overwrite(column, Ink::Bad, "✕");
        }
        ribbon
    }
}

/// Draws the chart. `chosen` is the size to mark and to show figures for, which defaults to the
/// largest.
pub fn draw(canvas: &mut Canvas, area: Rect, fit: &Fit, chosen: Option<&Point>) {
    let failing = if fit.curve.iter().any(fails) { "✕ fails" } else { "" };
    let inside = canvas.panel(area, "Peak by size", &remark([&fit.basis(), "● was run", failing]));
    let largest = fit.curve.iter().find(|point| point.prediction.size == fit.detailed);
    let width = usize::from(inside.width);
    let rows = usize::from(inside.height).saturating_sub(ROWS_BESIDE);
    let Some(chosen) = chosen.or(largest).filter(|_| rows > 0 && width > GUTTER) else { return };
    let taken = if width < WIDTH_FOR_LEGEND { 0 } else { LEGEND_WIDTH + 1 };
    let (pictures, beside) = split_left(inside, width - taken);
    let axis = Axis { points: &fit.curve, width: width - taken - GUTTER };

    let columns: Vec<_> = (0..axis.width).map(|column| layers(fit, axis.point(column))).collect();
    let heights = columns.iter().map(|layers| layers.iter().map(|&(_, size)| size).sum::<Bytes>());
    let scale = Scale::new(heights.chain(fit.limit).max().unwrap_or_default(), rows);
    let ceiling = fit.limit.map_or(0.0, |limit| scale.measure().cells(limit).round());
    let mut chart = Chart::new(&columns, scale, rows, ceiling);
    if let Some(size) = fit.limit {
        chart.draw_ceiling(Ceiling { word: "limit", size });
    }
    if let Some(column) = axis.column(chosen.prediction.size) {
        draw_cursor(&mut chart.rows, column);
    }
    let gutter = vec![piece(Ink::Plain, " ".repeat(GUTTER))];
    let mut lines = vec![[gutter, axis.marks(chosen, fit.largest).line()].concat()];
    lines.extend(chart.lines());
    lines.push([ticks::zero(), axis.labels(&fit.recorded).line()].concat());
    canvas.lines(pictures, &lines);

    let mut named = slices(fit, chosen);
    named.retain(|slice| slice.size.share_of(chosen.prediction.peak_requested) >= LEAST_NAMED);
    named.reverse();
    let beside = split_top(split_left(beside, 1).1, 1).1;
    canvas.lines(beside, &legend_lines(named, LEGEND_WIDTH, rows));
}

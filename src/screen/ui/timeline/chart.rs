//! A stacked area chart, with horizontal lines for limits and a vertical line for the cursor.

use std::ops::Range;

use gpumem_analysis::query::SliceOwner;
use gpumem_analysis::query::lanes::{LimitLine, OomMarker, StackedColumn};
use gpumem_core::model::{Bytes, UsageCategory};

use super::ticks::ByteAxis;
use crate::ui::canvas::StyledLine;
use crate::ui::paint::{CellRow, Fill, FillKind, Rasterizer, Shade};
use crate::ui::theme::{LabelStyle, TextStyle};

/// The colours and sizes stacked in one column of a chart, from the bottom up.
pub type ColumnLayers = Vec<(Fill, Bytes)>;

pub fn layers(stack: &StackedColumn, shade: Shade) -> ColumnLayers {
    stack.iter().map(|&(owner, size)| (FillKind::from(owner).shaded(shade), size)).collect()
}

/// Returns a column's layers up to where a failed request would have started, and then the request.
/// Any gap between them was held by something that the history does not show.
pub fn with_request(stack: &StackedColumn, oom: &OomMarker) -> ColumnLayers {
    let mut room = oom.start;
    let mut layers = ColumnLayers::new();
    let unseen = (SliceOwner::Share(UsageCategory::Unknown), Bytes::MAX);
    for &(owner, size) in stack.iter().chain([&unseen]) {
        layers.push((FillKind::from(owner).into(), size.min(room)));
        room -= size.min(room);
    }
    let edge = oom.bound.clamp(oom.start, oom.end.max(oom.start));
    layers.push((FillKind::Request.into(), edge - oom.start));
    layers.push((FillKind::Shortfall.into(), oom.end.saturating_sub(edge)));
    layers
}

/// A rendered stacked area chart of memory, with its vertical scale.
pub struct StackedChart {
    /// The chart's rows, from the top down.
    pub rows: Vec<CellRow>,
    scale: ByteAxis,
}

impl StackedChart {
    /// Renders the columns. Each one that has layers is topped up with free memory to a height of
    /// `ceiling` rows.
    pub fn new(columns: &[ColumnLayers], scale: ByteAxis, rows: usize, ceiling: f64) -> Self {
        let cell_scale = scale.cell_scale();
        let mut rasterizer = Rasterizer::column(rows);
        let mut patches = Vec::new();
        for alike in columns.chunk_by(|a, b| a == b) {
            let mut top = 0.0;
            for &(fill, size) in &alike[0] {
                let bottom = top;
                top += cell_scale.cells(size);
                rasterizer.add(bottom..top, fill);
            }
            if !alike[0].is_empty() {
                rasterizer.add(top..ceiling, FillKind::Free);
            }
            patches.extend(std::iter::repeat_n(rasterizer.take(), alike.len()));
        }
        Self { rows: CellRow::of_columns(&patches, rows), scale }
    }

    /// Returns the row that a size falls in and the fraction of the way up that row, or `None`
    /// above the top.
    fn row_at(&self, size: Bytes) -> Option<(usize, f64)> {
        let height = self.scale.cell_scale().cells(size);
        let from_bottom = (height.ceil() as usize).max(1);
        Some((self.rows.len().checked_sub(from_bottom)?, height - (from_bottom - 1) as f64))
    }

    pub fn name_request(&mut self, columns: Range<usize>, oom: &OomMarker) {
        let row = self.row_at(oom.end).map_or(0, |(row, _)| row);
        let cut_off = if self.row_at(oom.end).is_none() { " ↑" } else { "" };
        let words = format!(" ✕ +{}{cut_off} ", oom.request);
        let Some(cell_row) = self.rows.get_mut(row) else { return };
        let before = columns.start.checked_sub(words.chars().count());
        if !before.is_some_and(|column| cell_row.overwrite(column, TextStyle::Bad, &words)) {
            cell_row.overwrite(columns.end, TextStyle::Bad, &words);
        }
    }

    /// Draws a limit as a labelled line. Returns false if it lies above the chart.
    pub fn draw_ceiling(&mut self, ceiling: LimitLine) -> bool {
        let Some((row, height)) = self.row_at(ceiling.size) else { return false };
        let cell_row = &mut self.rows[row];
        let words = format!(" {} {} ", ceiling.label, ceiling.size);
        let width = cell_row.width();
        if !cell_row.place(0.0..width as f64, LabelStyle::Plain, &words) {
            cell_row.overwrite(0, TextStyle::Plain, &words);
        }
        let stroke = match height {
            ..0.25 => "▁",
            ..0.75 => "─",
            _ => "▔",
        };
        for column in 0..width {
            cell_row.write(column, LabelStyle::Faint, stroke);
        }
        true
    }

    /// Returns the rows, each with its axis label.
    pub fn lines(&self) -> Vec<StyledLine> {
        let rows = self.rows.iter().enumerate();
        rows.map(|(row, cells)| cells.after(self.scale.label(self.rows.len() - row))).collect()
    }
}

/// Draws the cursor as a vertical line if it has a column, skipping the cells that contain an edge.
pub fn draw_cursor(rows: &mut [CellRow], column: Option<usize>) {
    let Some(column) = column else { return };
    for cell_row in rows {
        cell_row.write(column, LabelStyle::Plain, "│");
    }
}

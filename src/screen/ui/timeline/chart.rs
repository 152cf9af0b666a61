//! A stacked area chart, with horizontal lines for limits and a vertical line for the cursor.

use std::ops::Range;

use gpumem_analysis::query::Holding;
use gpumem_analysis::query::lanes::{Ceiling, Refused, Stack};
use gpumem_core::model::{Bytes, Share};

use super::ticks::Scale;
use crate::ui::canvas::Line;
use crate::ui::paint::{Blend, Fill, Ribbon, Shade, Stuff};
use crate::ui::theme::{Ink, Tone};

/// The fills and sizes stacked in one column of a chart, from the bottom up.
pub type Layers = Vec<(Fill, Bytes)>;

pub fn layers(stack: &Stack, shade: Shade) -> Layers {
    stack.iter().map(|&(holding, size)| (Stuff::from(holding).shaded(shade), size)).collect()
}

/// Returns a column's layers up to where a failed request would have started, and then the request.
/// Any gap between them was held by something that the history does not show.
pub fn with_request(stack: &Stack, refused: &Refused) -> Layers {
    let mut room = refused.start;
    let mut layers = Layers::new();
    for &(holding, size) in stack.iter().chain([&(Holding::Share(Share::Unknown), Bytes::MAX)]) {
        layers.push((Stuff::from(holding).into(), size.min(room)));
        room -= size.min(room);
    }
    let edge = refused.bound.clamp(refused.start, refused.end.max(refused.start));
    layers.push((Stuff::Request.into(), edge - refused.start));
    layers.push((Stuff::Shortfall.into(), refused.end.beyond(edge)));
    layers
}

/// A rendered stacked area chart of memory, with its vertical scale.
pub struct Chart {
    /// The chart's rows, from the top down.
    pub rows: Vec<Ribbon>,
    scale: Scale,
}

impl Chart {
    /// Renders the columns. Each one that has layers is topped up with free memory to a height of
    /// `ceiling` rows.
    pub fn new(columns: &[Layers], scale: Scale, rows: usize, ceiling: f64) -> Self {
        let measure = scale.measure();
        let mut blend = Blend::column(rows);
        let mut patches = Vec::new();
        for alike in columns.chunk_by(|a, b| a == b) {
            let top = blend.stack(alike[0].iter().map(|&(fill, size)| (fill, measure.cells(size))));
            if !alike[0].is_empty() {
                blend.add(top..ceiling, Stuff::Free);
            }
            patches.extend(std::iter::repeat_n(blend.take(), alike.len()));
        }
        Self { rows: Ribbon::of_columns(&patches, rows), scale }
    }

    /// Returns the row that a size falls in and the fraction of the way up that row, or `None`
    /// above the top.
    fn row_at(&self, size: Bytes) -> Option<(usize, f64)> {
        let height = self.scale.measure().cells(size);
        let from_bottom = (height.ceil() as usize).max(1);
        Some((self.rows.len().checked_sub(from_bottom)?, height - (from_bottom - 1) as f64))
    }

    pub fn name_request(&mut self, columns: Range<usize>, refused: &Refused) {
        let row = self.row_at(refused.end).map_or(0, |(row, _)| row);
        let cut_off = if self.row_at(refused.end).is_none() { " ↑" } else { "" };
        let words = format!(" ✕ +{}{cut_off} ", refused.request);
        let Some(ribbon) = self.rows.get_mut(row) else { return };
        let before = columns.start.checked_sub(words.chars().count());
        if !before.is_some_and(|column| ribbon.overwrite(column, Ink::Bad, &words)) {
            ribbon.overwrite(columns.end, Ink::Bad, &words);
        }
    }

    /// Draws a limit as a labelled line. Returns false if it lies above the chart.
    pub fn draw_ceiling(&mut self, ceiling: Ceiling) -> bool {
        let Some((row, height)) = self.row_at(ceiling.size) else { return false };
        let ribbon = &mut self.rows[row];
        let words = format!(" {} {} ", ceiling.word, ceiling.size);
        let width = ribbon.width();
        if ribbon.label(0.0..width as f64, Tone::Plain, std::slice::from_ref(&words)).is_none() {
            ribbon.overwrite(0, Ink::Plain, &words);
        }
        let stroke = match height {
            ..0.25 => "▁",
            ..0.75 => "─",
            _ => "▔",
        };
        for column in 0..width {
            ribbon.write(column, Tone::Faint, stroke);
        }
        true
    }

    /// Returns the rows, each with its axis label.
    pub fn lines(&self) -> Vec<Line> {
        let line = |(row, ribbon): (usize, &Ribbon)| {
            [self.scale.label(self.rows.len() - row), ribbon.line()].concat()
        };
        self.rows.iter().enumerate().map(line).collect()
    }
}

/// Draws the cursor as a vertical line, skipping the cells that contain an edge.
pub fn draw_cursor(rows: &mut [Ribbon], column: usize) {
    for ribbon in rows {
        ribbon.write(column, Tone::Plain, "│");
    }
}

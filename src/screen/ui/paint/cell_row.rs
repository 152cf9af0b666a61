//! One row of a chart with its labels. A label never covers an edge between fills, or another
//! label.

use std::ops::Range;

use gpumem_core::model::text;
use unicode_width::UnicodeWidthStr;

use super::fill::{Fill, FillKind};
use super::rasterizer::{ChartCell, Rasterizer};
use crate::ui::canvas::{StyledLine, StyledText, join_caption, styled};
use crate::ui::theme::{LabelStyle, TextStyle};

/// What one terminal cell of a chart's row holds: coloured areas, or part of a label.
#[derive(Clone)]
enum CellContent {
    Painted(ChartCell),
    Text(TextStyle, String),
    /// The cell is covered by text that starts in an earlier cell.
    Covered,
}

/// One row of a chart or bar: painted cells, on which labels can be placed without overlapping.
#[derive(Clone)]
pub struct CellRow {
    slots: Vec<CellContent>,
}

impl CellRow {
    pub fn new(patches: impl IntoIterator<Item = ChartCell>) -> Self {
        Self { slots: patches.into_iter().map(CellContent::Painted).collect() }
    }

    pub fn blank(width: usize) -> Self {
        Self::new(vec![ChartCell::solid(FillKind::Nothing); width])
    }

    /// Creates a row whose first `cells` cells have one fill.
    pub fn filled(width: usize, cells: f64, fill: impl Into<Fill>) -> Self {
        let mut rasterizer = Rasterizer::row(width);
        rasterizer.add(0.0..cells, fill);
        Self::new(rasterizer.take())
    }

    /// Transposes columns, which run from the bottom up, into rows from the top down.
    pub fn of_columns(columns: &[Vec<ChartCell>], rows: usize) -> Vec<Self> {
        (0..rows).rev().map(|row| Self::new(columns.iter().map(|column| column[row]))).collect()
    }

    pub fn width(&self) -> usize {
        self.slots.len()
    }

    /// Returns the fill of a cell that has no edge and no text.
    pub fn solid_fill_at(&self, column: usize) -> Option<Fill> {
        let CellContent::Painted(patch) = self.slots.get(column)? else { return None };
        patch.solid_fill()
    }

    /// Writes text over any fills, but not over other text. Returns whether there was room.
    pub fn overwrite(&mut self, column: usize, style: TextStyle, words: &str) -> bool {
        let words = text::clean(words);
        let slots = self.slots.get_mut(column..column + words.width()).unwrap_or_default();
        if slots.is_empty() || !slots.iter().all(|slot| matches!(slot, CellContent::Painted(_))) {
            return false;
        }
        slots.fill(CellContent::Covered);
        slots[0] = CellContent::Text(style, words.into_owned());
        true
    }

    /// Writes text at a column, if all the cells under it have the same solid fill. Returns whether
    /// it did.
    pub fn write(&mut self, column: usize, tone: LabelStyle, words: &str) -> bool {
        let Some(fill) = self.solid_fill_at(column) else { return false };
        let is_even =
            (column..column + words.width()).all(|at| self.solid_fill_at(at) == Some(fill));
        is_even && self.overwrite(column, TextStyle::OnFill(fill, tone), words)
    }

    /// Whether text in these cells would touch other text with no space between.
    fn touches_words(&self, cells: Range<usize>) -> bool {
        let before =
            self.slots[..cells.start].iter().rfind(|slot| !matches!(slot, CellContent::Covered));
        let after = self.slots.get(cells.end);
        matches!(before, Some(CellContent::Text(_, words)) if !words.ends_with(' '))
            || matches!(after, Some(CellContent::Text(_, words)) if !words.starts_with(' '))
    }

    /// Writes the first of `wordings` that fits within these cells, and returns whether one did.
    pub fn label(&mut self, cells: Range<f64>, tone: LabelStyle, wordings: &[String]) -> bool {
        wordings.iter().any(|words| self.place(cells.clone(), tone, words))
    }

    /// Writes text within these cells, as far left as possible, with a space on each side if there
    /// is room. Returns whether it fit.
    pub fn place(&mut self, cells: Range<f64>, tone: LabelStyle, words: &str) -> bool {
        let start = cells.start.max(0.0).round() as usize;
        let end = (cells.end.round() as usize).min(self.width());
        let places = |words: &str| start..(end + 1).saturating_sub(words.width());
        let padded = format!(" {words} ");
        places(&padded).any(|at| self.write(at, tone, &padded))
            || places(words).any(|at| {
                !self.touches_words(at..at + words.width()) && self.write(at, tone, words)
            })
    }

    /// Writes text after the mark at `column`, or else before it. Returns whether there was room.
    pub fn annotate(&mut self, column: usize, style: TextStyle, words: &str) -> bool {
        let before = column.checked_sub(words.width() + 2);
        let words = format!(" {words} ");
        self.overwrite(column + 1, style, &words)
            || self.overwrite(column + 1, style, words.trim_end())
            || before.is_some_and(|before| self.overwrite(before, style, &words))
    }

    /// Writes a figure beside the cursor's mark, with the training stage if there is room for both.
    pub fn annotate_cursor(&mut self, column: usize, figure: &str, stage: &str) {
        if !self.annotate(column, TextStyle::Strong, &join_caption([figure, stage])) {
            self.annotate(column, TextStyle::Strong, figure);
        }
    }

    /// Returns the row's line after a left margin.
    pub fn after(&self, margin: StyledText) -> StyledLine {
        [vec![margin], self.line()].concat()
    }

    pub fn line(&self) -> StyledLine {
        let mut line = StyledLine::new();
        for slot in &self.slots {
            match (slot, line.last_mut()) {
                (CellContent::Covered, _) => {}
                (CellContent::Text(style, words), _) => line.push(styled(*style, words)),
                (&CellContent::Painted(patch), last) => match last {
                    Some((TextStyle::Paint(same), cells)) if *same == patch => cells.push(' '),
                    _ => line.push(styled(TextStyle::Paint(patch), " ")),
                },
            }
        }
        line
    }
}

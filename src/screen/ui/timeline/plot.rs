//! What both kinds of timeline share: the columns of one frame, and the marks above them.

use gpumem_analysis::query::series::ColumnTotals;
use gpumem_core::model::{Bytes, UsageCategory};
use gpumem_core::store::Moment;

use super::axis::TimelineAxis;
use crate::app::{App, View};
use crate::ui::canvas::{StyledLine, join_caption};
use crate::ui::legend;
use crate::ui::paint::{CellRow, FillKind};
use crate::ui::theme::TextStyle;

/// The inputs that all the timeline's charts share in one frame: the axis, each column's peak and
/// the cursor.
pub struct TimelineContext<'a> {
    pub app: &'a App,
    pub moment: Moment<'a>,
    pub axis: &'a TimelineAxis,
    pub heights: &'a [ColumnTotals],
    /// The column of the cursor's line, if it is drawn.
    pub cursor: Option<usize>,
    /// The first dimmed column. In the sandbox, steps after the cursor are dimmed.
    pub future: usize,
}

/// The rendered lines of the timeline's charts, and of the legend beside them.
#[derive(Default)]
pub struct TimelineRows {
    /// The charts' rows, including their axis labels.
    pub charts: Vec<StyledLine>,
    pub legend: Vec<StyledLine>,
}

impl TimelineContext<'_> {
    pub fn has_failure(&self, column: usize) -> bool {
        let events = self.axis.columns[column].events.clone();
        self.moment.track.failures(events).next().is_some()
    }

    pub fn mark(&self) -> Option<usize> {
        let mark =
            self.app.cursor.mark().filter(|mark| mark.track == self.app.cursor.track_number())?;
        self.axis.column_of(mark.position)
    }

    /// Whether to mark a copy in this column. A traced program makes too many, so they are marked
    /// only in the Timeline view.
    fn has_copy(&self, column: usize) -> bool {
        let marks_copies =
            self.moment.track.info.covers.advances_by_command() || self.app.view == View::Timeline;
        marks_copies && self.heights[column].span.transfer
    }

    /// Returns a label for the device memory that is used at the cursor.
    pub fn used_label(&self) -> Option<String> {
        self.app.bands()?;
        let parts = self.app.account(self.moment).gpu.parts;
        let used = parts.iter().filter(|part| part.category == UsageCategory::Used);
        let used: Bytes = used.map(|part| part.size).sum();
        let is_peak = used == self.app.peak_totals().used && !used.is_zero();
        Some(if is_peak { format!("peak: {used} used") } else { format!("{used} used") })
    }

    /// Returns the row above the first chart, with the cursor, its figure and the marks.
    pub fn marks(&self, figure: Option<String>) -> CellRow {
        let mut cell_row = CellRow::blank(self.axis.columns.len());
        let columns = &self.axis.columns;
        let is_last_alike =
            |&at: &usize| columns.get(at + 1).is_none_or(|next| next.events != columns[at].events);
        let distinct = || (0..self.heights.len()).filter(is_last_alike);
        for column in distinct().filter(|&column| self.has_failure(column)) {
            cell_row.overwrite(column, TextStyle::Bad, "✕");
        }
        // Earlier marks are not overwritten. OOMs come first, since the cursor also has its line.
        if let Some(column) = self.cursor {
            cell_row.overwrite(column, TextStyle::Strong, "▼");
        }
        if let Some(column) = self.mark() {
            cell_row.overwrite(column, TextStyle::Warning, "◆");
        }
        if let Some((column, words)) = self.cursor.zip(figure) {
            cell_row.annotate_cursor(column, &words, &legend::stage(self.app));
        }
        for column in distinct().filter(|&column| self.has_copy(column)) {
            cell_row.overwrite(column, TextStyle::ColourOf(FillKind::Pinned), "⇅");
        }
        cell_row
    }

    /// Returns a legend for the marks that are in view.
    pub fn key_to_marks(&self) -> String {
        let keys = [
            ((0..self.heights.len()).any(|column| self.has_failure(column)), "✕ OOM"),
            ((0..self.heights.len()).any(|column| self.has_copy(column)), "⇅ copy"),
            (self.mark().is_some(), "◆ mark"),
        ];
        join_caption(keys.into_iter().filter(|&(is_there, _)| is_there).map(|(_, key)| key))
    }
}

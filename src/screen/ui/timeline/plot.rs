//! What both kinds of timeline share: the columns of one frame, and the marks above them.

use gpumem_analysis::query::series::Height;
use gpumem_core::model::{Bytes, Share};
use gpumem_core::store::Moment;

use super::axis::Axis;
use crate::app::{App, View};
use crate::ui::canvas::{Line, remark};
use crate::ui::legend;
use crate::ui::paint::{Ribbon, Stuff};
use crate::ui::theme::Ink;

/// The inputs that all the timeline's charts share in one frame: the axis, each column's peak and
/// the cursor.
pub struct Plot<'a> {
    pub app: &'a App,
    pub moment: Moment<'a>,
    pub axis: &'a Axis,
    pub heights: &'a [Height],
    /// The column of the cursor's line, if it is drawn.
    pub cursor: Option<usize>,
    /// The first dimmed column. In the sandbox, steps after the cursor are dimmed.
    pub future: usize,
}

/// The rendered lines of the timeline's charts, and of the legend beside them.
#[derive(Default)]
pub struct Rows {
    /// The charts' rows, including their axis labels.
    pub pictures: Vec<Line>,
    pub legend: Vec<Line>,
}

impl Plot<'_> {
    pub fn has_failure(&self, column: usize) -> bool {
        let events = self.axis.columns[column].events.clone();
        self.moment.track.failures(events).next().is_some()
    }

    pub fn mark(&self) -> Option<usize> {
        let mark = self.app.cursor.mark().filter(|mark| mark.run == self.app.cursor.run())?;
        self.axis.column_of(mark.position)
    }

    /// Whether to mark a copy in this column. A traced program makes too many, so they are marked
    /// only in the Timeline view.
    fn has_copy(&self, column: usize) -> bool {
        let marks_copies = self.moment.track.info.covers.steps || self.app.view == View::Timeline;
        marks_copies && self.heights[column].span.transfer
    }

    /// Returns a label for the device memory that is used at the cursor.
    pub fn used_in_words(&self) -> Option<String> {
        self.app.bands()?;
        let parts = self.app.account(self.moment).card.parts;
        let used =
            parts.iter().filter(|it| it.share == Share::Used).map(|it| it.size).sum::<Bytes>();
        let is_peak = used == self.app.highest().used && !used.is_zero();
        Some(if is_peak { format!("peak: {used} used") } else { format!("{used} used") })
    }

    /// Returns the row above the first chart, with the cursor, its figure and the marks.
    pub fn marks(&self, figure: Option<String>) -> Ribbon {
        let mut ribbon = Ribbon::blank(self.axis.columns.len());
        let columns = &self.axis.columns;
        let is_last_alike =
            |&at: &usize| columns.get(at + 1).is_none_or(|next| next.events != columns[at].events);
        let distinct = || (0..self.heights.len()).filter(is_last_alike);
        for column in distinct().filter(|&column| self.has_failure(column)) {
            ribbon.overwrite(column, Ink::Bad, "✕");
        }
        // Earlier marks are not overwritten. OOMs come first, since the cursor also has its line.
        if let Some(column) = self.cursor {
            ribbon.overwrite(column, Ink::Strong, "▼");
        }
        if let Some(column) = self.mark() {
            ribbon.overwrite(column, Ink::Warning, "◆");
        }
        if let Some((column, words)) = self.cursor.zip(figure) {
            let with_stage = remark([words.clone(), legend::stage(self.app)]);
            if !ribbon.annotate(column, Ink::Strong, &with_stage) {
                ribbon.annotate(column, Ink::Strong, &words);
            }
        }
        for column in distinct().filter(|&column| self.has_copy(column)) {
            ribbon.overwrite(column, Ink::Of(Stuff::Pinned), "⇅");
        }
        ribbon
    }

    /// Returns a legend for the marks that are in view.
    pub fn key_to_marks(&self) -> String {
        let keys = [
            ((0..self.heights.len()).any(|column| self.has_failure(column)), "✕ OOM"),
            ((0..self.heights.len()).any(|column| self.has_copy(column)), "⇅ copy"),
            (self.mark().is_some(), "◆ mark"),
        ];
        remark(keys.into_iter().filter(|&(is_there, _)| is_there).map(|(_, key)| key))
    }
}

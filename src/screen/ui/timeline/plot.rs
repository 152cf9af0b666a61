//! What the timeline's two forms share: the columns of one frame, and the marks above them.

use gpumem_analysis::query::series::Height;
use gpumem_core::model::{Bytes, Share};
use gpumem_core::store::Moment;

use super::axis::Axis;
use crate::app::{App, View};
use crate::ui::canvas::{Line, remark};
use crate::ui::legend;
use crate::ui::paint::{Ribbon, Stuff};
use crate::ui::theme::Ink;

/// What the charts of one frame have in common.
pub struct Plot<'a> {
    pub app: &'a App,
    pub moment: Moment<'a>,
    pub axis: &'a Axis,
    pub heights: &'a [Height],
    /// Where the cursor's line is drawn.
    pub cursor: Option<usize>,
    /// The first column that is dimmed, as the lab's future is.
    pub future: usize,
}

#[derive(Default)]
pub struct Rows {
    /// With their gutters.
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

    /// Copies are steps in the lab. A program makes too many to mark, but in the timeline's own
    /// view.
    fn has_copy(&self, column: usize) -> bool {
        let marks_copies = self.moment.track.info.covers.steps || self.app.view == View::Timeline;
        marks_copies && self.heights[column].span.transfer
    }

    /// How much is used at the cursor, for a chart of the device.
    pub fn used_in_words(&self) -> Option<String> {
        self.app.bands()?;
        let parts = self.app.account(self.moment).card.parts;
        let used =
            parts.iter().filter(|it| it.share == Share::Used).map(|it| it.size).sum::<Bytes>();
        let is_peak = used == self.app.highest().used && !used.is_zero();
        Some(if is_peak { format!("peak: {used} used") } else { format!("{used} used") })
    }

    /// The row above the first chart: the cursor with its figure, and the marks.
    pub fn marks(&self, figure: Option<String>) -> Ribbon {
        let mut ribbon = Ribbon::blank(self.axis.columns.len());
        let columns = &self.axis.columns;
        let is_last_alike =
            |&at: &usize| columns.get(at + 1).is_none_or(|next| next.events != columns[at].events);
        let distinct = || (0..self.heights.len()).filter(is_last_alike);
        for column in distinct().filter(|&column| self.has_failure(column)) {
            ribbon.overwrite(column, Ink::Bad, "✕");
        }
        // What is written first stays, and the cursor has its line as well.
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

    /// What the marks that are in view stand for.
    pub fn key_to_marks(&self) -> String {
        let keys = [
            ((0..self.heights.len()).any(|column| self.has_failure(column)), "✕ refused"),
            ((0..self.heights.len()).any(|column| self.has_copy(column)), "⇅ copy"),
            (self.mark().is_some(), "◆ mark"),
        ];
        remark(keys.into_iter().filter(|&(is_there, _)| is_there).map(|(_, key)| key))
    }
}

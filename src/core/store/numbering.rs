//! Events by their numbers, which unlike their positions stay the same when detail is dropped or
//! read in. A position's number is how many events its source had made by then.

use super::track::Track;
use crate::model::{Change, Outline};

/// From this position on, each event either adds one to the number, or nothing.
#[derive(Clone, Copy, Debug)]
struct Run {
    position: usize,
    number: u64,
    is_counting: bool,
}

impl Run {
    const FIRST: Self = Self { position: 0, number: 0, is_counting: true };

    fn number_at(self, position: usize) -> u64 {
        let counted = if self.is_counting { position - self.position } else { 0 };
        self.number.saturating_add(counted as u64)
    }
}

/// It is empty for a track with no outline, whose numbers are its positions.
#[derive(Clone, Debug, Default)]
pub(super) struct Numbering(Vec<Run>);

impl Numbering {
    #[inline]
    pub fn push(&mut self, index: usize, change: &Change, weight: u64) {
        let last = self.0.last().copied().unwrap_or(Run::FIRST);
        if matches!(change, Change::Outline(_)) {
            let number = last.number_at(index).saturating_add(weight);
            self.0.push(Run { position: index + 1, number, is_counting: false });
        } else if weight > 0 && !last.is_counting {
            self.0.push(Run { position: index, number: last.number, is_counting: true });
        }
    }

    /// The last of the runs for which this holds.
    fn last_run(&self, holds: impl Fn(&Run) -> bool) -> Run {
        self.0[..self.0.partition_point(holds)].last().copied().unwrap_or(Run::FIRST)
    }
}

impl Track {
    pub fn number_at(&self, position: usize) -> u64 {
        let position = position.min(self.len());
        self.numbering.last_run(|run| run.position <= position).number_at(position)
    }

    /// For a number inside an outline, it is the position after that, which is not whole.
    pub fn position_of(&self, number: u64) -> usize {
        let runs = &self.numbering.0;
        let run = self.numbering.last_run(|run| run.number <= number);
        let next = runs.get(runs.partition_point(|run| run.number <= number));
        let limit = next.map_or(self.len(), |next| next.position);
        let beyond = usize::try_from(number - run.number).unwrap_or(usize::MAX);
        if run.is_counting { run.position.saturating_add(beyond).min(limit) } else { limit }
    }

    /// The one that a position which is not whole lies in.
    pub fn outline_at(&self, position: usize) -> Option<&Outline> {
        let run = self.numbering.last_run(|run| run.position <= position);
        let index = run.position.checked_sub(1).filter(|_| !self.is_whole(position))?;
        match &self.events()[index].change {
            Change::Outline(outline) if !run.is_counting => Some(outline),
            _ => None,
        }
    }

    /// Up to this index, no event was dropped.
    pub fn first_outline(&self) -> Option<usize> {
        self.numbering.0.first().map(|run| run.position - 1)
    }
}

//! Where a track's detail is interrupted: by outlines, and by the baselines that end them.

use std::ops::Range;

use crate::model::{Change, Span, Totals};

/// Stands for the index of an event that has yet to come.
const TO_COME: usize = usize::MAX;

/// The events from `start` to `end`. The state is not known at the positions between the two.
#[derive(Clone, Copy, Debug)]
struct Break {
    start: usize,
    baseline: usize,
    end: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Breaks {
    all: Vec<Break>,
    /// Nothing before the first break is known either.
    begins_late: bool,
    after_last_gap: Option<usize>,
}

impl Breaks {
    #[inline]
    pub fn push(&mut self, index: usize, change: &Change) {
        match change {
            Change::Gap(_) => self.after_last_gap = Some(index + 1),
            Change::Outline(_) if self.last_end() <= index => {
                self.begins_late |= index == 0;
                self.all.push(Break { start: index, baseline: TO_COME, end: TO_COME });
            }
            Change::Baseline(count) => self.push_baseline(index, *count as usize),
            _ => {}
        }
    }

    fn push_baseline(&mut self, index: usize, count: usize) {
        let end = (index + 1).saturating_add(count);
        match self.all.last_mut() {
            Some(open) if index < open.end => {
                open.baseline = open.baseline.min(index);
                open.end = end;
            }
            _ => {
                // With no gap to explain it, it tells what existed before the track began.
                self.begins_late |= self.all.is_empty() && self.after_last_gap != Some(index);
                self.all.push(Break { start: index, baseline: index, end });
            }
        }
    }

    /// It lies beyond the track's end while a break is open.
    #[inline]
    pub fn last_end(&self) -> usize {
        self.all.last().map_or(0, |last| last.end)
    }

    /// The first break that ends after this index or position.
    #[inline]
    fn next(&self, at: usize) -> Option<&Break> {
        if at >= self.last_end() {
            return None;
        }
        self.all.get(self.all.partition_point(|each| each.end <= at))
    }

    /// What a timeline shows for an event, given the totals after it. Inside a break those are the
    /// totals of no moment, being stale or half restated.
    #[inline]
    pub fn shown(&self, index: usize, change: &Change, totals: &Totals) -> Option<Span> {
        match change {
            Change::Outline(outline) => Some(outline.span),
            _ if self.next(index + 1).is_some_and(|next| next.start <= index) => None,
            Change::Transfer(_) => Some(Span { transfer: true, ..Span::flat(*totals) }),
            _ => Some(Span::flat(*totals)),
        }
    }

    #[inline]
    pub fn is_restated(&self, index: usize) -> bool {
        self.next(index).is_some_and(|next| next.baseline <= index)
    }

    /// For how many of its source's events the latest one stands. What ends an outline adds none.
    #[inline]
    pub fn weight(&self, index: usize, change: &Change) -> u64 {
        match (change, self.all.last()) {
            (Change::Outline(outline), _) => outline.events,
            (_, Some(last)) if index < last.end && last.start != last.baseline => 0,
            _ => 1,
        }
    }

    /// The nearest position at or before this one at which the state is known, if there is any.
    pub fn settle_back(&self, position: usize) -> Option<usize> {
        match self.next(position) {
            Some(_) if self.begins_late && position < self.all[0].end => None,
            Some(next) => Some(position.min(next.start)),
            None => Some(position),
        }
    }

    /// The nearest position at or after this one at which the state is known.
    pub fn settle(&self, position: usize) -> usize {
        match self.next(position) {
            Some(_) if self.begins_late && position < self.all[0].end => self.all[0].end,
            Some(next) if next.start < position => next.end,
            _ => position,
        }
    }

    /// The runs of detailed events, some of them empty. The state is known at both ends of each.
    pub fn stretches(&self, length: usize) -> impl Iterator<Item = Range<usize>> {
        let starts = std::iter::once(0).chain(self.all.iter().map(|each| each.end));
        let ends = self.all.iter().map(|each| each.start).chain([length]);
        let unknown = if self.begins_late { 1 } else { 0 };
        starts.zip(ends).skip(unknown).filter(|(start, end)| start <= end).map(|(a, b)| a..b)
    }
}

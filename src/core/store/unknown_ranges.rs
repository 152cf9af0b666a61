//! Records where a track's state is unknown: in evicted pages, and halfway through a baseline.
//!
//! Everything here counts slots. A position is the number of slots before it.

use std::ops::Range;

use crate::model::{Change, Totals, TotalsRange};

/// Stands for the slot of an event that has yet to come.
const PENDING: usize = usize::MAX;

/// A range of stored events inside which the live allocations are unknown, because events were
/// evicted or the list of existing allocations is still incomplete. It is unknown strictly between
/// `start` and `end`.
#[derive(Clone, Copy, Debug)]
struct UnknownRange {
    start: usize,
    /// The slot at which the baseline starts. It equals `start` unless evicted pages come first.
    baseline: usize,
    end: usize,
}

/// All the ranges of stored events in which it is unknown what is live, in order.
#[derive(Clone, Debug, Default)]
pub(super) struct UnknownRanges {
    ranges: Vec<UnknownRange>,
    /// Whether the track began mid-run, so that the state before the first range is unknown too.
    begins_late: bool,
    after_last_gap: Option<usize>,
}

impl UnknownRanges {
    #[inline]
    pub fn push(&mut self, slot: usize, change: &Change) {
        match change {
            Change::Gap(_) => self.after_last_gap = Some(slot + 1),
            Change::PageSummary(_) if self.last_end() <= slot => {
                self.begins_late |= slot == 0;
                self.ranges.push(UnknownRange { start: slot, baseline: PENDING, end: PENDING });
            }
            Change::Baseline(count) => self.push_baseline(slot, *count as usize),
            _ => {}
        }
    }

    fn push_baseline(&mut self, slot: usize, count: usize) {
        let end = (slot + 1).saturating_add(count);
        match self.ranges.last_mut() {
            Some(open) if slot < open.end => {
                open.baseline = open.baseline.min(slot);
                open.end = end;
            }
            _ => {
                // A baseline that follows no gap describes what existed before the track began.
                self.begins_late |= self.ranges.is_empty() && self.after_last_gap != Some(slot);
                self.ranges.push(UnknownRange { start: slot, baseline: slot, end });
            }
        }
    }

    /// Returns the end of the last range, which lies beyond the track's end while that range is
    /// open.
    #[inline]
    pub fn last_end(&self) -> usize {
        self.ranges.last().map_or(0, |last| last.end)
    }

    /// Returns the first range that ends after this slot or position.
    #[inline]
    fn next(&self, at: usize) -> Option<&UnknownRange> {
        if at >= self.last_end() {
            return None;
        }
        self.ranges.get(self.ranges.partition_point(|each| each.end <= at))
    }

    /// Returns what a timeline shows for an event, given the totals after it. Inside an unknown
    /// range those totals are stale or half restated, so they are not shown.
    #[inline]
    pub fn shown(&self, slot: usize, change: &Change, totals: &Totals) -> Option<TotalsRange> {
        match change {
            Change::PageSummary(page) => Some(page.span),
            _ if self.next(slot + 1).is_some_and(|next| next.start <= slot) => None,
            Change::Transfer(_) => {
                Some(TotalsRange { transfer: true, ..TotalsRange::flat(*totals) })
            }
            _ => Some(TotalsRange::flat(*totals)),
        }
    }

    #[inline]
    pub fn is_restated(&self, slot: usize) -> bool {
        self.next(slot).is_some_and(|next| next.baseline <= slot)
    }

    /// Returns the slots at which the evicted pages and their baseline start, if `slot` (the
    /// latest) belongs to either.
    #[inline]
    pub fn open_eviction(&self, slot: usize) -> Option<(usize, usize)> {
        let last =
            self.ranges.last().filter(|last| slot < last.end && last.start != last.baseline)?;
        Some((last.start, last.baseline))
    }

    #[inline]
    pub fn is_known(&self, position: usize) -> bool {
        self.known_from(position) == position
    }

    /// Returns the nearest position at or before this one at which the state is known, if any.
    pub fn known_until(&self, position: usize) -> Option<usize> {
        match self.next(position) {
            Some(_) if self.begins_late && position < self.ranges[0].end => None,
            Some(next) => Some(position.min(next.start)),
            None => Some(position),
        }
    }

    /// Returns the nearest position at or after this one at which the state is known.
    #[inline]
    pub fn known_from(&self, position: usize) -> usize {
        match self.next(position) {
            Some(_) if self.begins_late && position < self.ranges[0].end => self.ranges[0].end,
            Some(next) if next.start < position => next.end,
            _ => position,
        }
    }

    /// Iterates over the slots between the unknown ranges. Some runs are empty, and the state is
    /// known at both ends of each.
    pub fn known_runs(&self, length: usize) -> impl Iterator<Item = Range<usize>> {
        let starts = std::iter::once(0).chain(self.ranges.iter().map(|each| each.end));
        let ends = self.ranges.iter().map(|each| each.start).chain([length]);
        let unknown = if self.begins_late { 1 } else { 0 };
        starts.zip(ends).skip(unknown).filter(|(start, end)| start <= end).map(|(a, b)| a..b)
    }
}

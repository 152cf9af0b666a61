//! Finds a track's totals at any position, and their range (span) and peak over any events.

use std::cmp::Reverse;
use std::ops::Range;

use super::Track;
use crate::model::{Bytes, EventId, Totals, TotalsRange};
use crate::store::levels::{COARSE, FINE};

/// A function that selects one field of `Totals`.
pub type Total = fn(&Totals) -> Bytes;

/// Returns the first item in whose span the chosen total is highest.
fn highest<T>(items: impl Iterator<Item = (T, Option<TotalsRange>)>, total: Total) -> Option<T> {
    let heights = items.filter_map(|(item, span)| Some((item, total(&span?.high))));
    heights.min_by_key(|&(_, height)| Reverse(height)).map(|(item, _)| item)
}

impl Track {
    /// Applies one slot to `totals`, and gives what a timeline should show for it.
    #[inline]
    fn apply(&self, totals: &mut Totals, slot: usize) -> Option<TotalsRange> {
        let (old, new) = self.versions_in(slot);
        totals.replace(old, new);
        self.unknown.shown(slot, &self.slots[slot].change, totals)
    }

    /// Returns the totals at a position. They are correct only where the track `has_detail`.
    pub fn totals_at(&self, position: EventId) -> Totals {
        self.totals_after(self.pages.slots_before(position))
    }

    fn totals_after(&self, slots: usize) -> Totals {
        if slots >= self.slots.len() {
            return self.running.totals;
        }
        let mut totals = self.levels.starts[slots / FINE];
        for slot in slots - slots % FINE..slots {
            self.apply(&mut totals, slot);
        }
        totals
    }

    /// Iterates over what a timeline shows for each of these slots.
    pub(super) fn each_shown(
        &self,
        slots: Range<usize>,
    ) -> impl Iterator<Item = Option<TotalsRange>> {
        let mut totals = self.totals_after(slots.start);
        slots.map(move |slot| self.apply(&mut totals, slot))
    }

    /// Divides slots into the largest runs that the pyramid has, and short ones at the ends.
    fn pieces(
        &self,
        slots: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Option<TotalsRange>)> {
        let Range { start: mut next, end } = slots;
        std::iter::from_fn(move || {
            let start = next;
            if start >= end {
                return None;
            }
            let fits = |size: usize| start.is_multiple_of(size) && start + size <= end;
            let span = if fits(COARSE) {
                next += COARSE;
                self.levels.coarse[start / COARSE]
            } else if fits(FINE) {
                next += FINE;
                self.levels.fine[start / FINE]
            } else {
                next = end.min((start + 1).next_multiple_of(FINE));
                TotalsRange::union(self.each_shown(start..next))
            };
            Some((start..next, span))
        })
    }

    /// Rounds a position down by at most `slack`, to one where a span is quickest to start or end.
    pub fn round_position(&self, position: EventId, slack: u64) -> EventId {
        // Only before the first evicted page are ids the same as slots.
        let fits = |&run: &u64| run <= slack && self.first_evicted().is_none();
        position - position.0 % [COARSE as u64, FINE as u64].into_iter().find(fits).unwrap_or(1)
    }

    /// Converts ids to slots. An evicted page belongs to the range that has its first event.
    pub(super) fn slots_of(&self, ids: Range<EventId>) -> Range<usize> {
        self.pages.slots_before(ids.start)..self.pages.slots_before(ids.end)
    }

    pub(in crate::store) fn span_of_slots(&self, slots: Range<usize>) -> Option<TotalsRange> {
        TotalsRange::union(self.pieces(slots).map(|(_, span)| span))
    }

    /// Returns the range of the totals over these events, resident or not, if they show any.
    pub fn span(&self, ids: Range<EventId>) -> Option<TotalsRange> {
        self.span_of_slots(self.slots_of(ids))
    }

    /// Returns the highest value that each total has ever had.
    pub fn highest(&self) -> Totals {
        self.highest_up_to(self.end())
    }

    /// Returns the highest value that each total had before a position.
    pub fn highest_up_to(&self, position: EventId) -> Totals {
        self.span(EventId::FIRST..position).unwrap_or_default().high
    }

    /// Returns the first position after one of these events at which used device memory is highest,
    /// or their end if they show nothing. It may lie in an evicted page.
    pub(crate) fn peak_within(&self, ids: Range<EventId>) -> EventId {
        self.span_and_peak(|totals| totals.used, ids).1
    }

    /// Returns both `span` and the peak of any total, for the cost of one query.
    pub fn span_and_peak(
        &self,
        total: Total,
        ids: Range<EventId>,
    ) -> (Option<TotalsRange>, EventId) {
        let end = ids.end.min(self.end());
        let mut whole = None;
        let pieces = self.pieces(self.slots_of(ids));
        let pieces = pieces.inspect(|&(_, span)| TotalsRange::widen(&mut whole, span));
        let peak = highest(pieces, total).and_then(|mut piece| {
            if piece.len() == COARSE {
                let fine = |start| (start..start + FINE, self.levels.fine[start / FINE]);
                piece = highest(piece.step_by(FINE).map(fine), total)?;
            }
            highest(piece.clone().zip(self.each_shown(piece)), total)
        });
        (whole, peak.map_or(end, |slot| self.position_after(slot + 1)))
    }

    /// Returns the first position with detail at which used device memory is highest. If only an
    /// evicted page reaches that peak, the position is in that page.
    pub fn peak_position(&self) -> EventId {
        let height = self.highest().used;
        let is_peak = |position: &EventId| self.totals_at(*position).used == height;
        // What a checkpoint restates may be the peak already. Before the first event there is none.
        let starts = |range: &Range<EventId>| Some(range.start).filter(|&it| it > EventId::FIRST);
        let detailed = self.detailed_ranges().find_map(|range| {
            let within = (!range.is_empty()).then(|| self.peak_within(range.clone()));
            starts(&range).into_iter().chain(within).find(is_peak)
        });
        detailed.unwrap_or_else(|| self.peak_within(self.all()))
    }
}

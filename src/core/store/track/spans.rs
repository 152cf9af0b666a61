//! A track's totals at any position, and their range and peak over any events, read from its levels.

use std::cmp::Reverse;
use std::ops::Range;

use super::Track;
use crate::model::{Bytes, Span, Totals};
use crate::store::levels::{COARSE, FINE};

/// One of the totals.
pub type Total = fn(&Totals) -> Bytes;

/// The first of the items in whose span the total is highest.
fn highest<T>(items: impl Iterator<Item = (T, Option<Span>)>, total: Total) -> Option<T> {
    let heights = items.filter_map(|(item, span)| Some((item, total(&span?.high))));
    heights.min_by_key(|&(_, height)| Reverse(height)).map(|(item, _)| item)
}

impl Track {
    /// Applies one event to `totals`, and gives what a timeline should show for it.
    #[inline]
    fn advance(&self, totals: &mut Totals, index: usize) -> Option<Span> {
        let (old, new) = self.versions(index);
        totals.replace(old, new);
        self.shown(totals, index)
    }

    pub fn totals_at(&self, position: usize) -> Totals {
        if position >= self.len() {
            return self.tallies.totals;
        }
        let mut totals = self.levels.starts[position / FINE];
        for index in position - position % FINE..position {
            self.advance(&mut totals, index);
        }
        totals
    }

    /// What a timeline shows for each of these events.
    fn each_shown(&self, events: Range<usize>) -> impl Iterator<Item = Option<Span>> {
        let mut totals = self.totals_at(events.start);
        events.map(move |index| self.advance(&mut totals, index))
    }

    /// Divides events into the largest runs that the levels know, and short ones at the ends.
    fn pieces(&self, events: Range<usize>) -> impl Iterator<Item = (Range<usize>, Option<Span>)> {
        let end = events.end.min(self.len());
        let mut next = events.start;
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
                Span::over(self.each_shown(start..next))
            };
            Some((start..next, span))
        })
    }

    /// A position no further before this one than `slack`, at which a span is quickest to start or
    /// end.
    pub fn round_position(position: usize, slack: usize) -> usize {
        let run = [COARSE, FINE].into_iter().find(|&run| run <= slack).unwrap_or(1);
        position - position % run
    }

    /// The range of the totals over these events, if they show any.
    pub fn span(&self, events: Range<usize>) -> Option<Span> {
        Span::over(self.pieces(events).map(|(_, span)| span))
    }

    /// The highest that each total has been in the first `position` events.
    pub fn highest_up_to(&self, position: usize) -> Totals {
        self.span(0..position).unwrap_or_default().high
    }

    /// The first position after one of these events at which used device memory is highest, or
    /// their end if they show nothing. After an outline it is not whole. It costs about what `span`
    /// does.
    pub fn peak_within(&self, events: Range<usize>) -> usize {
        self.peak_of(|totals| totals.used, events)
    }

    /// As `peak_within`, for any total.
    pub fn peak_of(&self, total: Total, events: Range<usize>) -> usize {
        self.span_and_peak(total, events).1
    }

    /// `span` and `peak_of` for the cost of one.
    pub fn span_and_peak(&self, total: Total, events: Range<usize>) -> (Option<Span>, usize) {
        let end = events.end.min(self.len());
        let mut whole = None;
        let pieces = self.pieces(events).inspect(|&(_, span)| Span::widen(&mut whole, span));
        let peak = highest(pieces, total).and_then(|mut piece| {
            if piece.len() == COARSE {
                let fine = |start| (start..start + FINE, self.levels.fine[start / FINE]);
                piece = highest(piece.step_by(FINE).map(fine), total)?;
            }
            highest(piece.clone().zip(self.each_shown(piece)), total)
        });
        (whole, peak.map_or(end, |index| index + 1))
    }

    /// The first whole position at which used device memory is highest. Where only an outline
    /// reaches that height, it is the position after that, which is not whole.
    pub fn peak_position(&self) -> usize {
        let height = |events| self.span(events).map(|span| span.high.used);
        let peak = height(0..self.len());
        // The event before a stretch ends its baseline, and shows the totals that it starts from.
        let mut stretches =
            self.stretches().map(|stretch| stretch.start.saturating_sub(1)..stretch.end);
        let detailed = stretches.find(|events| height(events.clone()) == peak);
        self.peak_within(detailed.unwrap_or(0..self.len()))
    }
}

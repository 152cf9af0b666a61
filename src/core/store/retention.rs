//! The one policy for which events of a long track stay in detail. A live track evicts the others, a
//! recording that is read in place does not load them, and a capped recording does not rewrite them.

use std::ops::Range;

/// A track's first failures are kept even in an evicted page. A loop that retries makes any number.
pub(super) const FAILURES_KEPT: usize = 256;

/// Meant to hold a few iterations of training, since roles are inferred from those before.
const MOST_BEFORE: u64 = 100_000;
/// Meant to hold the rest of the iteration, since roles are inferred from what blocks outlive too.
const MOST_AFTER: u64 = 50_000;
/// Under a small bound, the two parts of a window are at most these fractions of the newest events.
const BEFORE_DIVISOR: u64 = 4;
const AFTER_DIVISOR: u64 = 8;

/// The places in a track that are worth seeing in detail, counted in slots or in a file's records.
/// A range is as closely as the place is known.
pub(super) struct Landmarks {
    /// From the first known state to the end.
    pub known: Range<u64>,
    pub peak: Option<Range<u64>>,
    pub first_failure: Option<Range<u64>>,
    /// What the user is looking at.
    pub viewed: Vec<Range<u64>>,
}

impl Landmarks {
    /// The windows to keep so that about `budget` events hold them all. They are in order of their
    /// starts and may overlap. The newest events get half of the budget.
    pub fn windows(self, budget: usize) -> Vec<Range<u64>> {
        let newest = budget as u64 / 2;
        let before = (newest / BEFORE_DIVISOR).min(MOST_BEFORE);
        let after = (newest / AFTER_DIVISOR).clamp(1, MOST_AFTER);
        let round = |place: Range<u64>, after| {
            place.start.saturating_sub(before)..place.end.saturating_add(after)
        };
        let start = 0..self.known.start + before.max(1);
        let mut windows = vec![start, self.known.end.saturating_sub(newest.max(1))..u64::MAX];
        windows.extend(self.peak.into_iter().chain(self.first_failure).map(|it| round(it, after)));
        // The user may go on in either direction.
        windows.extend(self.viewed.into_iter().map(|place| round(place, before)));
        windows.sort_by_key(|window| window.start);
        windows
    }
}

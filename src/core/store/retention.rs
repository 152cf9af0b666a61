//! The policy for which events of a long track stay in memory. A live track evicts the others, a
//! recording that is read in place does not load them, and a size-capped recording does not rewrite
//! them. Each range of events that is kept is called a window.

use std::ops::Range;

/// This many of a track's first OOMs are kept even in evicted pages. A retry loop can make any
/// number.
pub(super) const FAILURES_KEPT: usize = 256;

/// The most events kept before a landmark. It should hold a few training iterations, since roles
/// are inferred from earlier ones.
const MAX_BEFORE: u64 = 100_000;
/// The most events kept after a landmark. It should hold the rest of the iteration, since roles are
/// also inferred from how long blocks live.
const MAX_AFTER: u64 = 50_000;
/// Under a small bound, the two parts of a window are at most these fractions of the newest events.
const BEFORE_DIVISOR: u64 = 4;
const AFTER_DIVISOR: u64 = 8;

/// The places in a long history whose events are worth keeping in memory, such as the peak and the
/// first OOM. They count events in memory or in a file. Each is a range, because a file's summaries
/// locate it only roughly.
pub(super) struct Landmarks {
    /// The range from the first known state to the track's end.
    pub known: Range<u64>,
    pub peak: Option<Range<u64>>,
    pub first_failure: Option<Range<u64>>,
    /// The places that the user is viewing.
    pub viewed: Vec<Range<u64>>,
}

impl Landmarks {
    /// Returns the windows to keep, which hold about `budget` events together. They are sorted by
    /// start and may overlap. The newest events get half of the budget.
    pub fn windows(self, budget: usize) -> Vec<Range<u64>> {
        let newest = budget as u64 / 2;
        let before = (newest / BEFORE_DIVISOR).min(MAX_BEFORE);
        let after = (newest / AFTER_DIVISOR).clamp(1, MAX_AFTER);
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

//! How much of a long recording is held in memory.

use crate::store::history::History;

/// A budget allows one evicted page for this many events. A page takes the memory of two or three.
const EVENTS_PER_PAGE: usize = 32;

/// How many events of a recording may be in memory. Each takes about 80 bytes.
#[derive(Clone, Copy, Debug)]
pub struct EventBudget {
    /// A track with no more events than this is read whole.
    pub(super) whole_up_to: usize,
    /// Roughly how many events are kept of a longer track.
    pub(super) kept: usize,
    /// The fewest events that a track gets when several share the budget.
    pub(super) min_share: usize,
    /// Whether a script's track is always read whole, since each of its steps builds on all before
    /// it.
    pub(super) keeps_scripts: bool,
}

impl Default for EventBudget {
    fn default() -> Self {
        Self::USUAL
    }
}

impl EventBudget {
    /// The default budget. Its minimum share still holds an iteration or two of most models around
    /// each landmark.
    pub const USUAL: Self =
        Self { whole_up_to: 2_000_000, kept: 1_000_000, min_share: 125_000, keeps_scripts: true };
    /// The budget for work that needs every event.
    pub const WHOLE: Self = Self {
        whole_up_to: History::MOST_EVENTS,
        kept: History::MOST_EVENTS,
        min_share: History::MOST_EVENTS,
        keeps_scripts: true,
    };

    /// Creates a budget of this many events for all tracks together.
    pub fn of(events: usize) -> Self {
        /// A track with fewer events than this is not worth evicting from.
        const MIN_SHARE: usize = 256;
        Self {
            whole_up_to: events,
            kept: events,
            min_share: events.min(MIN_SHARE),
            keeps_scripts: false,
        }
    }

    /// Returns the share of each of `count` files or tracks.
    pub fn shared_by(self, count: usize) -> Self {
        let kept = (self.kept / count.max(1)).max(self.min_share);
        Self { whole_up_to: self.whole_up_to / self.kept.max(1) * kept, kept, ..self }
    }

    /// Returns the fewest events in one evicted page, for a track with this many events.
    pub(super) fn page_events(self, events: u64) -> u64 {
        events / (self.kept / EVENTS_PER_PAGE).max(1) as u64
    }
}

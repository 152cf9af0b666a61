//! How much of a long recording is held in memory.

use crate::store::history::History;

/// So many events of a budget go with one outline. An outline takes the memory of two or three.
const EVENTS_PER_OUTLINE: usize = 32;

/// How many events of a recording may be in memory. Each takes about 80 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// A track with no more than this is read whole.
    pub(super) whole_up_to: usize,
    /// About what is kept of a longer one.
    pub(super) kept: usize,
    /// It is not divided below this.
    pub(super) least_share: usize,
    /// A script's track is read whole, since each of its steps builds on all before it.
    pub(super) spares_steps: bool,
}

impl Budget {
    /// The least share still holds an iteration or two of most models round each landmark.
    pub const USUAL: Self =
        Self { whole_up_to: 2_000_000, kept: 1_000_000, least_share: 125_000, spares_steps: true };
    /// For work that needs every event.
    pub const WHOLE: Self = Self {
        whole_up_to: History::MOST_EVENTS,
        kept: History::MOST_EVENTS,
        least_share: History::MOST_EVENTS,
        spares_steps: true,
    };

    /// For all the tracks together, however many they are.
    pub fn of(events: usize) -> Self {
        /// A track that is shorter than this is no burden.
        const LEAST_SHARE: usize = 256;
        Self {
            whole_up_to: events,
            kept: events,
            least_share: events.min(LEAST_SHARE),
            spares_steps: false,
        }
    }

    /// What each of so many files or tracks gets.
    pub fn shared_by(self, count: usize) -> Self {
        let kept = (self.kept / count.max(1)).max(self.least_share);
        Self { whole_up_to: self.whole_up_to / self.kept.max(1) * kept, kept, ..self }
    }

    /// The fewest events that one outline stands for, in a track with so many.
    pub(super) fn grain(self, events: u64) -> u64 {
        events / (self.kept / EVENTS_PER_OUTLINE).max(1) as u64
    }
}

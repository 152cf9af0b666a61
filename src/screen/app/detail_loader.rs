//! Loads a part of a long recording of which only totals are in memory. Its events are read in the
//! background, and the cursor moves there when they arrive.

use gpumem_analysis::query::{OwnerBands, TrackAnalysis};
use gpumem_core::model::{EventId, Time};
use gpumem_core::store::Track;
use gpumem_core::store::recording::EventBudget;

use super::job::JobSlot;

/// Where the user has asked the cursor to go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeekTarget {
    pub track: usize,
    pub position: EventId,
    /// The time of a failure near there, which is what is wanted. A file gives the exact id of a
    /// failure only with the events around it.
    pub failure: Option<Time>,
}

impl SeekTarget {
    pub(super) fn position_in(self, track: &Track) -> EventId {
        let mut failures = track.failures(track.all()).map(|(id, _)| id);
        let failure = self.failure.and_then(|time| failures.find(|&id| track.time_of(id) >= time));
        failure.map_or(self.position.min(track.end()), |id| id + 1)
    }
}

/// A `Track` that was read again from its recording with other events in memory, and the indexes
/// needed to draw it.
pub(super) struct ReloadedTrack {
    pub track: Track,
    pub analysis: TrackAnalysis,
    pub bands: OwnerBands,
}

/// The background load of a recording's events, and where the cursor and the mark go when it
/// finishes.
#[derive(Default)]
pub struct DetailLoader {
    /// The target that the user asked for most recently.
    pub wanted: Option<SeekTarget>,
    /// The event that the user marked while it was still loading.
    pub(super) to_mark: Option<EventId>,
    /// How much of the recording one load keeps in memory.
    pub(super) budget: EventBudget,
    pub(super) reading: JobSlot<SeekTarget, anyhow::Result<ReloadedTrack>>,
}

impl DetailLoader {
    /// Cancels the pending move and its load. Returns whether a move was pending.
    pub(super) fn cancel(&mut self) -> bool {
        self.to_mark = None;
        self.reading.cancel();
        self.wanted.take().is_some()
    }
}

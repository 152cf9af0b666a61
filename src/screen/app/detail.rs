//! Moves into a part of a long recording that was read only in outline. Its events are read behind
//! the screen, and the cursor goes there when they have come.

use gpumem_analysis::query::{Bands, Study};
use gpumem_core::model::{EventId, Time};
use gpumem_core::store::Track;
use gpumem_core::store::recording::Budget;

use super::job::JobSlot;

/// Where the user has asked the cursor to go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Destination {
    pub run: usize,
    pub position: EventId,
    /// The time of a failure near there, which is what is wanted. A file gives the exact id of a
    /// failure only with the events round it.
    pub failure: Option<Time>,
}

impl Destination {
    pub(super) fn position_in(self, track: &Track) -> EventId {
        let mut failures = track.failures(track.all()).map(|(id, _)| id);
        let failure = self.failure.and_then(|time| failures.find(|&id| track.time_of(id) >= time));
        failure.map_or(self.position.min(track.end()), |id| id + 1)
    }
}

/// The track again, with what the screen needs to show it.
pub(super) struct Detailed {
    pub track: Track,
    pub study: Study,
    pub bands: Bands,
}

/// Where the cursor is to go once the events there have been read.
pub struct Detail {
    /// The latest that the user has asked for.
    pub wanted: Option<Destination>,
    /// The event that was marked while the cursor was on its way there.
    pub(super) to_mark: Option<EventId>,
    /// How much of the recording one reading keeps.
    pub(super) budget: Budget,
    pub(super) reading: JobSlot<Destination, anyhow::Result<Detailed>>,
}

impl Detail {
    pub(super) fn new() -> Self {
        Self { wanted: None, to_mark: None, budget: Budget::USUAL, reading: JobSlot::default() }
    }

    /// Says whether there was anything to give up.
    pub(super) fn give_up(&mut self) -> bool {
        self.to_mark = None;
        self.reading.cancel();
        self.wanted.take().is_some()
    }
}

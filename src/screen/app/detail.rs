//! Moves into a part of a long recording that was read only in outline. Its events are read behind
//! the screen, and the cursor goes there when they have come.

use gpumem_analysis::query::{Bands, Grouping, Study};
use gpumem_core::model::Time;
use gpumem_core::store::Track;
use gpumem_core::store::recording::StoredAt;

use super::message::Effect;
use super::outbox::Outbox;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Destination {
    pub run: usize,
    /// Of the event.
    pub number: u64,
    /// The time of a failure near that event, which is what is wanted.
    pub failure: Option<Time>,
}

impl Destination {
    pub(super) fn position_in(self, track: &Track) -> usize {
        let failure = self.failure.and_then(|time| {
            let before = track.position_at(Time(time.0.saturating_sub(1)));
            track.failures(before..track.len()).next()
        });
        failure.map_or_else(|| track.position_of(self.number), |(index, _)| index + 1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DetailRequest {
    pub destination: Destination,
    pub stored_at: StoredAt,
    /// The events to have in detail: the destination, and any mark.
    pub numbers: Vec<u64>,
    pub grouping: Grouping,
}

/// The track again, with what the screen needs to show it.
pub struct Detailed {
    pub destination: Destination,
    pub track: Track,
    pub study: Study,
    pub bands: Bands,
}

impl DetailRequest {
    pub fn answer(&self, track: Track) -> Detailed {
        let study = Study::of(&track);
        let bands = Bands::of(&track, &study, self.grouping);
        Detailed { destination: self.destination, track, study, bands }
    }
}

#[derive(Default)]
pub struct Detail {
    /// The latest that the user has asked for.
    wanted: Option<Destination>,
    /// The event that was marked while the cursor was on its way there.
    pub(super) to_mark: Option<u64>,
    /// One is read at a time.
    is_reading: bool,
}

impl Detail {
    pub fn wanted(&self) -> Option<Destination> {
        self.wanted
    }

    pub(super) fn want(&mut self, destination: Destination) {
        self.wanted = Some(destination);
    }

    /// Says whether there was anything to give up.
    pub(super) fn give_up(&mut self, outbox: &mut Outbox) -> bool {
        let was_wanted = self.wanted.take().is_some();
        self.to_mark = None;
        if was_wanted && self.is_reading {
            outbox.push(Effect::StopReading);
        }
        was_wanted
    }

    /// The one to read now. The caller must ask for it.
    pub(super) fn begin(&mut self) -> Option<Destination> {
        let due = self.wanted.filter(|_| !self.is_reading)?;
        self.is_reading = true;
        Some(due)
    }

    /// Gives what is wanted by now.
    pub(super) fn end(&mut self) -> Option<Destination> {
        self.is_reading = false;
        self.wanted.take()
    }
}

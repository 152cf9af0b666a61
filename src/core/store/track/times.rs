//! Converts between a track's positions and times, and finds its samples by time.

use std::ops::Range;

use super::{Track, among};
use crate::model::{EventId, Sample, Time};

impl Track {
    #[inline]
    pub(in crate::store) fn time_after(&self, slots: usize) -> Time {
        self.slots.get(slots.saturating_sub(1)).map_or(Time(0), |event| event.time)
    }

    /// Returns the time of the event that led to a position. In an evicted page it is some time in
    /// the page.
    #[inline]
    pub fn time_at(&self, position: EventId) -> Time {
        self.time_after(self.pages.slots_before(position))
    }

    /// Returns when an event happened. It is exact for a resident event, and for an OOM in an
    /// evicted page.
    #[inline]
    pub fn time_of(&self, id: EventId) -> Time {
        let resident = self.pages.slot_of(id).filter(|_| self.pages.summary_of(id).is_none());
        let failure = || among(&self.ooms, id..id + 1, |slot| self.pages.id_of(slot)).next();
        let slot = resident.or_else(failure).or_else(|| self.pages.slot_of(id));
        slot.map_or_else(|| self.time_at(id + 1), |slot| self.slots[slot].time)
    }

    pub(in crate::store) fn slots_by(&self, time: Time) -> usize {
        self.slots.partition_point(|event| event.time <= time)
    }

    /// Returns the position that the track had reached by `time`.
    pub fn position_at(&self, time: Time) -> EventId {
        self.position_after(self.slots_by(time))
    }

    /// Returns the period from the first event or sample to the last.
    pub fn period(&self) -> Range<Time> {
        let events = self.slots.first().into_iter().chain(self.slots.last()).map(|it| it.time);
        let samples = self.samples.first().into_iter().chain(self.samples.last());
        let times = events.chain(samples.map(|sample| sample.time));
        times.clone().min().unwrap_or_default()..times.max().unwrap_or_default()
    }

    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    pub fn sample_at(&self, time: Time) -> Option<&Sample> {
        self.samples[..self.samples.partition_point(|sample| sample.time <= time)].last()
    }
}

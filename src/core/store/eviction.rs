//! Bounds a live track's memory by evicting the events that the retention policy does not keep.

use std::ops::Range;

use super::retention::{FAILURES_KEPT, Landmarks};
use super::track::Track;
use crate::model::{Change, Event, EventId, PageSummary, Time};

/// Evicted pages divide the track's time into this many slices, which is several for each column of
/// the widest timeline.
const SLICES: u64 = 1024;

impl Track {
    /// Rebuilds the track with about `budget` resident events. Every id stays what it was.
    pub(super) fn evict(&mut self, budget: usize) {
        let end = self.slots.len();
        // A checkpoint that is still arriving cannot be restated.
        if !self.unknown.is_known(end) {
            return;
        }
        let newest = self.unknown.known_from(end.saturating_sub(budget / 2));
        let mut rebuilt = Self::default();
        let mut from = 0;
        for window in self.landmarks().windows(budget) {
            let start = self.unknown.known_from(window.start as usize);
            if window.start > 0 && from < start {
                self.summarise(from..start, newest, &mut rebuilt);
                rebuilt.restate(self.time_after(start), self.state_after(start));
                from = start;
            }
            let until = self.unknown.known_until(window.end.min(end as u64) as usize);
            let until = until.unwrap_or(0).max(from);
            for event in &self.slots[from..until] {
                rebuilt.push(event.clone());
            }
            from = until;
        }
        rebuilt.slots_before_newest = rebuilt.slots.len().saturating_sub(end - newest);

        let mut old = std::mem::replace(self, rebuilt);
        let dropped = old.resident_count().saturating_sub(self.resident_count());
        self.evicted = old.evicted.saturating_add(dropped);
        self.lost = old.lost;
        self.gaps = old.gaps;
        self.info = old.info;
        self.names = old.names;
        self.sources = old.sources;
        self.running = old.running;
        self.samples = old.samples;
        self.viewed = old.viewed;
        let objects = (0..self.slots.len()).filter_map(|slot| self.object_in(slot));
        self.annotations = objects.filter_map(|it| old.annotations.remove_entry(&it.id)).collect();
    }

    /// Finds the track's landmarks, counted in slots. One that is already evicted is left out.
    fn landmarks(&self) -> Landmarks {
        let place = |position: EventId| {
            let slot = self.pages.slots_before(position) as u64;
            self.has_detail(position).then_some(slot..slot)
        };
        Landmarks {
            known: self.unknown.known_from(0) as u64..self.slots.len() as u64,
            peak: place(self.peak_position()),
            first_failure: self.first_failure().and_then(|(id, _)| place(id)),
            viewed: self.viewed.iter().copied().filter_map(place).collect(),
        }
    }

    /// Appends the evicted pages that replace these slots. A page ends where a time slice does, or
    /// at an OOM, so that the OOM keeps its id. The slices divide the time up to the slot `newest`.
    fn summarise(&self, slots: Range<usize>, newest: usize, rebuilt: &mut Self) {
        let origin = self.time_after(0).0;
        let width = (self.time_after(newest).0 - origin) / SLICES + 1;
        let failures = self.failure_slots().take(FAILURES_KEPT);
        let mut failures = failures.filter(|slot| slots.contains(slot)).peekable();
        let mut from = slots.start;
        while from < slots.end {
            let time = self.slots[from].time;
            let left_in_slice = width - 1 - (time.0 - origin) % width;
            let to = self.slots_by(Time(time.0.saturating_add(left_in_slice))).min(slots.end);
            let failure = failures.next_if(|&slot| slot < to);
            let to = failure.map_or(to, |slot| slot + 1);
            if let Some(span) = self.span_of_slots(from..to) {
                let events = self.pages.positions_after(to).1 - rebuilt.end();
                let change = Change::PageSummary(PageSummary { span, events }.into());
                rebuilt.push(Event { time, change });
            }
            if let Some(slot) = failure {
                rebuilt.push(self.slots[slot].clone());
            }
            from = to;
        }
    }
}

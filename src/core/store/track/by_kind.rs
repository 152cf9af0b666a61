//! Finds a track's steps, OOMs, copies and lost events through its index of each kind.

use std::ops::Range;

use super::{Track, among};
use crate::model::{Change, EventId, Oom, Step, Transfer};

impl Track {
    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    pub fn steps_before(&self, position: EventId) -> usize {
        let slots = self.pages.slots_before(position);
        self.steps.partition_point(|&slot| (slot as usize) < slots)
    }

    pub fn step(&self, number: usize) -> Option<&Step> {
        let change = &self.slots[*self.steps.get(number)? as usize].change;
        if let Change::Step(step) = change { Some(step) } else { None }
    }

    /// Returns the last step that had ended at a position.
    pub fn step_before(&self, position: EventId) -> Option<&Step> {
        self.step(self.steps_before(position).checked_sub(1)?)
    }

    /// Returns the events of a step, of which the `Step` event is the last.
    pub fn step_events(&self, number: usize) -> Range<EventId> {
        let end = |number: usize| {
            self.steps
                .get(number)
                .map_or(self.end(), |&slot| self.position_after(slot as usize + 1))
        };
        number.checked_sub(1).map_or(EventId::FIRST, end)..end(number)
    }

    /// Iterates over the events of a sorted list of slots that lie among `ids`.
    fn listed<'a>(
        &'a self,
        slots: &'a [u32],
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, &'a Change)> {
        let found = among(slots, ids, |slot| self.pages.id_of(slot));
        found.map(|slot| (self.pages.id_of(slot), &self.slots[slot].change))
    }

    /// Iterates over the OOMs among these events, except those that succeeded on retry.
    pub fn failures(
        &self,
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, &Oom)> {
        self.listed(&self.ooms, ids).filter_map(|(id, change)| Some((id, change.failure()?)))
    }

    pub(in crate::store) fn failure_slots(&self) -> impl Iterator<Item = usize> {
        let slots = self.ooms.iter().map(|&slot| slot as usize);
        slots.filter(|&slot| self.slots[slot].change.failure().is_some())
    }

    /// Iterates over the memory copies among these events.
    pub fn transfers(
        &self,
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, &Transfer)> {
        self.listed(&self.transfers, ids).filter_map(|(id, change)| match change {
            Change::Transfer(transfer) => Some((id, transfer)),
            _ => None,
        })
    }

    /// Iterates over the gaps among `ids` where events are known to be lost. A block that seems to
    /// outlive a gap may have been freed in it.
    pub fn losses(&self, ids: Range<EventId>) -> impl DoubleEndedIterator<Item = EventId> {
        self.listed(&self.losses, ids).map(|(id, _)| id)
    }

    /// Returns whether any request failed, even one that then succeeded on retry.
    pub fn has_ooms(&self) -> bool {
        !self.ooms.is_empty()
    }

    /// Returns the OOM at this event, unless it succeeded on retry.
    pub fn failure(&self, id: EventId) -> Option<&Oom> {
        Some(self.failures(id..id + 1).next()?.1)
    }

    pub fn first_failure(&self) -> Option<(EventId, &Oom)> {
        self.failures(self.all()).next()
    }
}

//! Finds the objects that a track's events are about, and those that are alive at a position.

use super::{LiveObject, NO_LINK, Track, Versions, among, object_of};
use crate::model::{EventId, FastMap, Object, ObjectId};
use crate::store::live_set::LiveSet;

impl Track {
    #[inline]
    pub(in crate::store) fn object_in(&self, slot: usize) -> Option<&Object> {
        object_of(self.slots.get(slot)?)
    }

    #[inline]
    pub(super) fn versions_in(&self, slot: usize) -> Versions<'_> {
        let link = self.links[slot] as usize;
        (if link < slot { self.object_in(link) } else { None }, self.object_in(slot))
    }

    /// Returns the object that an event is about, as it was before the event and after it.
    #[inline]
    pub fn versions(&self, id: EventId) -> Versions<'_> {
        self.pages.slot_of(id).map_or((None, None), |slot| self.versions_in(slot))
    }

    /// Returns the object that an event creates or changes, as it is afterwards.
    #[inline]
    pub fn object_at(&self, id: EventId) -> Option<&Object> {
        object_of(self.event(id)?)
    }

    /// Returns the event that made the version which this event replaces or removes.
    #[inline]
    pub fn previous(&self, id: EventId) -> Option<EventId> {
        let slot = self.pages.slot_of(id)?;
        let link = self.links[slot] as usize;
        (link < slot).then(|| self.pages.id_of(link))
    }

    /// Returns the event that made the object which the event at `id` changes.
    pub fn birth(&self, id: EventId) -> EventId {
        std::iter::successors(Some(id), |&it| self.previous(it)).last().unwrap_or(id)
    }

    /// Returns the event that removes the object created at `born`.
    #[inline]
    pub fn removal(&self, born: EventId) -> Option<EventId> {
        let slot = self.pages.slot_of(born)?;
        let link = self.links[slot];
        (link != NO_LINK && link as usize > slot).then(|| self.pages.id_of(link as usize))
    }

    /// Returns the live set at a position. It is correct only where the track `has_detail`.
    pub fn seek(&self, position: EventId) -> LiveSet {
        self.live_set_after(self.pages.slots_before(position))
    }

    pub(in crate::store) fn live_set_after(&self, slots: usize) -> LiveSet {
        if slots >= self.slots.len() {
            return self.head.clone();
        }
        let mut live_set = self.saved_live_set(slots).cloned().unwrap_or_default();
        live_set.fold_all(&self.slots[..slots]);
        live_set
    }

    /// Moves a live set of this revision on to a later position, at the cost of the events between.
    pub fn advance(&self, live_set: &mut LiveSet, position: EventId) {
        live_set.fold_all(&self.slots[..self.pages.slots_before(position)]);
    }

    /// Returns the last saved live set that has folded no more than this many slots.
    fn saved_live_set(&self, slots: usize) -> Option<&LiveSet> {
        self.live_sets[..self.live_sets.partition_point(|live_set| live_set.slots() <= slots)]
            .last()
    }

    /// Iterates over the objects alive at a position, in no particular order. It only reads links,
    /// so a chart can afford to call it for each column.
    pub fn alive_at(&self, position: EventId) -> impl Iterator<Item = LiveObject<'_>> {
        let end = self.pages.slots_before(position);
        let saved = self.saved_live_set(end);
        let since = saved.map_or(0, LiveSet::slots)..end;
        let updated: FastMap<ObjectId, &Object> = among(&self.updates, since.clone(), |slot| slot)
            .filter_map(|slot| self.object_in(slot))
            .map(|object| (object.id, object))
            .collect();
        let older = saved.into_iter().flat_map(LiveSet::objects);
        let older = older.map(|versions| (versions.first as usize, versions.latest as usize));
        let candidates = older.chain(since.map(|slot| (slot, slot)));
        let survivors = candidates.filter(move |&(first, _)| self.links[first] as usize >= end);
        survivors.filter_map(move |(first, latest)| {
            let object = self.object_in(latest)?;
            let object = updated.get(&object.id).copied().unwrap_or(object);
            Some(LiveObject { object, born: self.pages.id_of(first) })
        })
    }

    /// Returns the most objects that were ever alive at once.
    pub fn most_alive(&self) -> usize {
        self.most_alive
    }
}

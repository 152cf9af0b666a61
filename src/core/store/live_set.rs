//! The set of objects and pools that are alive after a track's first events.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use itertools::Either;

use crate::model::{Change, Event, FastMap, ObjectId, Symbol};

/// The events that created a live object and that last changed it.
#[derive(Clone, Copy, Debug)]
pub(super) struct ObjectEvents {
    pub first: u32,
    pub latest: u32,
}

/// The allocations, other objects and pools that are live at one moment. It refers to their events
/// and copies no object, so checkpoints of it are cheap.
#[derive(Clone, Debug, Default)]
pub struct LiveSet {
    objects: FastMap<ObjectId, ObjectEvents>,
    pools: BTreeMap<Symbol, u32>,
    slots: usize,
    /// The objects in order of creation, once `sort_for_iteration` has been called.
    in_order: OnceLock<Vec<ObjectEvents>>,
}

impl LiveSet {
    /// Returns how many slots have been folded in.
    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    /// Iterates over the live objects, in no guaranteed order.
    pub(super) fn objects(&self) -> impl Iterator<Item = ObjectEvents> {
        match self.in_order.get() {
            Some(sorted) => Either::Left(sorted.iter().copied()),
            None => Either::Right(self.objects.values().copied()),
        }
    }

    /// Sorts the objects by creation. Call it before several passes over many objects, so that each
    /// pass reads their events in order and avoids a CPU cache miss for each.
    pub(super) fn sort_for_iteration(&self) {
        self.in_order.get_or_init(|| {
            let mut all: Vec<_> = self.objects.values().copied().collect();
            all.sort_unstable_by_key(|versions| versions.first);
            all
        });
    }

    pub(super) fn object_count(&self) -> usize {
        self.objects.len()
    }

    pub(super) fn object(&self, id: ObjectId) -> Option<ObjectEvents> {
        self.objects.get(&id).copied()
    }

    /// Iterates over the event that holds each live pool's latest description.
    pub(super) fn pools(&self) -> impl Iterator<Item = u32> {
        self.pools.values().copied()
    }

    /// Returns how many objects the table has room for, which determines the cost of a clone.
    pub(super) fn capacity(&self) -> usize {
        self.objects.capacity()
    }

    /// Folds in the slots that come after those already folded. `slots` starts at the track's
    /// first.
    pub(super) fn fold_all(&mut self, slots: &[Event]) {
        for event in slots.get(self.slots..).unwrap_or_default() {
            self.fold(event);
        }
    }

    /// Folds in the next event, and returns the events of the object that it changed or removed.
    #[inline]
    pub(super) fn fold(&mut self, event: &Event) -> Option<ObjectEvents> {
        let slot = self.slots as u32;
        self.slots += 1;
        self.in_order.take();
        match &event.change {
            Change::Put(object) => {
                let first = ObjectEvents { first: slot, latest: slot };
                let versions = self.objects.entry(object.id).or_insert(first);
                let before = *versions;
                versions.latest = slot;
                return (before.first != slot).then_some(before);
            }
            Change::Remove(id, _) => return self.objects.remove(id),
            Change::Pool(pool) => {
                self.pools.insert(pool.name, slot);
            }
            Change::PoolGone(name) => {
                self.pools.remove(name);
            }
            _ => {}
        }
        None
    }
}

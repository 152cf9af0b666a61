//! The state that events fold into.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use itertools::Either;

use crate::model::{Change, Event, FastMap, ObjectId, Symbol};

/// The slots of an object's first and latest events in its track.
#[derive(Clone, Copy, Debug)]
pub(super) struct Versions {
    pub first: u32,
    pub latest: u32,
}

/// What is alive at one position of a track, which `Track::moment` reads. It holds slots and copies
/// no object, so it is cheap to save. It is good for one `Revision` of its track.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    objects: FastMap<ObjectId, Versions>,
    pools: BTreeMap<Symbol, u32>,
    slots: usize,
    /// The objects by their births, once that has been asked for.
    in_order: OnceLock<Vec<Versions>>,
}

impl Ledger {
    /// How many slots have been folded in.
    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    /// In no particular order.
    pub(super) fn objects(&self) -> impl Iterator<Item = Versions> {
        match self.in_order.get() {
            Some(sorted) => Either::Left(sorted.iter().copied()),
            None => Either::Right(self.objects.values().copied()),
        }
    }

    /// Worth its cost before several passes over many objects, each of which then reads their events
    /// in order, and not with a miss in the processor's cache for each.
    pub(super) fn prepare_for_passes(&self) {
        self.in_order.get_or_init(|| {
            let mut all: Vec<_> = self.objects.values().copied().collect();
            all.sort_unstable_by_key(|versions| versions.first);
            all
        });
    }

    pub(super) fn object_count(&self) -> usize {
        self.objects.len()
    }

    pub(super) fn object(&self, id: ObjectId) -> Option<Versions> {
        self.objects.get(&id).copied()
    }

    /// The slot of each pool's latest description.
    pub(super) fn pools(&self) -> impl Iterator<Item = u32> {
        self.pools.values().copied()
    }

    /// How many objects it has room for, which is what a copy of it costs.
    pub(super) fn capacity(&self) -> usize {
        self.objects.capacity()
    }

    /// Folds in those of a track's first slots that it has not had.
    pub(super) fn fold_all(&mut self, slots: &[Event]) {
        for event in slots.get(self.slots..).unwrap_or_default() {
            self.fold(event);
        }
    }

    /// Returns the versions that the event replaced or removed.
    #[inline]
    pub(super) fn fold(&mut self, event: &Event) -> Option<Versions> {
        let slot = self.slots as u32;
        self.slots += 1;
        self.in_order.take();
        match &event.change {
            Change::Put(object) => {
                let versions =
                    self.objects.entry(object.id).or_insert(Versions { first: slot, latest: slot });
                let before = *versions;
                versions.latest = slot;
                return (before.first != slot).then_some(before);
            }
            Change::Remove(id) => return self.objects.remove(id),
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

//! The state that events fold into.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use itertools::Either;

use super::{Change, Event, FastMap, ObjectId, Symbol};

/// Positions of an object's first and latest events in its track.
#[derive(Clone, Copy, Debug)]
pub struct Versions {
    pub first: u32,
    pub latest: u32,
}

/// What is alive, by position in a track. It copies no object, so checkpoints are cheap.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    objects: FastMap<ObjectId, Versions>,
    pools: BTreeMap<Symbol, u32>,
    position: usize,
    /// The objects by their births, once that has been asked for.
    in_order: OnceLock<Vec<Versions>>,
}

impl Ledger {
    /// How many events have been folded in.
    pub fn position(&self) -> usize {
        self.position
    }

    /// In no particular order.
    pub fn objects(&self) -> impl Iterator<Item = Versions> {
        match self.in_order.get() {
            Some(sorted) => Either::Left(sorted.iter().copied()),
            None => Either::Right(self.objects.values().copied()),
        }
    }

    /// Worth its cost before several passes over many objects, each of which then reads their events
    /// in order, and not with a miss in the processor's cache for each.
    pub fn prepare_for_passes(&self) {
        self.in_order.get_or_init(|| {
            let mut all: Vec<_> = self.objects.values().copied().collect();
            all.sort_unstable_by_key(|versions| versions.first);
            all
        });
    }

    pub fn object_count(&self) -> usize {
        self.objects.len()
    }

    pub fn object(&self, id: ObjectId) -> Option<Versions> {
        self.objects.get(&id).copied()
    }

    /// The position of each pool's latest description.
    pub fn pools(&self) -> impl Iterator<Item = u32> {
        self.pools.values().copied()
    }

    /// How many objects it has room for, which is what a copy of it costs.
    pub fn capacity(&self) -> usize {
        self.objects.capacity()
    }

    /// Returns the versions that the event replaced or removed.
    #[inline]
    pub fn fold(&mut self, event: &Event) -> Option<Versions> {
        let index = self.position as u32;
        self.position += 1;
        self.in_order.take();
        match &event.change {
            Change::Put(object) => {
                let versions = self
                    .objects
                    .entry(object.id)
                    .or_insert(Versions { first: index, latest: index });
                let before = *versions;
                versions.latest = index;
                return (before.first != index).then_some(before);
            }
            Change::Remove(id) => return self.objects.remove(id),
            Change::Pool(pool) => {
                self.pools.insert(pool.name, index);
            }
            Change::PoolGone(name) => {
                self.pools.remove(name);
            }
            _ => {}
        }
        None
    }
}

//! The state that events fold into.

use std::collections::BTreeMap;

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
}

impl Ledger {
    /// How many events have been folded in.
    pub fn position(&self) -> usize {
        self.position
    }

    /// In no particular order.
    pub fn objects(&self) -> impl Iterator<Item = Versions> {
        self.objects.values().copied()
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

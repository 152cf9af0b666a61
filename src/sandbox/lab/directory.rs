//! The state at a position, indexed so that a figure is read without going through all objects.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{
    Address, Bytes, Change, Extent, FastMap, Kind, Ledger, Object, ObjectId, Pool, PoolKind,
    Symbol, Totals,
};
use gpumem_core::store::{Moment, Track};
use gpumem_driver::FreeSpace;

use super::cover::Cover;

/// The addresses at which no object lies.
struct Gaps {
    taken: Cover,
    free: FreeSpace,
}

impl Gaps {
    fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) {
        if let Some(new) = new.filter(|new| new.has_address()) {
            for part in self.taken.add(new.extent()) {
                self.free.take(part);
            }
        }
        if let Some(old) = old.filter(|old| old.has_address()) {
            for part in self.taken.remove(old.extent()) {
                self.free.give(part);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Directory {
    ledger: Ledger,
    /// Each name's objects, with where they were made.
    objects: FastMap<String, BTreeSet<(usize, ObjectId)>>,
    pools: FastMap<String, BTreeMap<Symbol, Pool>>,
    graph_pools: BTreeMap<Symbol, Option<Bytes>>,
    sums: FastMap<Symbol, Totals>,
    committed_inside: FastMap<ObjectId, Bytes>,
    others: Bytes,
    /// Costly, and so kept only once it has been asked for.
    gaps: Option<Gaps>,
}

impl Directory {
    pub fn at(track: &Track, position: usize) -> Self {
        let ledger = track.seek(position);
        let mut directory = Self::default();
        for alive in track.moment(&ledger).objects() {
            directory.replace(track, alive.born, None, Some(alive.object));
        }
        for pool in track.moment(&ledger).pools() {
            directory.describe(track, pool);
        }
        Self { ledger, ..directory }
    }

    /// `position` must not be an earlier one.
    pub fn advance(&mut self, track: &Track, position: usize) {
        for index in self.ledger.position()..position {
            let event = &track.events()[index];
            let born = self.ledger.fold(event).map_or(index, |versions| versions.first as usize);
            match &event.change {
                Change::Pool(pool) => self.describe(track, pool),
                Change::PoolGone(pool) => {
                    self.pools.entry(track.names.text(*pool).into()).or_default().remove(pool);
                    self.graph_pools.remove(pool);
                }
                _ => {
                    let (old, new) = track.versions(index);
                    self.replace(track, born, old, new);
                }
            }
        }
    }

    fn describe(&mut self, track: &Track, pool: &Pool) {
        let namesakes = self.pools.entry(track.names.text(pool.name).into()).or_default();
        namesakes.insert(pool.name, pool.clone());
        if pool.kind == PoolKind::Graph {
            self.graph_pools.insert(pool.name, pool.committed);
        }
    }

    fn replace(&mut self, track: &Track, born: usize, old: Option<&Object>, new: Option<&Object>) {
        for (object, is_new) in [(old, false), (new, true)] {
            let Some(object) = object else { continue };
            let count =
                |sum: &mut Bytes, size| *sum = if is_new { *sum + size } else { *sum - size };
            if let Some(parent) = object.parent {
                count(self.committed_inside.entry(parent).or_default(), object.committed);
            }
            if object.kind == Kind::Other {
                count(&mut self.others, object.size);
            }
            let sum = self.sums.entry(object.pool).or_default();
            *sum = if is_new { *sum + object.totals() } else { *sum - object.totals() };
            if object.kind != Kind::Range && object.name != Symbol::default() {
                let named = self.objects.entry(track.names.text(object.name).into()).or_default();
                if is_new {
                    named.insert((born, object.id));
                } else {
                    named.remove(&(born, object.id));
                }
            }
        }
        if let Some(gaps) = &mut self.gaps {
            gaps.replace(old, new);
        }
    }

    pub fn moment<'a>(&'a self, track: &'a Track) -> Moment<'a> {
        track.moment(&self.ledger)
    }

    /// The newest that has the name.
    pub fn object<'a>(&'a self, track: &'a Track, name: &str) -> Option<&'a Object> {
        let &(_, id) = self.objects.get(name)?.last()?;
        Some(self.moment(track).object(id)?.object)
    }

    /// The newest that has the name, with its totals.
    pub fn pool(&self, name: &str) -> Option<(&Pool, Totals)> {
        let (_, pool) = self.pools.get(name)?.last_key_value()?;
        Some((pool, pool.totals(self.sums.get(&pool.name).copied().unwrap_or_default())))
    }

    pub fn committed_inside(&self, id: ObjectId) -> Bytes {
        self.committed_inside.get(&id).copied().unwrap_or_default()
    }

    /// Zero where there are no graphs.
    pub fn graph_committed(&self) -> Option<Bytes> {
        self.graph_pools.values().next().map_or(Some(Bytes::ZERO), |&committed| committed)
    }

    /// What the processes hold that the lab has started.
    pub fn others(&self) -> Bytes {
        self.others
    }

    pub fn largest_hole(&mut self, track: &Track) -> Option<Bytes> {
        let space = Extent::new(Address::NULL, track.info.space?);
        let gaps = self.gaps.get_or_insert_with(|| {
            let mut gaps = Gaps { taken: Cover::default(), free: FreeSpace::new(space) };
            for alive in track.moment(&self.ledger).objects() {
                gaps.replace(None, Some(alive.object));
            }
            gaps
        });
        gaps.free.largest()
    }
}

//! Indexes a track's state at one moment, so that a figure can be read without scanning every
//! object.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_analysis::query::{Delta, IncrementalIndex};
use gpumem_core::model::{
    Address, Bytes, Change, EventId, Extent, FastMap, Object, ObjectId, ObjectKind, Pool, PoolKind,
    Symbol, Totals,
};
use gpumem_core::store::{LiveObject, LiveSet, Moment, Track};
use gpumem_driver::FreeSpace;

use super::overlap_counts::OverlapCounts;

/// The live objects indexed by name, with their totals by pool and by parent.
#[derive(Default)]
pub(super) struct ObjectsByName {
    /// The objects that have each name, with the events that created them.
    named: FastMap<String, BTreeSet<(EventId, ObjectId)>>,
    sums: FastMap<Symbol, Totals>,
    pub committed_inside: FastMap<ObjectId, Bytes>,
    /// The memory held by the processes that `other` commands started.
    pub others: Bytes,
}

impl ObjectsByName {
    fn fold(&mut self, track: &Track, delta: Delta, LiveObject { object, born }: LiveObject) {
        let is_new = delta == Delta::Added;
        if let Some(parent) = object.parent {
            delta.apply(self.committed_inside.entry(parent).or_default(), object.committed);
        }
        if object.kind == ObjectKind::Other {
            delta.apply(&mut self.others, object.size);
        }
        let sum = self.sums.entry(object.pool).or_default();
        *sum = if is_new { *sum + object.totals() } else { *sum - object.totals() };
        if object.kind != ObjectKind::Range && object.name != Symbol::default() {
            let named = self.named.entry(track.names.text(object.name).into()).or_default();
            if is_new {
                named.insert((born, object.id));
            } else {
                named.remove(&(born, object.id));
            }
        }
    }
}

/// The sandbox's state at one moment, indexed to look up buffers and pools by name and to find the
/// largest address hole. It can be advanced to a later moment.
#[derive(Default)]
pub(super) struct StateIndex {
    live_set: LiveSet,
    pools: FastMap<String, BTreeMap<Symbol, Pool>>,
    graph_pools: BTreeMap<Symbol, Option<Bytes>>,
    objects: IncrementalIndex<ObjectsByName>,
    /// The addresses at which objects lie, and those at which none does.
    addresses: IncrementalIndex<(OverlapCounts, Option<FreeSpace>)>,
}

impl StateIndex {
    pub fn at(track: &Track, position: EventId) -> Self {
        let live_set = track.seek(position);
        let mut index = Self::default();
        for pool in track.moment(&live_set).pools() {
            index.describe(track, pool);
        }
        Self { live_set, ..index }
    }

    /// Moves forward to `position`, which must not be earlier than the current moment.
    pub fn advance(&mut self, track: &Track, position: EventId) {
        let start = self.moment(track).position();
        track.advance(&mut self.live_set, position);
        for (_, event) in track.events(start..position) {
            match &event.change {
                Change::Pool(pool) => self.describe(track, pool),
                Change::PoolGone(pool) => {
                    self.pools.entry(track.names.text(*pool).into()).or_default().remove(pool);
                    self.graph_pools.remove(pool);
                }
                _ => {}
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

    pub fn objects(&mut self, track: &Track) -> &ObjectsByName {
        let moment = track.moment(&self.live_set);
        self.objects.at(moment, |objects, delta, alive| objects.fold(track, delta, alive))
    }

    pub fn moment<'a>(&'a self, track: &'a Track) -> Moment<'a> {
        track.moment(&self.live_set)
    }

    /// Returns the newest live object with this name.
    pub fn object(&mut self, track: &Track, name: &str) -> Option<Object> {
        let &(_, id) = self.objects(track).named.get(name)?.last()?;
        Some(*self.moment(track).object(id)?.object)
    }

    /// The totals and the limit of the newest pool that has the name.
    pub fn pool(&mut self, track: &Track, name: &str) -> Option<(Totals, Option<Bytes>)> {
        let pool = self.pools.get(name)?.last_key_value()?.1.clone();
        let sum = self.objects(track).sums.get(&pool.name).copied().unwrap_or_default();
        Some((pool.totals(sum), pool.limit))
    }

    /// The memory committed for CUDA graphs, which is zero if there are none.
    pub fn graph_committed(&self) -> Option<Bytes> {
        self.graph_pools.values().next().map_or(Some(Bytes::ZERO), |&committed| committed)
    }

    pub fn largest_hole(&mut self, track: &Track) -> Option<Bytes> {
        let space = Extent::new(Address::NULL, track.info.space?);
        let moment = track.moment(&self.live_set);
        let (_, free) =
            self.addresses.at(moment, |(taken, free), delta, LiveObject { object, .. }| {
                let free = free.get_or_insert_with(|| FreeSpace::new(space));
                let extent = object.extent();
                match delta {
                    _ if !object.has_address() => {}
                    Delta::Added => taken.add(extent).into_iter().for_each(|it| free.occupy(it)),
                    Delta::Removed => {
                        taken.remove(extent).into_iter().for_each(|it| free.release(it))
                    }
                }
            });
        free.as_ref().map_or(Some(space.size), FreeSpace::largest)
    }
}

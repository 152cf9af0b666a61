//! Builds the baseline that follows missing events, by restating what was alive after them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;

use super::track::Track;
use crate::model::{Change, Event, FastMap, OriginId, Time};

impl Track {
    /// Returns the latest `Put` or `Pool` of everything alive after this many slots, oldest first.
    pub(super) fn state_after(&self, slots: usize) -> Vec<Change> {
        let live_set = self.live_set_after(slots);
        let objects = live_set.objects().map(|versions| versions.latest);
        let latest = objects.chain(live_set.pools()).sorted_unstable();
        latest.map(|slot| self.slots[slot as usize].change.clone()).collect()
    }

    /// Appends a baseline after which exactly `state` is alive. An unchanged object is not
    /// restated, so it keeps the event that allocated it. Removals come first, so that nothing
    /// overlaps what it replaces.
    pub(super) fn restate(&mut self, time: Time, state: Vec<Change>) {
        let mut changes = self.removals(&state);
        let pools: FastMap<_, _> = self.latest().pools().map(|pool| (pool.name, pool)).collect();
        changes.extend(state.into_iter().filter(|change| match change {
            Change::Put(object) => {
                self.latest().object(object.id).is_none_or(|alive| alive.object != object)
            }
            Change::Pool(pool) => pools.get(&pool.name) != Some(&&**pool),
            _ => false,
        }));
        self.push(Event { time, change: Change::Baseline(changes.len() as u32) });
        for change in changes {
            self.push(Event { time, change });
        }
    }

    /// Returns the removals of what is alive but not in `state`. The newest come first, so that
    /// blocks are removed before their segments.
    fn removals(&self, state: &[Change]) -> Vec<Change> {
        let mut objects: FastMap<_, _> =
            self.latest().objects().map(|alive| (alive.object.id, alive.born)).collect();
        let mut pools: BTreeSet<_> = self.latest().pools().map(|pool| pool.name).collect();
        for change in state {
            if let Change::Put(object) = change {
                objects.remove(&object.id);
            } else if let Change::Pool(pool) = change {
                pools.remove(&pool.name);
            }
        }
        let mut objects = Vec::from_iter(objects);
        objects.sort_unstable_by_key(|&(_, born)| Reverse(born));
        let removals = objects.into_iter().map(|(id, _)| Change::Remove(id, OriginId::default()));
        removals.chain(pools.into_iter().map(Change::PoolGone)).collect()
    }
}

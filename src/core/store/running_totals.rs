//! The running figures of a track and of each of its pools.

use std::collections::BTreeSet;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::model::{
    Bytes, FastMap, Object, ObjectKind, ObjectState, Pool, PoolCounters, PoolKind, Symbol, Totals,
};

/// One memory pool's allocation count, current totals and peak totals, after the latest event.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolTotals {
    pub allocations: u64,
    pub now: Totals,
    pub peak: Totals,
    /// The size of the blocks whose frees are pending.
    pub pending: Bytes,
}

/// The memory totals of one process on one GPU after the latest event, in all and for each pool.
#[derive(Clone, Debug, Default)]
pub(super) struct RunningTotals {
    pub totals: Totals,
    /// The device memory held by the other processes that the sandbox has started.
    pub others: Bytes,
    pools: IndexMap<Symbol, PoolTotals, RandomState>,
    /// The index of the pool that was counted last, which the next event usually belongs to as
    /// well.
    recent: usize,
    kinds: FastMap<Symbol, PoolKind>,
}

impl RunningTotals {
    #[inline]
    fn tally_mut(&mut self, pool: Symbol) -> &mut PoolTotals {
        if self.pools.get_index(self.recent).is_none_or(|(&recent, _)| recent != pool) {
            let entry = self.pools.entry(pool);
            self.recent = entry.index();
            entry.or_default();
        }
        &mut self.pools[self.recent]
    }

    /// Counts a change to an object. A restated object does not count as an allocation.
    #[inline]
    pub fn count(&mut self, old: Option<&Object>, new: Option<&Object>, is_restated: bool) {
        if let Some(old) = old {
            let part = old.totals();
            self.totals = self.totals - part;
            let tally = self.tally_mut(old.pool);
            tally.now = tally.now - part;
            if old.state == ObjectState::Pending {
                tally.pending -= old.size;
            } else if old.kind == ObjectKind::Other {
                self.others -= old.size;
            }
        }
        if let Some(new) = new {
            let part = new.totals();
            self.totals = self.totals + part;
            let tally = self.tally_mut(new.pool);
            tally.now = tally.now + part;
            tally.peak = tally.peak.zip(tally.now, Ord::max);
            if old.is_none() && new.kind == ObjectKind::Block && !is_restated {
                tally.allocations = tally.allocations.saturating_add(1);
            }
            if new.state == ObjectState::Pending {
                tally.pending += new.size;
            } else if new.kind == ObjectKind::Other {
                self.others += new.size;
            }
        }
    }

    pub fn describe(&mut self, pool: &Pool) {
        self.kinds.insert(pool.name, pool.kind);
    }

    pub fn of(&self, pool: Symbol) -> PoolTotals {
        self.pools.get(&pool).copied().unwrap_or_default()
    }

    pub fn kind(&self, pool: Symbol) -> Option<PoolKind> {
        self.kinds.get(&pool).copied()
    }

    pub fn allocations(&self) -> u64 {
        self.pools.values().map(|tally| tally.allocations).fold(0, u64::saturating_add)
    }

    pub fn pool_count(&self) -> usize {
        self.pools.len().max(self.kinds.len())
    }

    /// Returns the counters that cannot be recomputed from the live objects, in order of pool.
    pub fn save(&self) -> Vec<PoolCounters> {
        let names: BTreeSet<Symbol> = self.pools.keys().chain(self.kinds.keys()).copied().collect();
        let count = |name| {
            let PoolTotals { allocations, peak, .. } = self.of(name);
            PoolCounters { name, kind: self.kind(name), allocations, peak }
        };
        names.into_iter().map(count).collect()
    }

    pub fn restore(&mut self, counts: &[PoolCounters]) {
        for count in counts {
            let tally = self.tally_mut(count.name);
            tally.allocations = count.allocations;
            tally.peak = count.peak;
            if let Some(kind) = count.kind {
                self.kinds.insert(count.name, kind);
            }
        }
    }
}

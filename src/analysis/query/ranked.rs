//! Ordered collections for incremental indexes. Filling one costs about as much as filling a hash
//! map, since it is reordered only when read, and only for the entries that changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::hash::Hash;

use gpumem_core::model::{Bytes, EventId, FastMap};

use super::index::Delta;

/// A sort key made of a size and the event that allocated a block. It sorts the largest first, and
/// the oldest first among equals.
pub type SizeRank = (Reverse<Bytes>, EventId);

/// A set that supports insertion and removal, but of which only the length and the minimum can be
/// read.
#[derive(Default)]
pub struct MinSet<T: Ord> {
    added: BinaryHeap<Reverse<T>>,
    /// Removed items. Each stays in `added` until it becomes the minimum.
    removed: BinaryHeap<Reverse<T>>,
}

impl<T: Ord + Copy> MinSet<T> {
    pub fn apply(&mut self, delta: Delta, item: T) {
        match delta {
            Delta::Added => self.added.push(Reverse(item)),
            Delta::Removed => self.removed.push(Reverse(item)),
        }
        while self.removed.peek().is_some_and(|least| Some(least) == self.added.peek()) {
            self.added.pop();
            self.removed.pop();
        }
    }

    pub fn least(&self) -> Option<T> {
        self.added.peek().map(|least| least.0)
    }

    pub fn count(&self) -> usize {
        self.added.len().saturating_sub(self.removed.len())
    }
}

/// A value in a `RankedMap`, with its current sort key.
#[derive(Default)]
struct RankedEntry<V> {
    value: V,
    /// The entry's key in `RankedMap::order`, if it is there.
    rank: Option<SizeRank>,
    is_changed: bool,
}

/// A hash map whose entries can be listed in order of `SizeRank`. Only the entries edited since the
/// last listing are sorted again.
pub struct RankedMap<K, V> {
    entries: FastMap<K, RankedEntry<V>>,
    order: BTreeMap<SizeRank, K>,
    changed: Vec<K>,
}

impl<K, V> Default for RankedMap<K, V> {
    fn default() -> Self {
        Self { entries: FastMap::default(), order: BTreeMap::new(), changed: Vec::new() }
    }
}

impl<K: Copy + Eq + Hash, V: Default> RankedMap<K, V> {
    pub fn edit(&mut self, key: K) -> &mut V {
        let entry = self.entries.entry(key).or_default();
        if let Some(rank) = entry.rank.take() {
            self.order.remove(&rank);
        }
        if !std::mem::replace(&mut entry.is_changed, true) {
            self.changed.push(key);
        }
        &mut entry.value
    }

    /// Returns the entries for which `rank` gives a sort key, in that order. No two entries may
    /// have the same key.
    pub fn ranked(
        &mut self,
        rank: fn(&V) -> Option<SizeRank>,
    ) -> impl ExactSizeIterator<Item = (SizeRank, K, &V)> + Clone {
        for key in self.changed.drain(..) {
            let entry = self.entries.entry(key).or_default();
            entry.is_changed = false;
            entry.rank = rank(&entry.value);
            self.order.extend(entry.rank.map(|rank| (rank, key)));
        }
        self.order.iter().map(|(&rank, &key)| (rank, key, &self.entries[&key].value))
    }
}

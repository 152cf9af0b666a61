//! Ordered collections for indexes. Filling one costs about what a hash map does, since the order
//! is only worked out for what has changed when it is asked for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::hash::Hash;

use gpumem_core::model::{Bytes, EventId, FastMap};

use super::index::Delta;

/// Sorts the largest first, and among equals the oldest: a size, and the event that made a block.
pub type Rank = (Reverse<Bytes>, EventId);

/// A collection of which only the length and the least item can be read.
#[derive(Default)]
pub struct MinSet<T: Ord> {
    added: BinaryHeap<Reverse<T>>,
    /// These stay in `added` until they are the least of it.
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

#[derive(Default)]
struct Entry<V> {
    value: V,
    /// Its place in the order, if it has one.
    rank: Option<Rank>,
    is_changed: bool,
}

/// A map whose entries can be listed in order of a rank.
pub struct RankedMap<K, V> {
    entries: FastMap<K, Entry<V>>,
    order: BTreeMap<Rank, K>,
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

    /// The entries that have a rank, in its order. No two may have the same one.
    pub fn ranked(
        &mut self,
        rank: fn(&V) -> Option<Rank>,
    ) -> impl ExactSizeIterator<Item = (Rank, K, &V)> + Clone {
        for key in self.changed.drain(..) {
            let entry = self.entries.entry(key).or_default();
            entry.is_changed = false;
            entry.rank = rank(&entry.value);
            self.order.extend(entry.rank.map(|rank| (rank, key)));
        }
        self.order.iter().map(|(&rank, &key)| (rank, key, &self.entries[&key].value))
    }
}

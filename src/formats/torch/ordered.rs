//! A map sorted by address, stored as sorted arrays of bounded length.
//!
//! Replaying a trace is mostly block lookups. `BTreeMap` is slower for this: it scans its nodes
//! with unpredictable branches, and needs a separate search for each of a key's two neighbours.

use gpumem_core::model::Address;

/// The length at which a leaf is split: short enough to shift on every change, and long enough that
/// there are few leaves.
const LONGEST_LEAF: usize = 64;

/// A key and its value in a `SortedAddressMap`.
type Pair = (Address, u32);

/// A sorted map from an address to a `u32` slot number, with a fast lookup of both neighbours.
pub struct Ordered {
    /// The sorted leaves. A leaf is empty only if it is the only one.
    leaves: Vec<Vec<Pair>>,
    /// The lowest key that belongs in each leaf after the first.
    bounds: Vec<Address>,
}

impl Default for Ordered {
    fn default() -> Self {
        Self { leaves: vec![Vec::new()], bounds: Vec::new() }
    }
}

impl Ordered {
    /// Returns the index of the leaf that `key` belongs in, and the number of smaller keys in that
    /// leaf.
    #[inline]
    fn find(&self, key: Address) -> (usize, usize) {
        let leaf = self.bounds.partition_point(|&bound| bound <= key);
        (leaf, self.leaves[leaf].partition_point(|&(other, _)| other < key))
    }

    pub fn get(&self, key: Address) -> Option<u32> {
        let (leaf, at) = self.find(key);
        self.leaves[leaf].get(at).filter(|pair| pair.0 == key).map(|pair| pair.1)
    }

    /// Returns the last entry below `key`, and the first at or above it.
    #[inline]
    pub fn neighbours(&self, key: Address) -> [Option<&Pair>; 2] {
        let (leaf, at) = self.find(key);
        let (below, others) = self.leaves[leaf].split_at(at);
        [
            below.last().or_else(|| self.leaves[..leaf].last()?.last()),
            others.first().or_else(|| self.leaves.get(leaf + 1)?.first()),
        ]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pair> {
        self.leaves.iter().flatten()
    }

    /// Iterates over the entries below `key`, highest first.
    pub fn below(&self, key: Address) -> impl Iterator<Item = &Pair> {
        let (leaf, at) = self.find(key);
        self.leaves[..leaf].iter().flatten().chain(&self.leaves[leaf][..at]).rev()
    }

    /// Inserts a value, and returns the one that it replaces.
    #[inline]
    pub fn insert(&mut self, key: Address, value: u32) -> Option<u32> {
        let (leaf, at) = self.find(key);
        let pairs = &mut self.leaves[leaf];
        if let Some(pair) = pairs.get_mut(at).filter(|pair| pair.0 == key) {
            return Some(std::mem::replace(&mut pair.1, value));
        }
        pairs.insert(at, (key, value));
        if pairs.len() == LONGEST_LEAF {
            let upper = pairs.split_off(LONGEST_LEAF / 2);
            self.bounds.insert(leaf, upper[0].0);
            self.leaves.insert(leaf + 1, upper);
        }
        None
    }

    #[inline]
    pub fn remove(&mut self, key: Address) -> Option<u32> {
        let (leaf, at) = self.find(key);
        let pairs = &mut self.leaves[leaf];
        pairs.get(at).filter(|pair| pair.0 == key)?;
        let (_, value) = pairs.remove(at);
        if pairs.is_empty() && !self.bounds.is_empty() {
            self.leaves.remove(leaf);
            self.bounds.remove(leaf.saturating_sub(1));
        }
        Some(value)
    }
}

//! A map sorted by address, stored as sorted arrays of bounded length.
//!
//! Replaying a trace is mostly block lookups. `BTreeMap` is slower for this: it scans its nodes
//! with unpredictable branches, and needs a separate search for each of a key's two neighbours.

use gpumem_core::model::Address;

/// The length at which a leaf is split: short enough to shift on every change, and long enough that
/// there are few leaves.
const MAX_LEAF_LEN: usize = 64;

/// A key and its value in a `SortedAddressMap`.
type AddressSlot = (Address, u32);

/// A sorted map from an address to a `u32` slot number, with a fast lookup of both neighbours.
pub struct SortedAddressMap {
    /// The sorted leaves. A leaf is empty only if it is the only one.
    leaves: Vec<Vec<AddressSlot>>,
    /// The lowest key that belongs in each leaf after the first.
    bounds: Vec<Address>,
}

impl Default for SortedAddressMap {
    fn default() -> Self {
        Self { leaves: vec![Vec::new()], bounds: Vec::new() }
    }
}

impl SortedAddressMap {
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
    pub fn neighbours(&self, key: Address) -> [Option<&AddressSlot>; 2] {
        let (leaf, at) = self.find(key);
        let (below, others) = self.leaves[leaf].split_at(at);
        [
            below.last().or_else(|| self.leaves[..leaf].last()?.last()),
            others.first().or_else(|| self.leaves.get(leaf + 1)?.first()),
        ]
    }

    pub fn iter(&self) -> impl Iterator<Item = &AddressSlot> {
        self.leaves.iter().flatten()
    }

    /// Iterates over the entries below `key`, highest first.
    pub fn below(&self, key: Address) -> impl Iterator<Item = &AddressSlot> {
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
        if pairs.len() == MAX_LEAF_LEN {
            let upper = pairs.split_off(MAX_LEAF_LEN / 2);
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

//! A map in order of address, as sorted arrays of bounded length.
//!
//! Following a trace is mostly searching for blocks. `BTreeMap` scans its nodes with branches that
//! the CPU cannot predict, and takes a search for each of a key's two neighbours.

use gpumem_core::model::Address;

/// Short enough to shift at every change, and long enough that there are few of them.
const LONGEST_LEAF: usize = 64;

type Pair = (Address, u32);

pub struct Ordered {
    /// None is empty, unless it is the only one.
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
    /// The leaf that `key` belongs in, and how many there are below it.
    #[inline]
    fn find(&self, key: Address) -> (usize, usize) {
        let leaf = self.bounds.partition_point(|&bound| bound <= key);
        (leaf, self.leaves[leaf].partition_point(|&(other, _)| other < key))
    }

    pub fn get(&self, key: Address) -> Option<u32> {
        let (leaf, at) = self.find(key);
        self.leaves[leaf].get(at).filter(|pair| pair.0 == key).map(|pair| pair.1)
    }

    /// The last pair below `key`, and the first that is not.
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

    /// From the top down.
    pub fn below(&self, key: Address) -> impl Iterator<Item = &Pair> {
        let (leaf, at) = self.find(key);
        self.leaves[..leaf].iter().flatten().chain(&self.leaves[leaf][..at]).rev()
    }

    /// Returns the value that it replaces.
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

//! Ranges of addresses, and set operations on sorted lists of them.
//!
//! The lists are plain slices: callers hold them sorted already and query them in loops, where a
//! binary search costs less than building a tree.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Address, Bytes};

/// A half-open range of virtual addresses, given by its start and size.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Extent {
    pub start: Address,
    pub size: Bytes,
}

impl Extent {
    pub const EVERYWHERE: Self = Self { start: Address::NULL, size: Bytes::MAX };

    pub fn new(start: Address, size: Bytes) -> Self {
        Self { start, size }
    }

    /// Returns the extent from `start` to `end`, which is empty if `end` is not above `start`.
    pub fn between(start: Address, end: Address) -> Self {
        let size = if end > start { end - start } else { Bytes::ZERO };
        Self { start, size }
    }

    pub fn end(self) -> Address {
        self.start + self.size
    }

    pub fn range(self) -> Range<Address> {
        self.start..self.end()
    }

    pub fn contains(self, address: Address) -> bool {
        self.start <= address && address < self.end()
    }

    pub fn covers(self, inner: Self) -> bool {
        self.start <= inner.start && inner.end() <= self.end()
    }

    pub fn intersection(self, other: Self) -> Self {
        Self::between(self.start.max(other.start), self.end().min(other.end()))
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.intersection(other).size.is_zero()
    }

    /// Returns whether the extents overlap, or one ends where the other starts.
    pub fn touches(self, other: Self) -> bool {
        self.start <= other.end() && other.start <= self.end()
    }

    /// Returns the smallest page-aligned extent that contains this one.
    pub fn widened(self, page: Bytes) -> Self {
        Self::between(self.start.align_down(page), self.end().align_up(page))
    }

    /// Returns the largest page-aligned extent that lies inside this one.
    pub fn narrowed(self, page: Bytes) -> Self {
        Self::between(self.start.align_up(page), self.end().align_down(page))
    }
}

/// Sorts the extents, merges those that touch or overlap, and drops empty ones.
pub fn coalesce(extents: impl IntoIterator<Item = Extent>) -> Vec<Extent> {
    let mut extents: Vec<_> = extents.into_iter().filter(|extent| !extent.size.is_zero()).collect();
    extents.sort_unstable();
    let mut runs: Vec<Extent> = Vec::new();
    for extent in extents {
        match runs.last_mut() {
            Some(run) if extent.start <= run.end() => {
                *run = Extent::between(run.start, run.end().max(extent.end()));
            }
            _ => runs.push(extent),
        }
    }
    runs
}

/// Returns the parts of `extent` outside `taken`, which must be sorted and disjoint.
pub fn holes(extent: Extent, taken: &[Extent]) -> Vec<Extent> {
    let first = taken.partition_point(|cut| cut.end() <= extent.start);
    let mut start = extent.start;
    let mut holes = Vec::new();
    for cut in taken[first..].iter().take_while(|cut| cut.start < extent.end()) {
        if start < cut.start {
            holes.push(Extent::between(start, cut.start));
        }
        start = cut.end();
    }
    if start < extent.end() {
        holes.push(Extent::between(start, extent.end()));
    }
    holes
}

/// Returns the parts of `extents` outside `taken`, which must be sorted and disjoint.
pub fn subtract(extents: &[Extent], taken: &[Extent]) -> Vec<Extent> {
    extents.iter().flat_map(|&extent| holes(extent, taken)).collect()
}

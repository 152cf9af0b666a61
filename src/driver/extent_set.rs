//! A set of addresses, stored as merged ranges.

use std::ops::Range;

use gpumem_core::model::{Address, Bytes, Extent};
use rangemap::RangeSet;

/// A set of addresses, stored as ranges that merge when they touch. Empty extents, on which
/// `RangeSet` would panic, change nothing.
#[derive(Default)]
pub struct ExtentSet {
    ranges: RangeSet<Address>,
    size: Bytes,
}

fn extent_of(range: &Range<Address>) -> Extent {
    Extent::between(range.start, range.end)
}

impl ExtentSet {
    pub fn insert(&mut self, extent: Extent) {
        if !extent.range().is_empty() {
            self.size += self.ranges.gaps(&extent.range()).map(|gap| gap.end - gap.start).sum();
            self.ranges.insert(extent.range());
        }
    }

    pub fn remove(&mut self, extent: Extent) {
        if !extent.range().is_empty() {
            self.size -= self.present_in(extent).map(|part| part.size).sum();
            self.ranges.remove(extent.range());
        }
    }

    pub fn size(&self) -> Bytes {
        self.size
    }

    /// Iterates over the ranges, lowest first.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = Extent> {
        self.ranges.iter().map(extent_of)
    }

    /// Returns the whole ranges that overlap or adjoin `extent`, lowest first.
    pub fn touching(&self, extent: Extent) -> Vec<Extent> {
        let around = extent.start.saturating_sub(Bytes(1))..extent.end() + Bytes(1);
        self.ranges.overlapping(around).map(extent_of).collect()
    }

    /// Iterates over the parts of `extent` that are in the set, lowest first.
    pub fn present_in(&self, extent: Extent) -> impl Iterator<Item = Extent> {
        let runs = self.ranges.overlapping(extent.range());
        runs.map(move |run| extent_of(run).intersection(extent)).filter(|part| !part.size.is_zero())
    }

    /// Returns the parts of `extent` that are not in the set, lowest first.
    pub fn missing_from(&self, extent: Extent) -> Vec<Extent> {
        self.ranges.gaps(&extent.range()).map(|gap| extent_of(&gap)).collect()
    }
}

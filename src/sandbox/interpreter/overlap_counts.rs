//! A set of address ranges that may overlap.

use gpumem_core::model::{Address, Extent};
use rangemap::RangeMap;

/// A set of address ranges that may overlap, stored as the number of ranges that cover each
/// address.
#[derive(Default)]
pub(super) struct OverlapCounts(RangeMap<Address, u32>);

impl OverlapCounts {
    fn counts_in(&self, extent: Extent) -> Vec<(Extent, u32)> {
        let layers = self.0.overlapping(extent.range()).map(|(range, &count)| {
            (Extent::between(range.start, range.end).intersection(extent), count)
        });
        layers.filter(|(part, _)| !part.size.is_zero()).collect()
    }

    /// The parts of `extent` that nothing covers, lowest first.
    pub fn uncovered_in(&self, extent: Extent) -> Vec<Extent> {
        self.0.gaps(&extent.range()).map(|gap| Extent::between(gap.start, gap.end)).collect()
    }

    pub fn overlaps(&self, extent: Extent) -> bool {
        !self.counts_in(extent).is_empty()
    }

    /// Adds a range, and returns the parts of it that were not covered before.
    pub fn add(&mut self, extent: Extent) -> Vec<Extent> {
        let bare = self.uncovered_in(extent);
        for (part, count) in self.counts_in(extent) {
            self.0.insert(part.range(), count + 1);
        }
        for part in &bare {
            self.0.insert(part.range(), 1);
        }
        bare
    }

    /// Removes a range, and returns the parts of it that are no longer covered.
    pub fn remove(&mut self, extent: Extent) -> Vec<Extent> {
        for (part, count) in self.counts_in(extent) {
            if count == 1 {
                self.0.remove(part.range());
            } else {
                self.0.insert(part.range(), count - 1);
            }
        }
        self.uncovered_in(extent)
    }
}

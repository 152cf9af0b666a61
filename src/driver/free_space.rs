//! An index of the free ranges (holes) of an address space, in which a search takes no longer when
//! there are many.

use gpumem_core::model::{Address, Bytes, Extent};

use super::ExtentSet;

const TOP_BIT: u64 = 1 << (u64::BITS - 1);
const UPWARDS: [usize; 2] = [0, 1];
const DOWNWARDS: [usize; 2] = [1, 0];

/// A node of a binary trie over the start addresses of holes. It records the largest hole below it,
/// and the next address bit selects a child.
#[derive(Default)]
struct TrieNode {
    largest: Bytes,
    children: [Option<Box<TrieNode>>; 2],
}

impl TrieNode {
    /// Sets the size of the hole at `start`, or removes it if `size` is zero. `bit` is the address
    /// bit that selects this node's child.
    fn set(&mut self, start: Address, bit: u64, size: Bytes) {
        if bit == 0 {
            self.largest = size;
            return;
        }
        let slot = &mut self.children[usize::from(start.0 & bit != 0)];
        slot.get_or_insert_default().set(start, bit >> 1, size);
        slot.take_if(|half| half.largest.is_zero());
        let sizes = self.children.iter().flatten().map(|half| half.largest);
        self.largest = sizes.max().unwrap_or_default();
    }

    fn find(&self, leading_bits: u64, bit: u64, search: &HoleSearch) -> Option<Address> {
        if self.largest < search.size {
            return None;
        }
        if bit == 0 {
            return (search.place)(Extent::new(Address(leading_bits), self.largest));
        }
        search.order.into_iter().find_map(|side| {
            self.children[side].as_ref()?.find(leading_bits + bit * side as u64, bit >> 1, search)
        })
    }
}

/// The parameters of a search for a hole: the size wanted, the direction, and a placement rule.
struct HoleSearch<'a> {
    size: Bytes,
    order: [usize; 2],
    /// Returns where the request would start in a hole, or `None` if it cannot go there.
    place: &'a dyn Fn(Extent) -> Option<Address>,
}

/// The free ranges of a virtual address space, indexed to find the lowest or highest one that fits
/// a size.
pub struct FreeSpace {
    bounds: Extent,
    holes: ExtentSet,
    index: TrieNode,
}

impl FreeSpace {
    /// Creates a space in which everything inside `bounds` is free. Addresses outside them are
    /// never free.
    pub fn new(bounds: Extent) -> Self {
        let mut space = Self { bounds, holes: ExtentSet::default(), index: TrieNode::default() };
        space.release(bounds);
        space
    }

    pub fn size(&self) -> Bytes {
        self.holes.size()
    }

    pub fn largest(&self) -> Option<Bytes> {
        Some(self.index.largest).filter(|size| !size.is_zero())
    }

    /// Returns the occupied parts of `extent`, merged and lowest first.
    pub(crate) fn taken_in(&self, extent: Extent) -> Vec<Extent> {
        self.holes.missing_from(extent.intersection(self.bounds))
    }

    pub fn occupy(&mut self, extent: Extent) {
        self.edit(extent, ExtentSet::remove);
    }

    pub fn release(&mut self, extent: Extent) {
        self.edit(extent.intersection(self.bounds), ExtentSet::insert);
    }

    fn edit(&mut self, extent: Extent, change: fn(&mut ExtentSet, Extent)) {
        let before = self.holes.touching(extent);
        change(&mut self.holes, extent);
        let after = self.holes.touching(extent);
        for hole in &after {
            self.index.set(hole.start, TOP_BIT, hole.size);
        }
        for hole in before {
            if after.binary_search_by_key(&hole.start, |kept| kept.start).is_err() {
                self.index.set(hole.start, TOP_BIT, Bytes::ZERO);
            }
        }
    }

    /// Returns the lowest aligned address at or above `floor` where `size` fits.
    pub fn lowest_fit(&self, floor: Address, size: Bytes, alignment: Bytes) -> Option<Address> {
        let place = &|hole: Extent| {
            let start = hole.start.max(floor).align_up(alignment);
            (start + size <= hole.end()).then_some(start)
        };
        self.index.find(0, TOP_BIT, &HoleSearch { size, order: UPWARDS, place })
    }

    /// Returns the highest aligned address where `size` fits and ends at or below `ceiling`.
    pub fn highest_fit(&self, ceiling: Address, size: Bytes, alignment: Bytes) -> Option<Address> {
        let place = &|hole: Extent| {
            let end = hole.end().min(ceiling);
            let start = end.saturating_sub(size).align_down(alignment);
            Extent::between(hole.start, end).covers(Extent::new(start, size)).then_some(start)
        };
        self.index.find(0, TOP_BIT, &HoleSearch { size, order: DOWNWARDS, place })
    }
}

#[cfg(test)]
mod tests;

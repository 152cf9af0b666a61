//! The holes of an address space, so that finding one takes no longer when there are many.

use gpumem_core::model::{Address, Bytes, Extent};

use super::ExtentSet;

const TOP_BIT: u64 = 1 << (u64::BITS - 1);
const UPWARDS: [usize; 2] = [0, 1];
const DOWNWARDS: [usize; 2] = [1, 0];

/// The holes whose starts share some leading bits. The next bit divides them into halves.
#[derive(Default)]
struct Branch {
    largest: Bytes,
    halves: [Option<Box<Branch>>; 2],
}

impl Branch {
    /// Gives the hole at `start` a size, or with zero forgets it. `bit` divides this branch.
    fn set(&mut self, start: Address, bit: u64, size: Bytes) {
        if bit == 0 {
            self.largest = size;
            return;
        }
        let slot = &mut self.halves[usize::from(start.0 & bit != 0)];
        slot.get_or_insert_default().set(start, bit >> 1, size);
        slot.take_if(|half| half.largest.is_zero());
        let sizes = self.halves.iter().flatten().map(|half| half.largest);
        self.largest = sizes.max().unwrap_or_default();
    }

    fn find(&self, leading_bits: u64, bit: u64, search: &Search) -> Option<Address> {
        if self.largest < search.size {
            return None;
        }
        if bit == 0 {
            return (search.place)(Extent::new(Address(leading_bits), self.largest));
        }
        search.order.into_iter().find_map(|side| {
            self.halves[side].as_ref()?.find(leading_bits + bit * side as u64, bit >> 1, search)
        })
    }
}

struct Search<'a> {
    size: Bytes,
    order: [usize; 2],
    /// Where the request would start in a hole, if it may lie there.
    place: &'a dyn Fn(Extent) -> Option<Address>,
}

pub struct FreeSpace {
    bounds: Extent,
    holes: ExtentSet,
    index: Branch,
}

impl FreeSpace {
    /// All of it is free at first. What lies beyond `bounds` never is.
    pub fn new(bounds: Extent) -> Self {
        let mut space = Self { bounds, holes: ExtentSet::default(), index: Branch::default() };
        space.give(bounds);
        space
    }

    pub fn size(&self) -> Bytes {
        self.holes.size()
    }

    pub fn largest(&self) -> Option<Bytes> {
        Some(self.index.largest).filter(|size| !size.is_zero())
    }

    /// Joined, and lowest first.
    pub fn taken_in(&self, extent: Extent) -> Vec<Extent> {
        self.holes.missing_from(extent.overlap(self.bounds))
    }

    pub fn take(&mut self, extent: Extent) {
        self.edit(extent, ExtentSet::remove);
    }

    pub fn give(&mut self, extent: Extent) {
        self.edit(extent.overlap(self.bounds), ExtentSet::insert);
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

    /// The lowest aligned place for `size`, from `floor` up.
    pub fn lowest_fit(&self, floor: Address, size: Bytes, alignment: Bytes) -> Option<Address> {
        let place = &|hole: Extent| {
            let start = hole.start.max(floor).align_up(alignment);
            (start + size <= hole.end()).then_some(start)
        };
        self.index.find(0, TOP_BIT, &Search { size, order: UPWARDS, place })
    }

    /// The highest aligned place for `size` that ends by `ceiling`.
    pub fn highest_fit(&self, ceiling: Address, size: Bytes, alignment: Bytes) -> Option<Address> {
        let place = &|hole: Extent| {
            let end = hole.end().min(ceiling);
            let start = end.back(size).align_down(alignment);
            Extent::between(hole.start, end).covers(Extent::new(start, size)).then_some(start)
        };
        self.index.find(0, TOP_BIT, &Search { size, order: DOWNWARDS, place })
    }
}

#[cfg(test)]
mod tests;

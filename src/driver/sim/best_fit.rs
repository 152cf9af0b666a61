//! A best-fit free list in which the oldest of equal holes wins, as in the driver.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{Address, Bytes, Extent};

/// A hole's place in the order of creation. Of two holes, the one with the lower serial is the
/// older.
pub type HoleSerial = i64;

/// A free address range in a `BestFitList`. The fields are in the order in which they decide which
/// hole is preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FreeHole {
    size: Bytes,
    serial: HoleSerial,
    /// Orders the parts of a hole that was cut down, which share its serial.
    offset: Bytes,
    start: Address,
}

impl FreeHole {
    fn extent(&self) -> Extent {
        Extent::new(self.start, self.size)
    }
}

/// A best-fit free list of address ranges (holes). Among holes of equal size the oldest wins, as in
/// the CUDA driver.
#[derive(Default)]
pub struct BestFitList {
    by_address: BTreeMap<Address, FreeHole>,
    by_size: BTreeSet<FreeHole>,
    /// This and `last_serial` are the lowest and highest serials assigned so far.
    first_serial: HoleSerial,
    last_serial: HoleSerial,
    /// Whether the age order is reversed, so that the higher serial is the older.
    is_reversed: bool,
}

impl BestFitList {
    pub fn of(extent: Extent) -> Self {
        let mut holes = Self::default();
        holes.insert(extent);
        holes
    }

    pub fn is_empty(&self) -> bool {
        self.by_address.is_empty()
    }

    /// Returns the holes that overlap any of `extents`, oldest first.
    pub fn overlapping(&self, extents: impl Iterator<Item = Extent>) -> Vec<Extent> {
        let under = |extent: Extent| {
            let below = self.by_address.range(..extent.end()).rev().map(|(_, hole)| hole);
            below.take_while(move |hole| hole.extent().overlaps(extent))
        };
        let mut holes: Vec<&FreeHole> = extents.flat_map(under).collect();
        holes.sort_by_key(|hole| (hole.serial, hole.offset));
        holes.dedup();
        if self.is_reversed {
            holes.reverse();
        }
        holes.into_iter().map(FreeHole::extent).collect()
    }

    /// Reverses the age order of the holes.
    pub fn reverse(&mut self) {
        self.is_reversed = !self.is_reversed;
    }

    pub fn containing(&self, address: Address) -> Option<Extent> {
        let (_, hole) = self.by_address.range(..=address).next_back()?;
        Some(hole.extent()).filter(|hole| hole.contains(address))
    }

    /// Returns whether a hole lies directly before or after `extent`.
    pub fn adjoins(&self, extent: Extent) -> bool {
        self.containing(extent.start.saturating_sub(Bytes(1))).is_some()
            || self.containing(extent.end()).is_some()
    }

    /// Returns the serial of `hole`, which must be in this list.
    pub fn serial_of(&self, hole: Extent) -> HoleSerial {
        self.by_address[&hole.start].serial
    }

    /// Skips as many serials as `other` has used, so that its holes can be inserted later and keep
    /// their order. Returns the offset to add to their serials.
    pub fn reserve_serials_for(&mut self, other: &Self) -> HoleSerial {
        let offset = self.last_serial;
        self.last_serial += other.last_serial;
        offset
    }

    /// Returns the oldest of the smallest holes that have at least `size`.
    fn first_from(&self, size: Bytes) -> Option<&FreeHole> {
        let least =
            FreeHole { size, serial: HoleSerial::MIN, offset: Bytes::ZERO, start: Address::NULL };
        let first = self.by_size.range(least..).next()?;
        if self.is_reversed {
            let beyond = FreeHole { serial: HoleSerial::MAX, ..*first };
            return self.by_size.range(..beyond).next_back();
        }
        Some(first)
    }

    /// Returns the hole that follows `hole` in the order of preference.
    fn after(&self, hole: &FreeHole) -> Option<&FreeHole> {
        let neighbour = if self.is_reversed {
            self.by_size.range(..hole).next_back()
        } else {
            self.by_size.range(hole..).nth(1)
        };
        let equal = neighbour.filter(|next| next.size == hole.size);
        equal.or_else(|| self.first_from(hole.size + Bytes(1)))
    }

    /// Iterates over the holes that are large enough, best first.
    pub fn fits(&self, size: Bytes) -> impl Iterator<Item = Extent> {
        std::iter::successors(self.first_from(size), |hole| self.after(hole)).map(FreeHole::extent)
    }

    pub fn best_fit(&self, size: Bytes) -> Option<Extent> {
        self.first_from(size).map(FreeHole::extent)
    }

    /// Takes `size` from the low end of a hole that `best_fit` returned.
    pub fn take(&mut self, hole: Extent, size: Bytes) -> Address {
        self.remove(hole.start);
        self.insert(Extent::between(hole.start + size, hole.end()));
        hole.start
    }

    /// Takes `size` from the best fit, if there is one.
    pub fn take_best(&mut self, size: Bytes) -> Option<Address> {
        let hole = self.best_fit(size)?;
        Some(self.take(hole, size))
    }

    pub fn remove(&mut self, start: Address) -> Option<Bytes> {
        let hole = self.by_address.remove(&start)?;
        self.by_size.remove(&hole);
        Some(hole.size)
    }

    /// Replaces a hole with these parts of it. They keep its place in the age order, with the
    /// lowest as the oldest.
    pub fn shrink_to(&mut self, hole: Extent, parts: &[Extent]) {
        let FreeHole { serial, offset, .. } = self.by_address[&hole.start];
        self.remove(hole.start);
        for &part in parts {
            let inside =
                if self.is_reversed { hole.end() - part.end() } else { part.start - hole.start };
            self.insert_with_serial(part, serial, offset + inside);
        }
    }

    fn newest_serial(&mut self) -> HoleSerial {
        if self.is_reversed {
            self.first_serial -= 1;
            self.first_serial
        } else {
            self.last_serial += 1;
            self.last_serial
        }
    }

    fn insert(&mut self, extent: Extent) {
        let serial = self.newest_serial();
        self.insert_with_serial(extent, serial, Bytes::ZERO);
    }

    fn insert_with_serial(&mut self, extent: Extent, serial: HoleSerial, offset: Bytes) {
        if !extent.size.is_zero() {
            let hole = FreeHole { size: extent.size, serial, offset, start: extent.start };
            self.by_address.insert(hole.start, hole);
            self.by_size.insert(hole);
        }
    }

    /// Adds a hole, merges it with its neighbours, and returns the merged hole.
    pub fn add(&mut self, extent: Extent) -> Extent {
        self.add_within(extent, Extent::EVERYWHERE)
    }

    /// Adds and merges a hole, using a serial that `reserve_serials_for` skipped.
    pub fn add_with_serial(&mut self, extent: Extent, serial: HoleSerial) -> Extent {
        let hole = self.absorb_neighbours(extent, Extent::EVERYWHERE);
        self.insert_with_serial(hole, serial, Bytes::ZERO);
        hole
    }

    /// Adds a hole, merged with its neighbours inside `bounds`, and returns the result.
    pub fn add_within(&mut self, extent: Extent, bounds: Extent) -> Extent {
        let hole = self.absorb_neighbours(extent, bounds);
        self.insert(hole);
        hole
    }

    fn absorb_neighbours(&mut self, mut hole: Extent, bounds: Extent) -> Extent {
        if let Some((_, &before)) = self.by_address.range(bounds.start..hole.start).next_back()
            && before.extent().end() == hole.start
        {
            self.remove(before.start);
            hole = Extent::new(before.start, before.size + hole.size);
        }
        if hole.end() < bounds.end()
            && let Some(size_after) = self.remove(hole.end())
        {
            hole.size += size_after;
        }
        hole
    }
}

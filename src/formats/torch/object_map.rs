//! A collection of non-overlapping objects, sorted by address.

use gpumem_core::model::{Address, Bytes, Extent, Object};
use gpumem_core::store::Journal;

use super::sorted_map::SortedAddressMap;

/// Non-overlapping blocks or segments, indexed by start address, with their total size.
#[derive(Default)]
pub struct ObjectsByAddress {
    /// Maps each start address to an index into `objects`.
    slots: SortedAddressMap,
    objects: Vec<Object>,
    spare_slots: Vec<u32>,
    total: Bytes,
}

impl ObjectsByAddress {
    pub fn len(&self) -> usize {
        self.objects.len() - self.spare_slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the sum of the objects' sizes.
    pub fn total(&self) -> Bytes {
        self.total
    }

    #[inline]
    fn object(&self, slot: u32) -> &Object {
        &self.objects[slot as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.slots.iter().map(|&(_, slot)| self.object(slot))
    }

    pub fn get(&self, start: Address) -> Option<&Object> {
        Some(self.object(self.slots.get(start)?))
    }

    #[inline]
    pub fn at_or_below(&self, address: Address) -> Option<&Object> {
        self.neighbours(address + Bytes(1))[0]
    }

    #[inline]
    pub fn containing(&self, address: Address) -> Option<&Object> {
        self.at_or_below(address).filter(|object| object.extent().contains(address))
    }

    /// Returns the last object that starts below `address`, and the first that starts at or above
    /// it.
    #[inline]
    pub fn neighbours(&self, address: Address) -> [Option<&Object>; 2] {
        self.slots.neighbours(address).map(|pair| Some(self.object(pair?.1)))
    }

    /// Returns the objects that overlap `extent`, highest address first.
    pub fn overlapping(&self, extent: Extent) -> Vec<Object> {
        let lower = self.slots.below(extent.end()).map(|&(_, slot)| *self.object(slot));
        lower.take_while(|object| object.extent().end() > extent.start).collect()
    }

    /// Inserts an object, replacing any with the same start address.
    #[inline]
    pub fn insert(&mut self, object: Object) {
        let slot = self.spare_slots.pop().unwrap_or(self.objects.len() as u32);
        match self.objects.get_mut(slot as usize) {
            Some(spare) => *spare = object,
            None => self.objects.push(object),
        }
        if let Some(replaced) = self.slots.insert(object.address, slot) {
            self.vacate(replaced);
        }
        self.total += object.size;
    }

    #[inline]
    pub fn remove(&mut self, start: Address) -> Option<Object> {
        let slot = self.slots.remove(start)?;
        Some(self.vacate(slot))
    }

    #[inline]
    fn vacate(&mut self, slot: u32) -> Object {
        let object = *self.object(slot);
        self.spare_slots.push(slot);
        self.total -= object.size;
        object
    }

    /// Changes the object at `start` and records that in the journal. `change` must not alter its
    /// address.
    pub fn update(
        &mut self,
        journal: &mut Journal,
        start: Address,
        change: impl FnOnce(&mut Object),
    ) {
        let Some(slot) = self.slots.get(start) else { return };
        let object = &mut self.objects[slot as usize];
        self.total -= object.size;
        journal.update(object, change);
        self.total += object.size;
    }
}

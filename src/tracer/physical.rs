//! Tracks physical memory from `cuMemCreate`, which lasts until its handle is released and its last
//! mapping is gone.

use gpumem_core::model::{Address, Extent, FastMap, Object, ObjectKind};
use gpumem_core::store::Journal;

use super::call::Call;
use super::track_writer::TrackWriter;

/// One allocation from `cuMemCreate`, with its references and mappings.
struct PhysicalAllocation {
    handle: u64,
    /// The object that stands for the memory whenever it has no mapping.
    unmapped: Object,
    references: u32,
    /// Only the first mapping counts the bytes, and the others are aliases.
    mappings: Vec<Address>,
    /// This object counts the bytes while there is no mapping.
    placeholder: Option<Object>,
}

impl PhysicalAllocation {
    /// Counts the memory as unmapped. No program can use it then, so on the GPU it is committed and
    /// idle.
    fn count_as_unmapped(&mut self, journal: &mut Journal) {
        let name = journal.symbol("not mapped");
        self.placeholder = Some(journal.add(Object { name, ..self.unmapped }));
    }

    fn kind_at(&self, address: Address) -> MappingKind {
        match self.mappings.first() {
            Some(&first) if first != address => MappingKind::Alias,
            _ if self.unmapped.kind == ObjectKind::Pinned => MappingKind::Host,
            _ => MappingKind::Device,
        }
    }

    fn stop_counting_as_unmapped(&mut self, journal: &mut Journal) {
        if let Some(placeholder) = self.placeholder.take() {
            journal.remove(&placeholder);
        }
    }
}

/// The kind of memory that lies behind a `cuMemMap` mapping.
#[derive(Clone, Copy, PartialEq)]
pub enum MappingKind {
    Device,
    Host,
    /// Another mapping counts this memory, or another process created it.
    Alias,
}

/// All the live `cuMemCreate` allocations of one process on one GPU.
#[derive(Default)]
pub struct PhysicalAllocations {
    /// The key is a number of ours, since the driver reuses a handle while its memory is still
    /// mapped.
    memory: FastMap<u64, PhysicalAllocation>,
    made: u64,
    by_handle: FastMap<u64, u64>,
    by_mapping: FastMap<Address, u64>,
}

impl PhysicalAllocations {
    pub fn knows(&self, handle: u64) -> bool {
        self.by_handle.contains_key(&handle)
    }

    pub fn create(&mut self, journal: &mut TrackWriter, call: &Call) {
        let handle = call.handle();
        let backing = Extent::new(Address::NULL, call.size());
        let kind = if call.is_located_on_host() { ObjectKind::Pinned } else { ObjectKind::Segment };
        let unmapped = Object { origin: journal.origin_of(call), ..Object::backed(kind, backing) };
        let mut memory = PhysicalAllocation {
            handle,
            unmapped,
            references: 1,
            mappings: Vec::new(),
            placeholder: None,
        };
        memory.count_as_unmapped(journal);
        self.made += 1;
        self.memory.insert(self.made, memory);
        self.by_handle.insert(handle, self.made);
    }

    fn with_handle(&mut self, handle: u64) -> Option<(u64, &mut PhysicalAllocation)> {
        let number = *self.by_handle.get(&handle)?;
        Some((number, self.memory.get_mut(&number)?))
    }

    pub fn retain(&mut self, handle: u64) {
        if let Some((_, memory)) = self.with_handle(handle) {
            memory.references += 1;
        }
    }

    pub fn release(&mut self, journal: &mut Journal, handle: u64) {
        let Some((number, memory)) = self.with_handle(handle) else { return };
        memory.references = memory.references.saturating_sub(1);
        if memory.references == 0 && memory.mappings.is_empty() {
            memory.stop_counting_as_unmapped(journal);
            self.forget(number);
        }
    }

    fn forget(&mut self, number: u64) {
        let Some(PhysicalAllocation { handle, .. }) = self.memory.remove(&number) else { return };
        if self.by_handle.get(&handle) == Some(&number) {
            self.by_handle.remove(&handle);
        }
    }

    pub fn map(&mut self, journal: &mut Journal, handle: u64, address: Address) -> MappingKind {
        let Some((number, memory)) = self.with_handle(handle) else { return MappingKind::Alias };
        memory.stop_counting_as_unmapped(journal);
        memory.mappings.push(address);
        let mapped = memory.kind_at(address);
        self.by_mapping.insert(address, number);
        mapped
    }

    /// Forgets a mapping whose owner counts the memory itself, and will release it next.
    pub fn forget_mapping(&mut self, address: Address) {
        if let Some(number) = self.by_mapping.remove(&address) {
            self.forget(number);
        }
    }

    /// Returns the mapping that counts the memory from now on, if this one did and there is
    /// another.
    pub fn unmap(
        &mut self,
        journal: &mut Journal,
        address: Address,
    ) -> Option<(Address, MappingKind)> {
        let number = self.by_mapping.remove(&address)?;
        let memory = self.memory.get_mut(&number)?;
        let did_count = memory.kind_at(address) != MappingKind::Alias;
        memory.mappings.retain(|&other| other != address);
        match memory.mappings.first() {
            Some(&successor) => return did_count.then(|| (successor, memory.kind_at(successor))),
            None if memory.references > 0 => memory.count_as_unmapped(journal),
            None => self.forget(number),
        }
        None
    }
}

//! After each command, records the changes to the objects that it touched.

use gpumem_core::model::{
    Address, Bytes, Change, Extent, Object, ObjectKind, ObjectState, Pool, PoolKind, Symbol,
    coalesce,
};
use gpumem_core::store::Journal;
use gpumem_driver::allocators::Allocator;
use gpumem_driver::{Backend, Call, PAGE};

use super::named::{NamedPool, PoolBackend};
use super::recorded_objects::RecordedObjects;
use super::state::Interpreter;

/// Updates a pool's committed and used figures. A destroyed pool cannot be queried, so it keeps its
/// last committed figure.
fn read_figures(pool: &mut NamedPool, backend: &mut dyn Backend) {
    let description = &mut pool.description;
    match &pool.backend {
        _ if description.destroyed => description.used = None,
        PoolBackend::Cuda(pool, _) => {
            description.committed = backend.bytes(Call::PoolCommitted(*pool)).ok();
            description.used = backend.bytes(Call::PoolUsed(*pool)).ok();
        }
        PoolBackend::Graphs(_) => description.committed = backend.bytes(Call::GraphCommitted).ok(),
        PoolBackend::Framework(allocator) => {
            description.committed = Some(allocator.committed());
            description.used = Some(allocator.used());
        }
    }
}

/// Records a pool's figures if they have changed, and updates its reserved range if it has one.
fn describe(
    pool: &mut NamedPool,
    backend: &mut dyn Backend,
    journal: &mut Journal,
    objects: &mut RecordedObjects,
) {
    read_figures(pool, backend);
    if pool.recorded.as_ref() != Some(&pool.description) {
        pool.recorded = Some(pool.description.clone());
        journal.event(Change::Pool(Box::new(pool.description.clone())));
    }
    if let Some(range) = pool.reserved_range() {
        let committed = pool.description.committed.unwrap_or_default();
        objects.roots.put(Object { committed, ..range });
    }
}

/// Updates the objects that an allocator now holds at an extent where it has called the driver.
fn update_holdings(
    allocator: &dyn Allocator,
    pool: &Pool,
    place: Extent,
    journal: &mut Journal,
    objects: &mut RecordedObjects,
) {
    let holdings = allocator.holdings_touching(place);
    let expandable = holdings.iter().any(|(kind, _)| *kind == ObjectKind::ReservedRange);
    for (kind, extent) in holdings {
        let function = match kind {
            ObjectKind::ReservedRange => "cuMemAddressReserve",
            ObjectKind::Host => "mmap, for the pool's index",
            ObjectKind::Pinned => "cuMemHostAlloc",
            _ if expandable || pool.kind == PoolKind::Xla => "cuMemCreate+Map",
            _ => "cuMemAlloc",
        };
        let committed = if kind == ObjectKind::ReservedRange { Bytes::ZERO } else { extent.size };
        let part = Object { committed, ..Object::new(kind, extent) };
        let origin = journal.origin(function, Vec::new());
        let part = Object { name: pool.name, pool: pool.name, origin, ..part };
        if expandable && kind == ObjectKind::Segment {
            objects.mappings.put(part);
        } else {
            objects.roots.put(part);
        }
    }
}

impl Interpreter {
    /// Records everything that the last command changed. Any new range of the address map is
    /// credited to `call`.
    pub(super) fn record_changes(&mut self, call: &str) {
        let arriving = self.touched.new_block.take();
        if let Some(name) = &arriving {
            self.frees.note_reuse(self.buffers[name].object.extent());
        }
        self.update_from_allocator();
        self.frees.settle(&mut self.journal);
        self.map.measure(self.driver.backend.as_mut());
        let remapped = self.map.label(&mut self.journal, call);
        self.drop_released_pools(&remapped);
        self.read_pools();
        self.update_buffer();
        self.update_shared_page();
        self.update_streams();
        self.objects.commit(&mut self.journal, &self.map, remapped);
        if let Some(buffer) = arriving.and_then(|name| self.buffers.get_mut(&name)) {
            buffer.object = self.journal.add(self.objects.in_root(buffer.object));
        }
    }

    /// Records the removal of every object and pool.
    pub(super) fn remove_all_objects(&mut self) {
        for (name, buffer) in std::mem::take(&mut self.buffers) {
            if buffer.is_inner() && self.touched.new_block != Some(name) {
                self.journal.remove(&buffer.object);
            }
        }
        for block in std::mem::take(&mut self.frees).blocks() {
            self.journal.remove(block);
        }
        std::mem::take(&mut self.objects).clear(&mut self.journal);
        for pool in self.pools.values().chain(&self.graph_pool).chain(self.destroyed_pools.values())
        {
            if let Some(recorded) = &pool.recorded {
                self.journal.event(Change::PoolGone(recorded.name));
            }
        }
    }

    /// Takes in the segments and completed frees of a framework's allocator, if the command used
    /// one.
    pub(super) fn update_from_allocator(&mut self) {
        let places = coalesce(self.driver.touched_extents.drain(..));
        let pool = self.touched.pool.as_ref().and_then(|name| self.pools.get(name));
        let Some(NamedPool { description, backend: PoolBackend::Framework(allocator), .. }) = pool
        else {
            return;
        };
        self.frees.check_with(description.name, |address| allocator.is_waiting(address));
        for &place in &places {
            self.objects.remove_pool_at(place, description.name);
        }
        for place in places {
            update_holdings(&**allocator, description, place, &mut self.journal, &mut self.objects);
        }
    }

    /// Removes each destroyed pool whose reserved range is unmapped or, if there is no address map,
    /// whose blocks are all freed.
    fn drop_released_pools(&mut self, remapped: &[Extent]) {
        let up_to = |address: Address| self.destroyed_pools.range(..=(address, Symbol(u32::MAX)));
        let mut released = Vec::new();
        for (&key, pool) in up_to(Address::NULL) {
            let name = pool.description.name;
            if self.blocks_in(name).next().is_none() && self.frees.size_in(name).is_zero() {
                released.push(key);
            }
        }
        for &region in remapped {
            for (&key, pool) in up_to(region.end()).rev() {
                let range = pool.reserved_range().filter(Object::has_address).map(|it| it.extent());
                let Some(range) = range.filter(|range| range.touches(region)) else { break };
                if !self.map.covers(range) {
                    released.push(key);
                }
            }
        }
        for pool in released.iter().filter_map(|key| self.destroyed_pools.remove(key)) {
            if let Some(range) = pool.reserved_range() {
                self.objects.roots.remove(&range);
            }
            self.journal.event(Change::PoolGone(pool.description.name));
        }
    }

    /// Records the figures of every pool that may have changed. A command on one pool can make the
    /// driver take memory from others.
    fn read_pools(&mut self) {
        let Self { driver, journal, objects, .. } = self;
        let backend = driver.backend.as_mut();
        let mut names: Vec<&String> = match backend.take_changed_pools() {
            Some(handles) => handles.iter().filter_map(|it| self.cuda_pools.get(it)).collect(),
            None => self.cuda_pools.values().collect(),
        };
        let own = self.touched.pool.take();
        names.extend(&own);
        names.sort();
        names.dedup();
        for name in names {
            if let Some(pool) = self.pools.get_mut(name) {
                describe(pool, backend, journal, objects);
            }
        }
        let destroyed =
            self.touched.destroyed.take().and_then(|key| self.destroyed_pools.get_mut(&key));
        for pool in self.graph_pool.iter_mut().chain(destroyed) {
            describe(pool, backend, journal, objects);
        }
    }

    fn update_buffer(&mut self) {
        let buffer = self.touched.buffer.take().and_then(|name| self.buffers.get(&name));
        let Some(buffer) = buffer.filter(|buffer| !buffer.is_inner()) else { return };
        let mut object = buffer.object;
        if object.has_address()
            && let Some(host) = self.driver.host.get(object.address)
        {
            object.committed = host.resident;
            if host.pinned {
                object.kind = ObjectKind::Pinned;
            }
        }
        self.objects.roots.put(object);
    }

    fn update_shared_page(&mut self) {
        let Some(start) = self.touched.page.take() else { return };
        let page = Object::backed(ObjectKind::Segment, Extent::new(start, PAGE));
        let page = self.labelled("shared page", "cuMemAlloc", page);
        if self.shared_pages.contains_key(&start) {
            self.objects.roots.put(page);
        } else {
            self.objects.roots.remove(&page);
        }
    }

    /// Updates the objects of the streams that changed. The default stream is shown only while it
    /// is busy.
    fn update_streams(&mut self) {
        for name in self.streams.take_changed(self.journal.now) {
            let stream = self.streams.get(&name).unwrap_or_default();
            let is_busy = stream.busy_until > self.journal.now;
            let object = Object {
                state: if is_busy { ObjectState::Busy } else { ObjectState::Live },
                stream: stream.number,
                ..Object::new(ObjectKind::Stream, Extent::default())
            };
            let object = self.labelled(&name, "cuStreamCreate", object);
            if stream.number > 0 || is_busy {
                self.objects.roots.put(object);
            } else {
                self.objects.roots.remove(&object);
            }
        }
    }
}

//! Follows one of XLA's best-fit-with-coalescing (BFC) allocators, buffer by buffer.

use std::collections::BTreeMap;

use gpumem_core::model::{
    Address, AllocatorState, Bytes, Extent, Framework, Object, ObjectKind, Oom, OriginId, Pool,
    PoolKind, RequestedResource, XlaSettings, coalesce, subtract,
};
use gpumem_core::store::Journal;

use super::allocations::Allocations;
use super::call::Call;
use super::track_writer::TrackWriter;

/// XLA's name for an allocator, such as `GPU_0_bfc` or `xla_gpu_host_bfc`, which tells its device
/// and purpose.
pub struct BfcName<'a>(pub &'a str);

impl BfcName<'_> {
    pub fn is_on_host(&self) -> bool {
        self.0.contains("host")
    }

    pub fn device(&self) -> Option<u16> {
        self.0.split('_').find_map(|part| part.parse().ok())
    }

    /// Returns whether this allocator serves ordinary buffers rather than collectives.
    pub fn is_main(&self) -> bool {
        self.device().is_some_and(|device| self.0 == format!("GPU_{device}_bfc"))
    }
}

/// The live buffers of one BFC allocator in the traced process.
pub struct BfcAllocator {
    pub pool: Pool,
    blocks: BTreeMap<Address, Object>,
    /// This is the driver's latest OOM while the allocator has been trying to grow for one request.
    pub failed_growth: Option<Oom>,
    /// This one block stands for the buffers from before we attached that no array led to.
    unlisted: Option<Object>,
}

impl BfcAllocator {
    pub fn new(pool: Pool) -> Self {
        Self { pool, blocks: BTreeMap::new(), failed_growth: None, unlisted: None }
    }

    /// Adds the buffers that were there as we attached, so that together they have `in_use` bytes.
    pub fn add_existing(
        &mut self,
        journal: &mut Journal,
        driver: &Allocations,
        (buffers, in_use): (&[(Extent, Bytes)], Bytes),
        origin: OriginId,
    ) {
        let pool = self.pool.name;
        let block = |extent| Object { pool, origin, ..Object::new(ObjectKind::Block, extent) };
        for &(extent, requested) in buffers {
            let parent = driver.container_of(extent.start);
            self.blocks
                .insert(extent.start, journal.add(Object { parent, requested, ..block(extent) }));
        }
        let rest = in_use.saturating_sub(buffers.iter().map(|(extent, _)| extent.size).sum());
        self.unlisted = (!rest.is_zero()).then(|| {
            let name = journal.symbol("XLA's other buffers");
            journal.add(Object { name, ..block(Extent::new(Address::NULL, rest)) })
        });
    }

    pub fn block_at(&self, address: Address) -> Option<&Object> {
        self.blocks.get(&address)
    }

    pub fn allocate(&mut self, journal: &mut TrackWriter, driver: &Allocations, call: &Call) {
        self.failed_growth = None;
        let extent = Extent::new(call.address(), call.size_given());
        // Blocks that are in the way were freed while records were lost.
        while let Some((&start, _)) = (self.blocks.range(..extent.end()).next_back())
            .filter(|(_, block)| block.extent().end() > extent.start)
        {
            self.free(journal, Extent::new(start, Bytes::ZERO), OriginId::default());
        }
        let kind = if self.pool.is_on_host() { ObjectKind::Staging } else { ObjectKind::Block };
        let block = Object {
            parent: driver.container_of(extent.start),
            pool: self.pool.name,
            origin: journal.origin_of(call),
            requested: call.size(),
            ..Object::new(kind, extent)
        };
        self.blocks.insert(extent.start, journal.add(block));
    }

    /// Whatever the buffer has beyond its known size was among the unlisted ones.
    pub fn free(&mut self, journal: &mut Journal, buffer: Extent, origin: OriginId) {
        let known = self.blocks.remove(&buffer.start).inspect(|block| journal.free(block, origin));
        let beyond = buffer.size.saturating_sub(known.map_or(Bytes::ZERO, |block| block.size));
        if let Some(unlisted) = self.unlisted.take_if(|it| it.size <= beyond) {
            journal.free(&unlisted, origin);
        } else if let Some(unlisted) = &mut self.unlisted {
            let size = unlisted.size - beyond;
            journal.update(unlisted, |it| (it.size, it.requested) = (size, size));
        }
    }

    /// Its regions are known only where the driver's calls are traced.
    pub fn state(&self, driver: &Allocations) -> AllocatorState {
        let taken = coalesce(self.blocks.values().map(Object::extent));
        let mut regions: Vec<_> = driver.regions_of(self.pool.name).collect();
        if XlaSettings::parse_lenient(&self.pool.settings).grows()
            && !self.pool.tuning.grows_on_demand
        {
            // Each growth is mapped behind the last, and its idle memory merges with that one's.
            regions = coalesce(regions);
        }
        let unlisted = self.unlisted.map(|it| it.size);
        let used = taken.iter().map(|extent| extent.size).chain(unlisted).sum();
        let committed: Bytes = regions.iter().map(|region| region.size).sum();
        let are_regions_known = committed >= used;
        let holes = subtract(&regions, &taken);
        let mut state = AllocatorState {
            kind: Some(self.pool.kind),
            pool: self.pool.name,
            committed: are_regions_known.then_some(committed),
            used: Some(used),
            largest_idle: holes.iter().map(|hole| hole.size).max().filter(|_| unlisted.is_none()),
            tuning: self.pool.tuning,
            ..AllocatorState::of(Framework::Xla)
        };
        if self.pool.kind == PoolKind::XlaHost {
            state.name = "XLA's pinned pool".into();
        }
        state
    }

    /// Turns the OOM of a failed request into one that carries this allocator's state.
    pub fn oom(&mut self, of_call: Oom, driver: &Allocations, is_driver_traced: bool) -> Oom {
        let mut state = self.state(driver);
        let growth = self.failed_growth.take();
        // XLA does not report the pinned pool's limit. If no driver call failed, that limit stopped
        // the request.
        state.stopped_at_limit = self.pool.is_on_host() && is_driver_traced && growth.is_none();
        let own = if self.pool.is_on_host() {
            RequestedResource::Pinned
        } else {
            RequestedResource::Device
        };
        Oom {
            call: growth.as_ref().map_or_else(|| state.name.clone(), |it| it.call.clone()),
            resource: growth.as_ref().map_or(own, |growth| growth.resource),
            addresses_needed: growth.and_then(|growth| growth.addresses_needed),
            allocator: Some(state),
            ..of_call
        }
    }
}

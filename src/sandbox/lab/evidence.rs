//! Builds the record of a command's out-of-memory error from the state at that instant.

use gpumem_core::model::{
    ADDRESS_STEP, AllocatorState, Bytes, Circumstances, Limit, PoolKind, Reading, Refusal, Resource,
};
use gpumem_driver::{Call, FreeSpace};

use super::held::{Engine, LabPool};
use super::meter::Denial;
use super::state::{Effects, Lab};

impl Lab {
    pub(super) fn evidence(
        &mut self,
        effects: &Effects,
        denial: Option<Denial>,
        reading: &Reading,
    ) -> Refusal {
        let pool = effects.pool.as_ref().and_then(|name| Some((name, self.pools.get(name)?)));
        let allocator = pool.map(|(name, pool)| {
            self.allocator_state(name, pool, effects.requested.unwrap_or_default())
        });
        let is_pinned_pool =
            allocator.as_ref().is_some_and(|state| state.kind == Some(PoolKind::XlaHost));
        let (resource, addresses_needed) = match denial {
            Some(Denial { resource: Some(resource), .. }) => (resource, None),
            Some(denial) => self.demand_of(denial.call, reading),
            // The allocator failed by itself, with no failed driver call.
            None if is_pinned_pool => (Resource::Pinned, None),
            None => (Resource::Device, None),
        };
        let imposed = denial.is_some_and(|denial| denial.imposed);
        let card = self.journal.info().device_total;
        // A simulated smaller GPU is still reported as the GPU when something else runs out, unless
        // the real one has less room.
        let acted_free = reading.device_limit.and_then(|_| self.meter.device_free());
        let (total, free) = match acted_free {
            Some(free) if imposed || Some(free) < reading.device_free => {
                (reading.device_limit, Some(free))
            }
            _ => (card, reading.device_free),
        };
        let free = free.or_else(|| Some(total?.beyond(reading.device_used?)));
        // On a GPU that shares the host's memory, CUDA's free figure is the host's, and would be
        // cited as room that the request had.
        let is_at_margin =
            denial.is_some_and(|it| it.by_host_guard) && self.meter.backend.shares_host_memory();
        let free = free.filter(|_| !is_at_margin);
        let own = reading.context.map(|context| context + self.scene.committed());
        let function = denial.and_then(|denial| denial.call.function());
        let call = function.or(allocator.as_ref().map(|state| state.name.as_str()));
        Refusal {
            call: call.unwrap_or_default().into(),
            resource,
            requested: effects.requested,
            imposed,
            device_total: total,
            device_free: free,
            own,
            others: total.zip(free).zip(own).map(|((total, free), own)| total.beyond(free + own)),
            allocator,
            addresses_needed,
            addresses_used: reading.address_space,
            address_limit: reading.address_limit,
            addresses_free: self.map.free().map(FreeSpace::size),
            largest_hole: self.map.free().and_then(FreeSpace::largest),
            pinned: reading.pinned,
            pinned_limit: reading.pinned_limit,
            host_used: reading.host_rss,
            host_limit: reading.host_limit.filter(|_| imposed),
            host_available: self.meter.backend.host_available(),
            circumstances: Circumstances { stream: effects.stream, ..Circumstances::default() },
            ..Refusal::default()
        }
    }

    /// Returns the resource that a call asks for, and how much contiguous address space it needs.
    fn demand_of(&self, call: Call, reading: &Reading) -> (Resource, Option<Bytes>) {
        let window = |max| {
            self.journal
                .info()
                .device_total
                .map(|card| self.meter.backend.pool_rules().window(max, card))
        };
        match call {
            Call::Init if reading.address_limit.is_some() => (Resource::Addresses, None),
            Call::Init | Call::Context => (Resource::Context, None),
            Call::DefaultPool => (Resource::Addresses, window(Bytes::ZERO)),
            Call::GraphCreate { .. } if self.graph_pool.is_none() => {
                (Resource::Addresses, window(Bytes::ZERO))
            }
            Call::PoolCreate(max) => (Resource::Addresses, window(max)),
            Call::Reserve(size) => (Resource::Addresses, Some(size)),
            Call::Alloc(size) | Call::ManagedAlloc(size) => {
                (Resource::Device, Some(size.round_up(ADDRESS_STEP)))
            }
            Call::PinnedAlloc(size) => (Resource::Pinned, Some(size.round_up(ADDRESS_STEP))),
            Call::Pin(_) => (Resource::Pinned, None),
            Call::HostAlloc(size) => (Resource::Host, Some(size)),
            Call::Touch(_) | Call::Copy { .. } => (Resource::Host, None),
            _ => (Resource::Device, None),
        }
    }

    fn allocator_state(
        &self,
        name: &str,
        LabPool { description, engine, .. }: &LabPool,
        request: Bytes,
    ) -> AllocatorState {
        let state = match engine {
            Engine::Framework(allocator) => allocator.state(request),
            Engine::Cuda(..) | Engine::Graphs(_) => AllocatorState {
                name: format!("pool {name}"),
                kind: Some(PoolKind::Cuda),
                limit: Limit::or_absent(description.limit),
                committed: description.committed,
                used: description.used.map(|used| used + self.frees.size_in(description.name)),
                needed: Some(request.round_up(self.meter.backend.pool_rules().chunk)),
                ..AllocatorState::default()
            },
        };
        AllocatorState { pool: description.name, tuning: description.tuning, ..state }
    }
}

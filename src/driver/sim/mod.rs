//! A simulator of the CUDA driver's memory management. It takes a GPU's constants from a profile,
//! and runs on a virtual clock.

mod address_space;
mod best_fit;
mod free_list;
mod graphs;
mod host;
mod machine;
mod mem_alloc;
mod pending;
mod pool;
mod profile;
mod state;
mod streams;
mod virtual_memory;

use std::collections::BTreeMap;
use std::time::Duration;

use gpumem_core::model::{Address, Bytes, Time};
pub use profile::{GpuProfile, ProfileError};

use self::address_space::SimulatedAddressSpace;
use self::pending::StreamOrder;
use self::state::HostBufferKind::{Managed, Pageable};
use self::state::{GraphMemory, HostBuffer, MemAllocState, PoolIndex, SimulatedPool};
use crate::{Call, Driver, DriverError, Handle, PAGE, Result};

/// The simulated duration of a call that does no real work.
const CALL_TIME: Duration = Duration::from_micros(20);

/// How far the simulated process has initialised CUDA: not at all, through `cuInit`, or with a
/// context.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum InitStage {
    Started,
    Initialised,
    HasContext,
}

/// A simulated CUDA driver and GPU, which answers the same calls as a real one and runs on a
/// virtual clock.
pub struct Simulator {
    profile: GpuProfile,
    stage: InitStage,
    now: Time,
    call_time: Duration,
    space: SimulatedAddressSpace,
    /// Device memory in use by every process.
    used: Bytes,
    mem_alloc: MemAllocState,
    pools: BTreeMap<Handle, SimulatedPool>,
    pool_index: PoolIndex,
    default_pool: Option<Handle>,
    /// The time at which each stream finishes its queued work.
    streams: BTreeMap<Handle, Time>,
    /// The time at which the last stream finishes.
    all_idle_at: Time,
    stream_orders: BTreeMap<Handle, StreamOrder>,
    /// The time at which each event's stream reaches it.
    events: BTreeMap<Handle, Time>,
    graphs: GraphMemory,
    reservations: BTreeMap<Address, Bytes>,
    mappings: BTreeMap<Address, Bytes>,
    host: BTreeMap<Address, HostBuffer>,
    /// The resident memory of all host buffers together.
    resident: Bytes,
    pinned: Bytes,
    /// The device memory that each other process holds.
    others: BTreeMap<Handle, Bytes>,
    /// Whether managed memory has been copied yet. The first such copy costs device memory.
    has_migrated: bool,
    last_handle: u64,
}

impl Simulator {
    /// Creates a simulator. `seed` randomises the address space layout; without one, ASLR is off.
    pub fn new(profile: GpuProfile, seed: Option<u64>) -> Self {
        Self {
            space: SimulatedAddressSpace::new(&profile.constants, seed),
            used: profile.constants.neighbour,
            profile,
            stage: InitStage::Started,
            now: Time(0),
            call_time: Duration::ZERO,
            mem_alloc: MemAllocState::default(),
            pools: BTreeMap::new(),
            pool_index: PoolIndex::default(),
            default_pool: None,
            streams: BTreeMap::from([(Handle::default(), Time(0))]),
            all_idle_at: Time(0),
            stream_orders: BTreeMap::new(),
            events: BTreeMap::new(),
            graphs: GraphMemory::default(),
            reservations: BTreeMap::new(),
            mappings: BTreeMap::new(),
            host: BTreeMap::new(),
            resident: Bytes::ZERO,
            pinned: Bytes::ZERO,
            others: BTreeMap::new(),
            has_migrated: false,
            last_handle: 0,
        }
    }

    fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        Handle(self.last_handle)
    }

    /// Advances the clock by time spent inside a driver call.
    fn spend(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.call_time = self.call_time.saturating_add(duration);
    }

    /// Spends the time that `size` takes at a rate in GB/s.
    fn spend_on(&mut self, size: Bytes, rate: f64) {
        // A GB/s is a byte a nanosecond.
        self.spend(Duration::from_nanos((size.0 as f64 / rate) as u64));
    }

    fn free(&self) -> Bytes {
        self.profile.constants.total.saturating_sub(self.used)
    }

    /// Returns the device memory that can be allocated, which excludes the last free page.
    fn available(&self) -> Bytes {
        self.free().saturating_sub(PAGE)
    }

    /// Reclaims idle chunks from pools and graphs if `size` does not fit, as the driver does. Frees
    /// that await a synchronise are not reclaimed.
    fn make_room(&mut self, size: Bytes) {
        if size > self.available() {
            self.reclaim_idle_chunks();
            self.trim_graphs();
        }
    }

    fn commit(&mut self, size: Bytes) -> Result<()> {
        self.make_room(size);
        if size > self.available() {
            return Err(DriverError::OUT_OF_MEMORY);
        }
        self.used += size;
        self.spend_on(size, self.profile.constants.commit_rate);
        Ok(())
    }

    fn init(&mut self) -> Result<()> {
        if self.stage == InitStage::Started {
            self.space.initialise(&self.profile.constants)?;
            self.used += self.profile.constants.init_device.min(self.free());
            self.spend(Duration::from_millis(self.profile.constants.init_ms));
            self.stage = InitStage::Initialised;
        }
        Ok(())
    }

    fn context(&mut self) -> Result<()> {
        if self.stage == InitStage::Initialised {
            let constants = self.profile.constants;
            if constants.context_device > self.free() {
                return Err(DriverError::OUT_OF_MEMORY);
            }
            let spare = self.space.add_context(&constants)?;
            self.mem_alloc.context_arena = Some(spare.start);
            self.mem_alloc.add_arena(spare);
            self.used += constants.context_device;
            self.spend(Duration::from_millis(constants.context_ms));
            self.stage = InitStage::HasContext;
        }
        Ok(())
    }

    fn check_stage(&self, call: Call) -> Result<()> {
        if self.stage >= stage_needed_for(call) {
            Ok(())
        } else if self.stage == InitStage::Started {
            Err(DriverError::named("CUDA_ERROR_NOT_INITIALIZED"))
        } else {
            Err(DriverError::named("CUDA_ERROR_INVALID_CONTEXT"))
        }
    }
}

fn stage_needed_for(call: Call) -> InitStage {
    match call {
        // Pageable memory comes from the kernel, not from CUDA.
        Call::Init | Call::HostAlloc(_) | Call::HostFree(_) | Call::Touch(_) => InitStage::Started,
        // Pools, virtual memory and graphs belong to the device, not to a context.
        Call::Context
        | Call::DefaultPool
        | Call::PoolCreate(_)
        | Call::PoolKeep { .. }
        | Call::PoolTrim { .. }
        | Call::PoolDestroy(_)
        | Call::PoolCommitted(_)
        | Call::PoolUsed(_)
        | Call::Reserve(_)
        | Call::Unreserve(_)
        | Call::Map(_)
        | Call::Unmap(_)
        | Call::GraphCreate { .. }
        | Call::GraphDestroy(_)
        | Call::GraphTrim
        | Call::GraphCommitted => InitStage::Initialised,
        _ => InitStage::HasContext,
    }
}

impl Driver for Simulator {
    fn call(&mut self, call: Call) -> Result<u64> {
        self.check_stage(call)?;
        if call.function_name().is_some() {
            self.spend(CALL_TIME);
        }
        // Maps the result of a call that returns no address, handle or number.
        let nothing = |()| 0;
        match call {
            Call::Init => self.init().map(nothing),
            Call::Context => self.context().map(nothing),
            Call::FreeMemory => Ok(self.free().0),
            Call::TotalMemory => Ok(self.profile.constants.total.0),
            Call::ComputeCapability => Ok(self.profile.capability().unwrap_or(0).into()),
            Call::Multiprocessors => Ok(self.profile.constants.multiprocessors.unwrap_or(0).into()),
            Call::Alloc(size) => self.mem_alloc(size).map(|address| address.0),
            // `cuMemFree` is also how managed memory is freed.
            Call::Free(address) if self.host.contains_key(&address) => {
                self.free_host(address).map(nothing)
            }
            Call::Free(address) => self.mem_free(address).map(nothing),
            Call::DefaultPool => self.look_up_default_pool().map(|pool| pool.0),
            Call::PoolCreate(max) => self.create_pool(max).map(|pool| pool.0),
            Call::PoolKeep { pool, threshold } => {
                self.pool(pool)?.threshold = threshold;
                Ok(0)
            }
            Call::PoolAlloc { pool, size, stream } => {
                self.pool_alloc(pool, size, stream).map(|address| address.0)
            }
            Call::PoolFree { address, stream } => self.pool_free(address, stream).map(nothing),
            Call::PoolTrim { pool, keep } => self.trim_pool(pool, keep).map(nothing),
            Call::PoolDestroy(pool) => self.destroy_pool(pool).map(nothing),
            Call::PoolCommitted(pool) => self.read_pool(pool).map(|pool| pool.committed().0),
            Call::PoolUsed(pool) => self.read_pool(pool).map(|pool| pool.used.0),
            Call::StreamCreate => Ok(self.create_stream().0),
            Call::StreamDestroy(stream) => self.destroy_stream(stream).map(nothing),
            Call::Busy { stream, duration } => self.enqueue(stream, duration).map(nothing),
            Call::StreamSync(stream) => self.synchronise(Some(stream)).map(nothing),
            Call::Sync => self.synchronise(None).map(nothing),
            Call::EventRecord(stream) => self.record_event(stream).map(|event| event.0),
            Call::EventDone { event, wait } => self.event_done(event, wait).map(u64::from),
            Call::GraphCreate { size, .. } => self.create_graph(size).map(|address| address.0),
            Call::GraphLaunch { graph, stream } => self.launch_graph(graph, stream).map(nothing),
            Call::GraphDestroy(graph) => self.destroy_graph(graph).map(nothing),
            Call::GraphTrim => {
                self.trim_graphs();
                Ok(0)
            }
            Call::GraphCommitted => Ok(self.graphs.committed.0),
            Call::Reserve(size) => self.reserve(size).map(|address| address.0),
            Call::Unreserve(extent) => self.unreserve(extent).map(nothing),
            Call::Map(extent) => self.map(extent).map(nothing),
            Call::Unmap(extent) => self.unmap(extent).map(nothing),
            Call::HostAlloc(size) => self.add_buffer(Pageable, size).map(|address| address.0),
            Call::PinnedAlloc(size) => self.alloc_pinned(size).map(|address| address.0),
            Call::ManagedAlloc(size) => self.add_buffer(Managed, size).map(|address| address.0),
            Call::HostFree(address) | Call::PinnedFree(address) => {
                self.free_host(address).map(nothing)
            }
            Call::Touch(extent) => self.touch(extent).map(nothing),
            Call::Pin(extent) => self.pin(extent.start).map(nothing),
            Call::Unpin(address) => self.unpin(address).map(nothing),
            Call::Copy { to, from, size } => self.copy(to, from, size).map(nothing),
        }
    }
}

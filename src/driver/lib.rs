//! Two narrow traits: `Driver` for CUDA's calls, and `Machine` for what surrounds them.
//! `cuda` implements both for real, and `sim` from a profile.

pub mod allocators;
mod call;
pub mod cuda;
mod error;
mod extent_set;
mod free_space;
pub mod observe;
mod platform;
pub mod sim;

use std::time::Duration;

pub use call::{Call, Handle};
pub use error::DriverError;
use error::Result;
pub use extent_set::ExtentSet;
pub use free_space::FreeSpace;
use gpumem_core::model::{Address, Bytes, Ending, Extent, Reading, Time, TrackInfo};

/// The unit of device memory, and of virtual-memory mappings.
pub const PAGE: Bytes = Bytes::mib(2);
/// What `cuMemAlloc` and pools round a block to.
pub const ALIGNMENT: Bytes = Bytes(512);

pub trait Driver {
    /// Makes one call. The number is the address, handle or figure that it returns, if any.
    fn call(&mut self, call: Call) -> Result<u64>;

    fn address(&mut self, call: Call) -> Result<Address> {
        self.call(call).map(Address)
    }

    fn handle(&mut self, call: Call) -> Result<Handle> {
        self.call(call).map(Handle)
    }

    fn bytes(&mut self, call: Call) -> Result<Bytes> {
        self.call(call).map(Bytes)
    }
}

/// How the driver sizes pools. It does not report this, so on a real GPU these are inferred.
#[derive(Clone, Copy, Debug)]
pub struct PoolRules {
    /// The step in which a pool commits memory.
    pub chunk: Bytes,
    /// A pool's window is this many times its capacity.
    pub window_factor: u64,
    pub smallest_window: Bytes,
}

impl PoolRules {
    /// The most that a pool can commit. A `max` of zero is CUDA's way to ask for no limit.
    pub fn capacity(&self, max: Bytes, card: Bytes) -> Bytes {
        let size = if max.is_zero() { card } else { max };
        size.round_up(self.chunk)
    }

    /// The addresses that a pool reserves.
    pub fn window(&self, max: Bytes, card: Bytes) -> Bytes {
        (self.capacity(max, card) * self.window_factor).max(self.smallest_window)
    }
}

/// A region of the address space, and the ranges that are now in it, sorted and joined.
pub struct MapPart {
    pub region: Extent,
    pub ranges: Vec<Extent>,
}

pub trait Machine {
    fn identity(&self) -> TrackInfo;
    fn pool_rules(&self) -> PoolRules;
    fn now(&self) -> Time;
    fn sleep(&mut self, duration: Duration);
    /// Time spent inside driver calls so far.
    fn call_time(&self) -> Duration;
    /// The process's address ranges, sorted and joined.
    fn maps(&mut self) -> Option<Vec<Extent>>;
    /// The parts of `maps` that may have changed since this was last asked.
    fn take_changed_maps(&mut self) -> Option<Vec<MapPart>> {
        Some(vec![MapPart { region: Extent::EVERYWHERE, ranges: self.maps()? }])
    }
    /// The pools whose figures may have changed since this was last asked. `None` if any may have.
    fn take_changed_pools(&mut self) -> Option<Vec<Handle>> {
        None
    }
    /// The figures that need no CUDA call.
    fn reading(&mut self) -> Reading;
    /// Where the GPU shares the host's memory, a margin that is never to be taken is left out.
    fn host_available(&mut self) -> Option<Bytes>;
    /// Whether device memory comes out of `host_available` too.
    fn shares_host_memory(&self) -> bool {
        false
    }
    fn limit_addresses(&mut self, limit: Bytes) -> Result<()>;
    /// Starts a second process that holds device memory.
    fn start_other(&mut self, size: Bytes) -> Result<Handle>;
    fn stop_other(&mut self, other: Handle);
    /// Whether someone else's process uses the GPU.
    fn is_shared(&mut self) -> bool;
    /// Whether one context locks all other processes out.
    fn is_exclusive(&self) -> bool;
    /// How the process ended, if it has.
    fn death(&mut self) -> Option<Ending>;
}

pub trait Backend: Driver + Machine {}

impl<T: Driver + Machine> Backend for T {}

//! XLA's best-fit-with-coalescing allocator, as JAX 0.11 and 0.12 set it up.

mod arena;
pub(super) mod sizes;

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{
    Address, AllocatorLimit, AllocatorState, Bytes, Extent, Framework, GIB, ObjectKind, PoolKind,
    XlaFraction,
};

use self::arena::BfcArena;
use self::sizes::{MIN_ALLOCATION, backed_off};
use super::Allocator;
use crate::{Call, Driver, DriverError, Handle, PAGE, Result};

// These are XLA's own constants.
/// Without preallocation, regions start at this size and double.
const FIRST_REGION: Bytes = Bytes::mib(2);
/// A chunk is split if the remainder would be at least as large as the request, or at least this
/// large.
const MAX_INTERNAL_FRAGMENTATION: Bytes = Bytes::mib(128);
/// The default of `XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB`.
const DEFAULT_HOST_LIMIT: Bytes = Bytes(64 * GIB.0);
/// A region's chunk index takes 8 bytes of host memory for every 256 bytes of the region.
const INDEX_RATIO: u64 = 32;

/// A used or idle piece of a region in XLA's BFC allocator.
#[derive(Clone, Copy)]
struct BfcChunk {
    size: Bytes,
    region: Address,
    used: bool,
}

/// One piece of device or pinned memory that XLA's BFC allocator got from the driver, and that it
/// splits into chunks.
struct BfcRegion {
    extent: Extent,
    /// The host memory that holds a pinned region's chunk index. It is `None` for a device region.
    index: Option<Extent>,
}

/// If a call fails in these constructors, the earlier calls are undone and the first error is
/// returned.
impl BfcRegion {
    fn on_device(driver: &mut dyn Driver, size: Bytes) -> Result<Self> {
        let size = size.round_up(PAGE);
        let extent = Extent::new(driver.address(Call::Reserve(size))?, size);
        if let Err(error) = driver.call(Call::Map(extent)) {
            let _ = driver.call(Call::Unreserve(extent));
            return Err(error);
        }
        Ok(Self { extent, index: None })
    }

    fn pinned(driver: &mut dyn Driver, size: Bytes) -> Result<Self> {
        let extent = Extent::new(driver.address(Call::PinnedAlloc(size))?, size);
        match Self::resident_index(driver, size / INDEX_RATIO) {
            Ok(index) => Ok(Self { extent, index: Some(index) }),
            Err(error) => {
                let _ = driver.call(Call::PinnedFree(extent.start));
                Err(error)
            }
        }
    }

    fn resident_index(driver: &mut dyn Driver, size: Bytes) -> Result<Extent> {
        let index = Extent::new(driver.address(Call::HostAlloc(size))?, size);
        if let Err(error) = driver.call(Call::Touch(index)) {
            let _ = driver.call(Call::HostFree(index.start));
            return Err(error);
        }
        Ok(index)
    }

    fn release(self, driver: &mut dyn Driver) -> Result<()> {
        if let Some(index) = self.index {
            driver.call(Call::PinnedFree(self.extent.start))?;
            driver.call(Call::HostFree(index.start))?;
        } else {
            driver.call(Call::Unmap(self.extent))?;
            driver.call(Call::Unreserve(self.extent))?;
        }
        Ok(())
    }
}

/// A reimplementation of XLA's best-fit-with-coalescing (BFC) allocator, for device or pinned host
/// memory.
#[derive(Default)]
pub struct BfcAllocator {
    pinned: bool,
    limit: Bytes,
    /// Whether `limit` is the whole GPU, so that the pool has no limit of its own.
    is_uncapped: bool,
    /// The size of the next region.
    next_region_size: Bytes,
    regions: Vec<BfcRegion>,
    /// The memory of a pool that grows in place, which then has no `regions`.
    arena: Option<BfcArena>,
    chunks: BTreeMap<Address, BfcChunk>,
    /// The idle chunks by size and then by address, which is the order of best fit.
    idle: BTreeSet<(Bytes, Address)>,
    used: Bytes,
}

impl BfcAllocator {
    /// Creates the device pool for a memory fraction. Without preallocation the pool does not grow
    /// beyond the fraction's start.
    pub fn device(gpu_total: Bytes, fraction: XlaFraction, preallocate: bool) -> Self {
        let start = gpu_total.scaled(fraction.start);
        if preallocate && fraction.grows() {
            let mut pool = Self::growing(start, gpu_total.scaled(fraction.cap));
            pool.is_uncapped = fraction.cap >= 1.0;
            return pool;
        }
        Self::fixed(start, preallocate)
    }

    /// Creates a device pool with a fixed limit.
    pub fn fixed(limit: Bytes, preallocate: bool) -> Self {
        let limit = limit.round_up(PAGE);
        Self::new(false, limit, if preallocate { limit } else { FIRST_REGION })
    }

    /// Creates a pool that preallocates `start` bytes, and maps more after them, up to `cap`.
    pub fn growing(start: Bytes, cap: Bytes) -> Self {
        let pool = Self::new(false, cap.round_down(PAGE), start.round_up(PAGE));
        Self { arena: Some(BfcArena::default()), ..pool }
    }

    /// Creates the pinned host pool through which copies are staged.
    pub fn host(limit: Option<Bytes>) -> Self {
        Self::new(true, limit.unwrap_or(DEFAULT_HOST_LIMIT), FIRST_REGION)
    }

    fn new(pinned: bool, limit: Bytes, first: Bytes) -> Self {
        let next = first.min(limit).round_up(MIN_ALLOCATION).max(MIN_ALLOCATION);
        Self { pinned, limit, next_region_size: next, ..Self::default() }
    }

    fn room(&self) -> Bytes {
        self.limit.saturating_sub(self.committed()).round_down(MIN_ALLOCATION)
    }

    /// Returns the next region's size, doubled until it holds the request.
    fn region_size_for(&self, rounded: Bytes) -> Bytes {
        let mut size = self.next_region_size;
        while size < rounded {
            size = size * 2;
        }
        size
    }

    /// Returns the least memory that must be added to serve a request. In an arena, new memory
    /// merges with the idle chunk at its end.
    fn min_growth(&self, rounded: Bytes) -> Bytes {
        let last =
            self.chunks.last_key_value().filter(|(_, last)| self.arena.is_some() && !last.used);
        rounded.saturating_sub(last.map_or(Bytes::ZERO, |(_, last)| last.size))
    }

    fn grow(&mut self, driver: &mut dyn Driver, rounded: Bytes) -> Result<()> {
        let least = self.min_growth(rounded);
        if least > self.room() {
            return Err(DriverError::OUT_OF_MEMORY);
        }
        let raised = self.next_region_size < rounded;
        self.next_region_size = self.region_size_for(rounded);
        let size = self.next_region_size.min(self.room());
        if let Some(arena) = &mut self.arena {
            let (base, added) = arena.extend(driver, self.limit, size, least)?;
            self.put_merged(added, base);
        } else {
            let region = self.allocate_region_backing_off(driver, size, least)?;
            self.put_idle(region.extent, region.extent.start);
            self.regions.push(region);
        }
        if !raised {
            self.next_region_size = self.next_region_size * 2;
        }
        Ok(())
    }

    fn allocate_region_backing_off(
        &self,
        driver: &mut dyn Driver,
        mut size: Bytes,
        least: Bytes,
    ) -> Result<BfcRegion> {
        let allocate = if self.pinned { BfcRegion::pinned } else { BfcRegion::on_device };
        while size >= least {
            match allocate(driver, size) {
                Err(error) if error.is_out_of_memory() => size = backed_off(size),
                result => return result,
            }
        }
        Err(DriverError::OUT_OF_MEMORY)
    }

    /// Adds an extent that is not in `chunks` as an idle chunk, merged with its idle neighbours in
    /// the region.
    fn put_merged(&mut self, mut merged: Extent, region: Address) {
        let copied = |(&start, &chunk): (&Address, &BfcChunk)| (start, chunk);
        let below = self.chunks.range(..merged.start).next_back().map(copied);
        let above = self.chunks.range(merged.start..).next().map(copied);
        for (start, other) in [below, above].into_iter().flatten() {
            if !other.used && other.region == region {
                self.chunks.remove(&start);
                self.idle.remove(&(other.size, start));
                merged = Extent::new(merged.start.min(start), merged.size + other.size);
            }
        }
        self.put_idle(merged, region);
    }

    fn put_idle(&mut self, extent: Extent, region: Address) {
        self.chunks.insert(extent.start, BfcChunk { size: extent.size, region, used: false });
        self.idle.insert((extent.size, extent.start));
    }

    /// Finds the smallest idle chunk that fits. An arena keeps its low end for collectives, so the
    /// chunk there is tried last, and the highest of equal chunks wins.
    fn best_fit(&self, size: Bytes) -> Option<(Bytes, Address)> {
        let mut fitting = self.idle.range((size, Address::NULL)..).copied();
        let Some(base) = self.arena.as_ref().and_then(BfcArena::base) else {
            return fitting.next();
        };
        let Some((least, _)) = fitting.clone().find(|&(_, start)| start != base) else {
            return fitting.next();
        };
        self.idle.range(..=(least, Address(u64::MAX))).next_back().copied()
    }
}

impl Allocator for BfcAllocator {
    fn allocate(&mut self, driver: &mut dyn Driver, size: Bytes, _: Handle) -> Result<Extent> {
        if size.is_zero() {
            return Ok(Extent::default());
        }
        let rounded = size.round_up(MIN_ALLOCATION);
        if self.best_fit(rounded).is_none() {
            self.grow(driver, rounded)?;
        }
        let (whole, start) = self.best_fit(rounded).ok_or(DriverError::OUT_OF_MEMORY)?;
        self.idle.remove(&(whole, start));
        let region = self.chunks[&start].region;
        let splits = whole - rounded >= rounded.min(MAX_INTERNAL_FRAGMENTATION);
        let size = if splits { rounded } else { whole };
        // An arena allocates from the high end of a chunk.
        let (start, rest) = match self.arena {
            Some(_) => (start + (whole - size), start),
            None => (start, start + size),
        };
        if splits {
            self.put_idle(Extent::new(rest, whole - size), region);
        }
        self.chunks.insert(start, BfcChunk { size, region, used: true });
        self.used += size;
        Ok(Extent::new(start, size))
    }

    fn free(&mut self, _driver: &mut dyn Driver, address: Address, _stream: Handle) -> Result<()> {
        let Some(chunk) = self.chunks.remove(&address) else { return Ok(()) };
        self.used -= chunk.size;
        self.put_merged(Extent::new(address, chunk.size), chunk.region);
        Ok(())
    }

    /// JAX leaves BFC's garbage collection off, so the pool never shrinks.
    fn trim(&mut self, _driver: &mut dyn Driver) -> Result<()> {
        Ok(())
    }

    fn shut_down(&mut self, driver: &mut dyn Driver) -> Result<()> {
        let empty = Self::new(self.pinned, self.limit, FIRST_REGION);
        let Self { regions, arena, .. } = std::mem::replace(self, empty);
        for region in regions {
            region.release(driver)?;
        }
        arena.map_or(Ok(()), |arena| arena.release(driver))
    }

    fn is_waiting(&self, _address: Address) -> bool {
        false
    }

    fn holdings_touching(&self, place: Extent) -> Vec<(ObjectKind, Extent)> {
        let kind = if self.pinned { ObjectKind::Pinned } else { ObjectKind::Segment };
        let mut holdings = self.arena.as_ref().map(BfcArena::holdings).unwrap_or_default();
        for region in &self.regions {
            holdings.push((kind, region.extent));
            if let Some(index) = region.index {
                holdings.push((ObjectKind::Host, index));
            }
        }
        holdings.retain(|(_, extent)| extent.touches(place));
        holdings
    }

    fn committed(&self) -> Bytes {
        let mapped = self.arena.as_ref().map_or(Bytes::ZERO, BfcArena::committed);
        mapped + self.regions.iter().map(|region| region.extent.size).sum()
    }

    fn used(&self) -> Bytes {
        self.used
    }

    fn retries(&self) -> u64 {
        0
    }

    fn growth_above(&self, least: Bytes, request: Bytes) -> Option<Bytes> {
        let rounded = request.round_up(MIN_ALLOCATION);
        if self.best_fit(rounded).is_some() || self.min_growth(rounded) > self.room() {
            return None;
        }
        Some(self.region_size_for(rounded).min(self.room())).filter(|&growth| growth > least)
    }

    fn state(&self, request: Bytes) -> AllocatorState {
        AllocatorState {
            name: if self.pinned { "XLA's pinned pool" } else { "XLA" }.into(),
            framework: Some(Framework::Xla),
            kind: Some(if self.pinned { PoolKind::XlaHost } else { PoolKind::Xla }),
            limit: AllocatorLimit::or_absent((!self.is_uncapped).then_some(self.limit)),
            committed: Some(self.committed()),
            used: Some(self.used),
            largest_idle: Some(self.idle.last().map_or(Bytes::ZERO, |&(size, _)| size)),
            needed: Some(self.min_growth(request.round_up(MIN_ALLOCATION))),
            ..AllocatorState::default()
        }
    }
}

//! The simulated process's virtual address space. Large reservations, such as pools', grow upwards
//! from a base, and everything else grows down from the top.

use std::collections::BTreeMap;

use gpumem_core::model::{Address, Bytes, Extent};

use super::profile::ProfileConstants;
use crate::{AddressMapUpdate, DriverError, ExtentSet, FreeSpace, PAGE, Result};

/// The driver maps one range at this address and one at `FIXED_RANGE`, in every process.
const LOW_RANGE: Address = Address(0x2_0000_0000);
const FIXED_RANGE: Extent = Extent { start: Address(0x100_0000_0000), size: Bytes::mib(64) };
/// The part of the context's addresses that the first small allocations land in.
const CONTEXT_SPARE: Bytes = Bytes::mib(24);
/// The assumed size of a library that ASLR scatters. What matters is the hole that it splits.
const FRAGMENT: Bytes = Bytes::mib(16);
/// Linux slides its mappings down by up to 1 TiB of its 128 TiB: this fraction of the space.
const SLIDE_DIVISOR: u64 = 128;
/// The least that Linux leaves for the stack above its mappings.
const STACK_GAP: Bytes = Bytes::mib(128);

/// The virtual address space of the simulated process, with its ASLR layout and its `RLIMIT_AS`.
pub struct SimulatedAddressSpace {
    ranges: BTreeMap<Address, Bytes>,
    free: FreeSpace,
    /// The addresses claimed or released since the last `take_changes`.
    changed: ExtentSet,
    /// The address below which top-down mappings are placed.
    top: Address,
    step: Bytes,
    /// The size of all ranges together, which is what `RLIMIT_AS` limits.
    pub size: Bytes,
    pub limit: Option<Bytes>,
}

impl SimulatedAddressSpace {
    pub fn new(constants: &ProfileConstants, seed: Option<u64>) -> Self {
        let mut random = seed.map(fastrand::Rng::with_seed);
        let end = Address(constants.space.0);
        let longest_slide = constants.space.0 / SLIDE_DIVISOR;
        // The number is drawn even if unused, because a seed's layout depends on every draw.
        let slide = random.as_mut().map_or(0, |random| random.u64(..=longest_slide));
        // A small address space has no room to slide, so its libraries are scattered instead.
        let slide = if constants.aslr_fragments == 0 { Bytes(slide) } else { Bytes::ZERO };
        let top = end.saturating_sub(slide + STACK_GAP).align_down(PAGE);
        let mut space = Self {
            ranges: BTreeMap::new(),
            free: FreeSpace::new(Extent::between(LOW_RANGE, end)),
            changed: ExtentSet::default(),
            top,
            step: constants.address_step,
            size: Bytes::ZERO,
            limit: None,
        };
        // A profile may leave no room for these. The process then starts without them.
        let _ = space.claim_from_top(constants.process_addresses, PAGE);
        let floor = LOW_RANGE + constants.init_low_addresses;
        // Drawing from an empty range would panic.
        let anywhere = floor.0..top.0.max(floor.0 + 1);
        for _ in 0..constants.aslr_fragments {
            let _ = match &mut random {
                Some(random) => space.claim_above(Address(random.u64(anywhere.clone())), FRAGMENT),
                None => space.claim_from_top(FRAGMENT, PAGE),
            };
        }
        space
    }

    /// Reserves the ranges that `cuInit` does.
    pub fn initialise(&mut self, constants: &ProfileConstants) -> Result<()> {
        self.check_limit(constants.init_low_addresses + constants.init_high_addresses)?;
        self.claim_above(LOW_RANGE, constants.init_low_addresses)?;
        self.claim_from_top(constants.init_high_addresses, PAGE)?;
        Ok(())
    }

    /// Reserves a context's ranges, and returns the part that the context keeps for the first
    /// allocations.
    pub fn add_context(&mut self, constants: &ProfileConstants) -> Result<Extent> {
        self.check_limit(constants.context_addresses)?;
        let fixed = if FIXED_RANGE.end() < self.top {
            self.claim_above(FIXED_RANGE.start, FIXED_RANGE.size)?.size
        } else {
            Bytes::ZERO
        };
        let rest = constants.context_addresses.saturating_sub(fixed).max(CONTEXT_SPARE);
        let range = self.claim_from_top(rest, self.step)?;
        Ok(Extent::new(range.start, CONTEXT_SPARE))
    }

    fn check_limit(&self, size: Bytes) -> Result<()> {
        if self.limit.is_some_and(|limit| self.size + size > limit) {
            Err(DriverError::OUT_OF_MEMORY)
        } else {
            Ok(())
        }
    }

    /// Claims `size` bytes at `start`. A `start` of `None` means that no hole fits, which is an
    /// OOM.
    fn claim(&mut self, start: Option<Address>, size: Bytes) -> Result<Extent> {
        let range = Extent::new(start.ok_or(DriverError::OUT_OF_MEMORY)?, size);
        self.check_limit(size)?;
        if !size.is_zero() {
            self.ranges.insert(range.start, size);
            self.free.occupy(range);
            self.changed.insert(range);
            self.size += size;
        }
        Ok(range)
    }

    /// Claims the lowest hole that fits, from `floor` up.
    fn claim_above(&mut self, floor: Address, size: Bytes) -> Result<Extent> {
        self.claim(self.free.lowest_fit(floor, size, self.step), size)
    }

    /// Claims the lowest hole that fits, as the driver does for a pool's range or
    /// `cuMemAddressReserve`.
    pub fn reserve(&mut self, size: Bytes) -> Result<Extent> {
        self.claim_above(LOW_RANGE, size)
    }

    /// Claims the highest hole that fits, as `mmap` does.
    pub fn claim_from_top(&mut self, size: Bytes, alignment: Bytes) -> Result<Extent> {
        self.claim(self.free.highest_fit(self.top, size, alignment), size)
    }

    pub fn release(&mut self, start: Address) {
        if let Some(size) = self.ranges.remove(&start) {
            self.free.release(Extent::new(start, size));
            self.changed.insert(Extent::new(start, size));
            self.size -= size;
        }
    }

    pub fn maps(&self) -> Vec<Extent> {
        self.free.taken_in(Extent::EVERYWHERE)
    }

    pub fn take_changes(&mut self) -> Vec<AddressMapUpdate> {
        let changed = std::mem::take(&mut self.changed);
        let update = |region| AddressMapUpdate { region, ranges: self.free.taken_in(region) };
        changed.ranges().map(update).collect()
    }
}

//! PyTorch's native caching allocator, as in versions 2.6 to 2.16.

mod blocks;
mod expandable;
mod release;

use std::collections::{BTreeMap, VecDeque};

use gpumem_core::model::{
    Address, AllocatorLimit, AllocatorState, Bytes, Extent, FastMap, Framework, ObjectKind,
    PoolKind, TorchSettings, holes,
};

pub use self::blocks::PrivatePool;
use self::blocks::{BlockGroup, BlockStatus, BlockTable, TorchBlock};
use super::Allocator;
use crate::{Call, Driver, DriverError, ExtentSet, Handle, Result};

/// A PyTorch block that was freed after use on another stream, and that becomes idle once `event`
/// has completed.
#[derive(Clone, Copy)]
struct WaitingFree {
    event: Handle,
    address: Address,
}

/// How PyTorch chooses between idle blocks of equal size, which depends on its version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TieBreak {
    /// The rule up to at least PyTorch 2.11.
    #[default]
    LowestAddress,
    /// The rule in PyTorch 2.16.
    OldestSegment,
}

/// A reimplementation of PyTorch's CUDA caching allocator.
#[derive(Default)]
pub struct TorchAllocator {
    settings: TorchSettings,
    tie_break: TieBreak,
    gpu_total: Bytes,
    cap: Option<Bytes>,
    blocks: BlockTable,
    segments: BTreeMap<Address, Bytes>,
    /// The parts of expandable segments that are backed by memory.
    mapped: ExtentSet,
    /// The creation order of the latest segment at each address.
    segment_order: FastMap<Address, u64>,
    segments_created: u64,
    /// Blocks freed after use on another stream, each behind an event on that stream.
    waiting: BTreeMap<Handle, VecDeque<WaitingFree>>,
    committed: Bytes,
    used: Bytes,
    retries: u64,
    /// The most that has been tested against the cap, so a cap this high would not have mattered.
    pub peak_demand: Bytes,
}

/// Turns an OOM into `None`, so that the next fallback can be tried.
fn none_on_oom<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_out_of_memory() => Ok(None),
        result => result.map(Some),
    }
}

impl TorchAllocator {
    /// Creates an empty allocator. `cap` limits committed memory, as `per_process_memory_fraction`
    /// does.
    pub fn new(settings: TorchSettings, gpu_total: Bytes, cap: Option<Bytes>) -> Self {
        let cap = cap.or(settings.fraction.map(|fraction| gpu_total.scaled(fraction)));
        Self { settings, gpu_total, cap, ..Self::default() }
    }

    pub fn with_tie_break(self, tie_break: TieBreak) -> Self {
        Self { tie_break, ..self }
    }

    pub fn cap(&self) -> Option<Bytes> {
        self.cap
    }

    /// Changes the cap. Like `set_per_process_memory_fraction`, this releases nothing by itself.
    pub fn set_cap(&mut self, cap: Option<Bytes>) {
        self.cap = cap.or(self.settings.fraction.map(|fraction| self.gpu_total.scaled(fraction)));
    }

    pub fn is_expandable(&self) -> bool {
        self.settings.expandable
    }

    fn add_segment(&mut self, segment: Extent, group: BlockGroup) {
        let Extent { start, size } = segment;
        self.segments.insert(start, size);
        self.segment_order.insert(start, self.segments_created);
        self.segments_created += 1;
        self.committed += size;
        self.blocks.put(start, TorchBlock::new(size, start, group, BlockStatus::Idle));
    }

    /// Adopts a segment that already existed when a history began. `used` lists its live blocks in
    /// order of address.
    pub fn restore(&mut self, segment: Extent, used: &[Extent], stream: Handle, pool: PrivatePool) {
        let group =
            BlockGroup { pool, small: segment.size == TorchSettings::SMALL_SEGMENT, stream };
        self.add_segment(segment, group);
        self.blocks.take(segment.start);
        let idle = holes(segment, used).into_iter().map(|hole| (hole, BlockStatus::Idle));
        let in_use = used.iter().map(|&block| (block, BlockStatus::Used));
        for (Extent { start, size }, status) in in_use.chain(idle) {
            self.blocks.put(start, TorchBlock::new(size, segment.start, group, status));
        }
        self.used += used.iter().map(|block| block.size).sum();
    }

    fn segment_order_of(&self, idle: Extent) -> Option<u64> {
        self.segment_order.get(&self.blocks.get(idle.start)?.segment).copied()
    }

    /// Finds the idle block that serves a request, as PyTorch's `get_free_block` does.
    fn find_idle_block(&mut self, group: BlockGroup, rounded: Bytes) -> Option<Address> {
        if !group.small && self.collects_garbage() {
            self.blocks.searches += 1;
        }
        let mut candidates = self.blocks.idle_from(group, rounded);
        let mut found = candidates.next()?;
        if self.settings.expandable {
            // Prefer a block that cannot expand, to keep the one at the segment's growing end.
            for next in candidates {
                if self.expandable_size(next) >= self.expandable_size(found) {
                    break;
                }
                found = next;
            }
        } else if self.tie_break == TieBreak::OldestSegment {
            let equals = candidates.take_while(|next| next.size == found.size);
            let equals = std::iter::once(found).chain(equals);
            found = equals.min_by_key(|&idle| self.segment_order_of(idle))?;
        }
        let TorchSettings { max_split, max_non_split_rounding, .. } = self.settings;
        // Oversize blocks are never split, so one serves only a request of nearly its size.
        let too_large =
            if rounded < max_split { max_split } else { rounded + max_non_split_rounding };
        (found.size < too_large).then_some(found.start)
    }

    /// Gets new memory from the driver as an idle block. Returns `None` if the cap or the GPU has
    /// no room.
    fn grow(
        &mut self,
        driver: &mut dyn Driver,
        group: BlockGroup,
        rounded: Bytes,
    ) -> Result<Option<Address>> {
        let size = self.settings.segment_size(rounded);
        self.peak_demand = self.peak_demand.max(self.committed + size);
        if self.cap.is_some_and(|cap| self.committed + size > cap) {
            return Ok(None);
        }
        if self.settings.expandable {
            return self.expand(driver, group, rounded);
        }
        let Some(start) = none_on_oom(driver.address(Call::Alloc(size)))? else { return Ok(None) };
        self.add_segment(Extent::new(start, size), group);
        Ok(Some(start))
    }

    fn find_or_grow(
        &mut self,
        driver: &mut dyn Driver,
        group: BlockGroup,
        rounded: Bytes,
    ) -> Result<Address> {
        if let Some(start) = self.find_idle_block(group, rounded) {
            return Ok(start);
        }
        self.collect_garbage(driver)?;
        let wanted = self.committed + self.settings.segment_size(rounded);
        if self.settings.throw_on_cudamalloc_oom && self.cap.is_none() && wanted > self.gpu_total {
            return Err(DriverError::OUT_OF_MEMORY);
        }
        if let Some(start) = self.grow(driver, group, rounded)? {
            return Ok(start);
        }
        if self.release_oversize(driver, group, rounded)?
            && let Some(start) = self.grow(driver, group, rounded)?
        {
            return Ok(start);
        }
        // Nothing may be released while a graph is being captured or a `MemPool` is in use.
        if group.pool.is_some() {
            return Err(DriverError::OUT_OF_MEMORY);
        }
        self.trim(driver)?;
        self.retries += 1;
        self.grow(driver, group, rounded)?.ok_or(DriverError::OUT_OF_MEMORY)
    }

    /// Allocates a block in a private pool, or in the ordinary cache if `pool` is `None`.
    pub fn allocate_in(
        &mut self,
        driver: &mut dyn Driver,
        size: Bytes,
        stream: Handle,
        pool: PrivatePool,
    ) -> Result<Extent> {
        if size.is_zero() {
            return Ok(Extent::default());
        }
        self.complete_frees(driver, false)?;
        let rounded = self.settings.round(size);
        let group = BlockGroup { pool, small: TorchSettings::is_small(rounded), stream };
        let start = self.find_or_grow(driver, group, rounded)?;
        let block = self.blocks.take(start).ok_or(DriverError::INVALID_VALUE)?;
        let splits = self.settings.should_split(rounded, block.size - rounded);
        let size = if splits { rounded } else { block.size };
        self.blocks.put(start + size, TorchBlock { size: block.size - size, ..block });
        self.blocks.put(start, TorchBlock { size, status: BlockStatus::Used, ..block });
        self.used += size;
        Ok(Extent::new(start, size))
    }

    /// Completes the frees whose events have passed, oldest first on each stream.
    fn complete_frees(&mut self, driver: &mut dyn Driver, wait: bool) -> Result<()> {
        for queue in self.waiting.values_mut() {
            while let Some(&WaitingFree { event, address }) = queue.front() {
                let has_passed = driver.call(Call::EventDone { event, wait })? == 1;
                if !has_passed {
                    break;
                }
                queue.pop_front();
                self.blocks.merge_as(address, BlockStatus::Idle);
            }
        }
        self.waiting.retain(|_, queue| !queue.is_empty());
        Ok(())
    }
}

impl Allocator for TorchAllocator {
    fn allocate(&mut self, driver: &mut dyn Driver, size: Bytes, stream: Handle) -> Result<Extent> {
        self.allocate_in(driver, size, stream, None)
    }

    fn free(&mut self, driver: &mut dyn Driver, address: Address, stream: Handle) -> Result<()> {
        let Some(block) = self.blocks.get(address) else { return Ok(()) };
        if stream == block.group.stream {
            self.blocks.merge_as(address, BlockStatus::Idle);
        } else {
            let event = driver.handle(Call::EventRecord(stream))?;
            self.waiting.entry(stream).or_default().push_back(WaitingFree { event, address });
            self.blocks.put(address, TorchBlock { status: BlockStatus::Waiting, ..block });
        }
        self.used -= block.size;
        Ok(())
    }

    fn trim(&mut self, driver: &mut dyn Driver) -> Result<()> {
        self.complete_frees(driver, true)?;
        self.release_idle(driver, None)
    }

    fn shut_down(&mut self, driver: &mut dyn Driver) -> Result<()> {
        let segments = self.segments.iter().map(|(&start, &size)| Extent::new(start, size));
        let all = segments.flat_map(|segment| self.blocks.within(segment));
        let used: Vec<_> = all.filter(|(_, block)| block.status == BlockStatus::Used).collect();
        for (start, block) in used {
            self.free(driver, start, block.group.stream)?;
        }
        self.trim(driver)
    }

    fn is_waiting(&self, address: Address) -> bool {
        self.blocks.get(address).is_some_and(|block| block.status == BlockStatus::Waiting)
    }

    fn holdings_touching(&self, place: Extent) -> Vec<(ObjectKind, Extent)> {
        let below = self.segments.range(..=place.end()).rev();
        let below = below.map(|(&start, &size)| Extent::new(start, size));
        let segments: Vec<_> = below.take_while(|segment| segment.touches(place)).collect();
        let mut holdings = Vec::new();
        for segment in segments.into_iter().rev() {
            if !self.settings.expandable {
                holdings.push((ObjectKind::Segment, segment));
                continue;
            }
            // A mapped range that reaches the end of one segment continues into the next, if they
            // touch.
            let runs = self.mapped.touching(segment.intersection(place)).into_iter();
            let runs = runs.map(|run| run.intersection(segment)).filter(|run| !run.size.is_zero());
            holdings.extend(runs.map(|run| (ObjectKind::Segment, run)));
            holdings.push((ObjectKind::ReservedRange, segment));
        }
        holdings
    }

    fn committed(&self) -> Bytes {
        self.committed
    }

    fn used(&self) -> Bytes {
        self.used
    }

    fn retries(&self) -> u64 {
        self.retries
    }

    fn growth_above(&self, least: Bytes, request: Bytes) -> Option<Bytes> {
        let growth = self.settings.segment_size(self.settings.round(request));
        (growth > least && self.blocks.largest_idle() < request).then_some(growth)
    }

    fn state(&self, request: Bytes) -> AllocatorState {
        AllocatorState {
            kind: Some(PoolKind::Torch),
            limit: AllocatorLimit::or_absent(self.cap),
            committed: Some(self.committed),
            used: Some(self.used),
            largest_idle: Some(self.blocks.largest_idle()),
            needed: Some(self.settings.segment_size(self.settings.round(request))),
            ..AllocatorState::of(Framework::PyTorch)
        }
    }
}

//! Replays a workload: all of its allocators run on one GPU, and one of them has a new setup.

use gpumem_core::model::{Bytes, Extent, GIB, TorchSettings, XlaFraction};
use gpumem_driver::allocators::{Allocator, BfcAllocator, TieBreak, TorchAllocator};
use gpumem_driver::{DriverError, Handle, PAGE};

use super::replay_driver::ReplayDriver;
use super::workload::{
    AllocatorSetup, InitialSegment, MemoryBounds, RecordedAllocator, ReplayRequest, RequestRoute,
    Workload, with_address,
};

/// The GPU size to assume if it is not known. It sizes an expandable segment's reservation and
/// XLA's default limit.
const FALLBACK_GPU_SIZE: Bytes = Bytes(4096 * GIB.0);

/// Everything that stays the same while allocator settings are compared: the workload, the GPU's
/// bounds, and how PyTorch breaks ties.
#[derive(Clone, Copy)]
pub struct ReplayEnvironment<'a> {
    pub workload: &'a Workload,
    pub bounds: MemoryBounds,
    pub tie_break: TieBreak,
    /// Whether the recorded limits apply. If so, a cache gets its limit only from the moment at
    /// which the program set it.
    pub keeps_limits: bool,
}

/// The result of one replay. The figures are those of the allocator whose settings were varied.
#[derive(Clone, Copy, Default)]
pub struct ReplayOutcome {
    pub fits: bool,
    pub allocations: u64,
    pub retries: u64,
    pub peak_committed: Bytes,
    /// A limit under which a PyTorch cache would have done the same, if it never had to retry.
    pub ample_limit: Option<Bytes>,
    /// Whether the replay failed at the same request as the recorded run.
    pub repeats_failure: bool,
    /// The memory left after the request that failed in the recording, if the replay served it.
    pub spare: Option<Bytes>,
    /// Whether every block got its recorded address.
    pub has_recorded_addresses: bool,
}

/// The state of a replay just after one request, as passed to an observer.
pub struct ReplayStep<'a> {
    pub request: ReplayRequest,
    pub has_failed: bool,
    /// Where each slot's block lies. The extent is empty for an `OptionalAlloc` that failed.
    pub slots: &'a [(Extent, RequestRoute)],
    /// The allocator whose setup was varied.
    pub allocator: &'a dyn Allocator,
    pub free: Bytes,
}

/// The model of one PyTorch or XLA allocator in a replay.
enum ReplayAllocator {
    Torch(Box<TorchAllocator>),
    Xla(BfcAllocator),
}

impl ReplayAllocator {
    fn allocator(&mut self) -> &mut dyn Allocator {
        match self {
            Self::Torch(cache) => cache.as_mut(),
            Self::Xla(pool) => pool,
        }
    }
}

/// A replay in progress: the driver, the allocators, and their live blocks.
struct ReplayState<'a> {
    workload: &'a Workload,
    /// The index of the cache whose setup is varied.
    varied: u16,
    driver: ReplayDriver<'a>,
    allocators: Vec<ReplayAllocator>,
    /// Where each live block is.
    slots: Vec<(Extent, RequestRoute)>,
    /// For each cache, whether it obeys `ReplayRequest::SetLimit`.
    obeys_set_limit: Vec<bool>,
    outside: Bytes,
    checksum: u64,
    outcome: ReplayOutcome,
}

impl ReplayState<'_> {
    fn allocate(&mut self, size: Bytes, route: RequestRoute) -> Result<Extent, DriverError> {
        let stream = Handle(route.stream.into());
        let driver = &mut self.driver;
        match &mut self.allocators[usize::from(route.cache)] {
            ReplayAllocator::Torch(cache) => cache.allocate_in(driver, size, stream, route.pool),
            ReplayAllocator::Xla(pool) => pool.allocate(driver, size, stream),
        }
    }

    fn free(&mut self, block: Extent, route: RequestRoute) -> Result<(), DriverError> {
        let allocator = self.allocators[usize::from(route.cache)].allocator();
        allocator.free(&mut self.driver, block.start, Handle(route.stream.into()))
    }

    /// Tries the request that failed in the recording, and frees it again. Returns the memory left
    /// beside it once the cache has released all that it can.
    fn try_oom(&mut self, size: Bytes, route: Option<RequestRoute>) -> Result<Bytes, DriverError> {
        let Some(route) = route else {
            self.driver.take(size)?;
            let spare = self.driver.free;
            self.driver.free += size;
            return Ok(spare);
        };
        let block = self.allocate(size, route)?;
        let allocator = self.allocators[usize::from(route.cache)].allocator();
        self.outcome.peak_committed = self.outcome.peak_committed.max(allocator.committed());
        allocator.trim(&mut self.driver)?;
        let state = allocator.state(size);
        let within_reach = self.driver.free + allocator.committed();
        let ceiling = state.limit.known().map_or(within_reach, |limit| limit.min(within_reach));
        let taken = match self.allocators[usize::from(route.cache)] {
            ReplayAllocator::Torch(_) => state.committed,
            ReplayAllocator::Xla(_) => state.used,
        };
        self.free(block, route)?;
        Ok(ceiling.saturating_sub(taken.unwrap_or_default()))
    }

    fn serve(&mut self, request: ReplayRequest) -> Result<(), DriverError> {
        match request {
            ReplayRequest::Alloc { slot, size, route } => {
                let block = self.allocate(size, route)?;
                self.slots[slot as usize] = (block, route);
                self.checksum = with_address(self.checksum, block.start);
                self.outcome.allocations += u64::from(route.cache == self.varied);
            }
            ReplayRequest::Free { slot } => {
                let (block, route) = self.slots[slot as usize];
                self.free(block, route)?;
            }
            ReplayRequest::EmptyCache { cache, pool } => {
                if let ReplayAllocator::Torch(cache) = &mut self.allocators[usize::from(cache)] {
                    cache.release_idle(&mut self.driver, pool)?;
                }
            }
            ReplayRequest::ShutDown { cache } => {
                self.allocators[usize::from(cache)].allocator().shut_down(&mut self.driver)?;
            }
            ReplayRequest::SetLimit { cache, limit } => {
                if let ReplayAllocator::Torch(torch) = &mut self.allocators[usize::from(cache)]
                    && self.obeys_set_limit[usize::from(cache)]
                {
                    torch.set_cap(limit);
                }
            }
            ReplayRequest::Outside(held) => {
                self.driver.free += std::mem::replace(&mut self.outside, held);
                self.driver.take(held)?;
            }
            ReplayRequest::Oom { size, route } => {
                let peak_before = self.outcome.peak_committed;
                self.outcome.spare = self.try_oom(size, route).ok();
                if route.is_none_or(|route| route.cache != self.varied) {
                    self.outcome.peak_committed = peak_before;
                } else {
                    self.outcome.allocations += u64::from(self.outcome.spare.is_some());
                }
                self.outcome.repeats_failure = self.outcome.spare.is_none();
                self.outcome.spare.ok_or(DriverError::OUT_OF_MEMORY)?;
            }
            ReplayRequest::Attempt { size, route } => _ = self.allocate(size, route),
            ReplayRequest::OptionalAlloc { slot, size, route } => {
                self.slots[slot as usize] = (self.allocate(size, route).unwrap_or_default(), route);
            }
        }
        Ok(())
    }

    /// Lays a cache out as it was when the history began, and returns whether it could. Under a
    /// lower limit the cache would have released its idle segments by then, or else had another
    /// layout.
    fn restore(&mut self, number: usize, cache: &RecordedAllocator) -> Result<bool, DriverError> {
        let ReplayAllocator::Torch(torch) = &mut self.allocators[number] else { return Ok(false) };
        if torch.is_expandable() || cache.initial_segments.is_empty() {
            return Ok(false);
        }
        let ceiling = torch.cap().map_or(self.driver.free, |cap| cap.min(self.driver.free));
        let mut segments: Vec<_> = cache.initial_segments.iter().collect();
        let fit = |all: &[&InitialSegment]| ceiling >= all.iter().map(|it| it.extent.size).sum();
        if !fit(&segments) {
            segments.retain(|segment| !segment.blocks.is_empty() || segment.route.pool.is_some());
        }
        if !fit(&segments) {
            return Ok(false);
        }
        for segment in segments {
            let RequestRoute { stream, pool, .. } = segment.route;
            let used: Vec<_> = segment.blocks.iter().map(|&(_, block)| block).collect();
            self.driver.restore(segment.extent)?;
            torch.restore(segment.extent, &used, Handle(stream.into()), pool);
            for &(slot, block) in &segment.blocks {
                self.slots[slot as usize] = (block, segment.route);
            }
        }
        Ok(true)
    }

    fn serve_all(&mut self, mut watch: impl FnMut(ReplayStep)) -> Result<(), DriverError> {
        let Self { workload, varied, .. } = *self;
        let mut is_restored = Vec::new();
        for (number, cache) in workload.caches.iter().enumerate() {
            is_restored.push(self.restore(number, cache)?);
        }
        for (number, &request) in workload.requests.iter().enumerate() {
            if number == workload.restated {
                self.checksum = 0;
            }
            let served = match request {
                ReplayRequest::Alloc { route, .. }
                    if number < workload.restated && is_restored[usize::from(route.cache)] =>
                {
                    self.outcome.allocations += u64::from(route.cache == varied);
                    Ok(())
                }
                _ => self.serve(request),
            };
            // A request that fails may still have raised the peak.
            let allocator = self.allocators[usize::from(varied)].allocator();
            self.outcome.peak_committed = self.outcome.peak_committed.max(allocator.committed());
            let (has_failed, free) = (served.is_err(), self.driver.free);
            watch(ReplayStep { request, has_failed, slots: &self.slots, allocator, free });
            served?;
        }
        Ok(())
    }
}

impl ReplayEnvironment<'_> {
    fn new_allocator(&self, setup: &AllocatorSetup) -> ReplayAllocator {
        let MemoryBounds { room, gpu } = self.bounds;
        match setup {
            AllocatorSetup::Torch { conf, limit } => {
                let (settings, _) = TorchSettings::parse_lenient(conf);
                let total = gpu.or(room).unwrap_or(FALLBACK_GPU_SIZE);
                let cache = TorchAllocator::new(settings, total, *limit);
                ReplayAllocator::Torch(Box::new(cache.with_tie_break(self.tie_break)))
            }
            &AllocatorSetup::Xla { limit: Some(limit), start: Some(start), .. } => {
                ReplayAllocator::Xla(BfcAllocator::growing(start, limit))
            }
            &AllocatorSetup::Xla { limit, preallocates, .. } => {
                let default =
                    || gpu.unwrap_or(FALLBACK_GPU_SIZE).scaled(XlaFraction::FIXED_DEFAULT.cap);
                // An older XLA's own limit is no whole number of pages, and the nearest stands in
                // for it. One that the question sets is never exceeded.
                let in_pages = |limit: Bytes| match self.keeps_limits {
                    true => limit.saturating_sub(PAGE / 2),
                    false => limit.round_down(PAGE),
                };
                let limit = limit.map_or_else(default, in_pages);
                ReplayAllocator::Xla(BfcAllocator::fixed(limit, preallocates))
            }
        }
    }

    /// Whether the first cache, with this setup, could hold the most that it ever had alive. That
    /// peak may lie among events that are not replayed.
    fn holds_live_peak(&self, setup: &AllocatorSetup) -> bool {
        let ceiling = setup.limit().into_iter().chain(self.bounds.room).min();
        self.keeps_limits || ceiling.is_none_or(|ceiling| self.workload.live_peak <= ceiling)
    }

    /// Replays the workload with `setup` for the cache at `varied`, and the recorded setups for the
    /// others.
    pub fn replay(&self, varied: usize, setup: &AllocatorSetup) -> ReplayOutcome {
        self.replay_watched(varied, setup, |_| {})
    }

    /// Replays the workload as `replay` does, and calls `watch` after each request.
    pub fn replay_watched(
        &self,
        varied: usize,
        setup: &AllocatorSetup,
        watch: impl FnMut(ReplayStep),
    ) -> ReplayOutcome {
        let workload = self.workload;
        let caches = workload.caches.iter().enumerate();
        let setups = caches.map(|(number, it)| if number == varied { setup } else { &it.setup });
        let obeys = |(setup, cache): (&AllocatorSetup, &RecordedAllocator)| {
            self.keeps_limits && setup.limit() == cache.setup.limit()
        };
        let mut replay = ReplayState {
            workload,
            varied: varied as u16,
            driver: ReplayDriver::new(self.bounds.room, &workload.segment_calls),
            obeys_set_limit: setups.clone().zip(&workload.caches).map(obeys).collect(),
            allocators: setups.map(|setup| self.new_allocator(setup)).collect(),
            slots: vec![Default::default(); workload.slots],
            outside: Bytes::ZERO,
            checksum: 0,
            outcome: ReplayOutcome::default(),
        };
        let fits = replay.serve_all(watch).is_ok() && (varied != 0 || self.holds_live_peak(setup));
        let ample_limit = match &replay.allocators[varied] {
            ReplayAllocator::Torch(cache) if fits && cache.retries() == 0 => {
                Some(cache.peak_demand.max(replay.outcome.peak_committed))
            }
            _ => None,
        };
        // A setting does not count as a fix if it fails at a later request.
        let spare = replay.outcome.spare.filter(|_| fits);
        ReplayOutcome {
            fits,
            ample_limit,
            spare: spare.map(|spare| spare.saturating_sub(workload.rise_after_failure)),
            retries: replay.allocators[varied].allocator().retries(),
            has_recorded_addresses: replay.checksum == workload.checksum,
            ..replay.outcome
        }
    }
}

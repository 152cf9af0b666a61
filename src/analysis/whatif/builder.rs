//! Extracts the allocation requests from a track's events, to build a `Workload`.

use std::cmp::Reverse;

use gpumem_core::model::{
    Bytes, Change, CommandVerb, EventId, FastMap, Object, ObjectId, ObjectKind, Oom, OriginId,
    Pool, RequestedResource, Step, Symbol,
};
use gpumem_core::store::{LiveObject, Track};
use gpumem_driver::PAGE;
use gpumem_driver::allocators::PrivatePool;
use itertools::Itertools;

use super::workload::{
    InitialSegment, ReplayRequest, RequestRoute, SegmentCall, Workload, with_address,
};

/// The most events to search for the segment that replaces a block first seen as the driver's.
const LONGEST_HANDOVER: usize = 1 << 14;

/// A live block, with the number that identifies it in a replay and the allocator that serves it.
struct SlottedBlock {
    slot: u32,
    cache: u16,
    size: Bytes,
}

/// The bytes that are currently requested from one framework allocator, and that it has committed.
#[derive(Clone, Copy, Default)]
struct AllocatorUsage {
    requested: Bytes,
    committed: Bytes,
}

/// Reads a recorded run's events in order, and appends the allocator requests that they imply to a
/// `Workload`.
pub struct WorkloadBuilder<'a> {
    track: &'a Track,
    workload: &'a mut Workload,
    /// Maps each pool to its cache's index. If it is empty, every block goes to the first cache.
    caches: FastMap<Symbol, u16>,
    usage: Vec<AllocatorUsage>,
    live: FastMap<ObjectId, SlottedBlock>,
    spare_slots: Vec<u32>,
    /// The segments and reserved ranges that belong to private pools.
    private_parents: FastMap<ObjectId, PrivatePool>,
    /// The size of each object that lies outside the replayed caches.
    outside: FastMap<ObjectId, Bytes>,
    held_outside: Bytes,
    /// The amount in the last `ReplayRequest::Outside` that was emitted.
    emitted_outside: Bytes,
    /// The cache whose segments were just released. The next request shows whether that was a retry
    /// or an `empty_cache`.
    released: Option<u16>,
    retry_origin: Option<OriginId>,
    /// The caches whose pool descriptions the current step has recorded.
    described: Vec<u16>,
    /// Whether an allocator had to empty its cache and retry.
    pub saw_retry: bool,
    is_past_failure: bool,
}

fn number_of(pool: Symbol) -> PrivatePool {
    (pool != Symbol::default()).then_some(pool.0)
}

/// Whether the driver chose the segment's address. A mapped range lies where its allocator put it,
/// inside a reservation.
fn is_placed_by_driver(segment: &Object) -> bool {
    segment.kind == ObjectKind::Segment && segment.parent.is_none() && segment.has_address()
}

impl<'a> WorkloadBuilder<'a> {
    /// `pools` are those of the workload's caches, in order.
    pub fn new(track: &'a Track, workload: &'a mut Workload, pools: &[Symbol]) -> Self {
        Self {
            track,
            usage: vec![AllocatorUsage::default(); workload.caches.len()],
            workload,
            caches: pools.iter().copied().zip(0..).collect(),
            live: FastMap::default(),
            spare_slots: Vec::new(),
            private_parents: FastMap::default(),
            outside: FastMap::default(),
            held_outside: Bytes::ZERO,
            emitted_outside: Bytes::ZERO,
            released: None,
            retry_origin: None,
            described: Vec::new(),
            saw_retry: false,
            is_past_failure: false,
        }
    }

    fn cache_of(&self, pool: Symbol) -> Option<u16> {
        if self.caches.is_empty() { Some(0) } else { self.caches.get(&pool).copied() }
    }

    fn is_torch(&self, cache: u16) -> bool {
        !self.caches.is_empty() && !self.workload.caches[usize::from(cache)].setup.is_xla()
    }

    fn push(&mut self, request: ReplayRequest) {
        self.workload.requests.push(request);
    }

    fn count_request(&mut self, cache: u16, size: Bytes) {
        let alive = self.usage[usize::from(cache)].requested + size;
        let cache = &mut self.workload.caches[usize::from(cache)];
        cache.peak_requested = cache.peak_requested.max(alive);
        cache.largest_request = cache.largest_request.max(size);
    }

    fn count_outside(&mut self, size: Bytes) {
        self.workload.most_outside = self.workload.most_outside.max(size);
    }

    /// Emits an allocation, and returns the slot that its block gets.
    pub fn alloc(&mut self, id: ObjectId, size: Bytes, route: RequestRoute) -> u32 {
        let slot = self.spare_slots.pop().unwrap_or(self.workload.slots as u32);
        self.workload.slots = self.workload.slots.max(slot as usize + 1);
        self.live.insert(id, SlottedBlock { slot, cache: route.cache, size });
        self.count_request(route.cache, size);
        self.usage[usize::from(route.cache)].requested += size;
        self.push(ReplayRequest::Alloc { slot, size, route });
        slot
    }

    pub fn free(&mut self, id: ObjectId) {
        if let Some(SlottedBlock { slot, cache, size }) = self.live.remove(&id) {
            self.push(ReplayRequest::Free { slot });
            self.spare_slots.push(slot);
            self.usage[usize::from(cache)].requested -= size;
        }
    }

    /// Emits the request that failed. `route` is `None` if it went straight to the driver.
    pub fn add_oom(&mut self, size: Bytes, route: Option<RequestRoute>) {
        match route {
            Some(route) => self.count_request(route.cache, size),
            None => self.count_outside(self.held_outside + size),
        }
        self.push(ReplayRequest::Oom { size, route });
    }

    fn route_of(&self, cache: u16, block: &Object) -> RequestRoute {
        let pool = block.parent.and_then(|home| *self.private_parents.get(&home)?);
        RequestRoute { cache, stream: block.stream, pool }
    }

    /// Whether a driver-level block is really a framework's segment. A segment that was reported
    /// late is first seen as the driver's block, and a mapped one as memory with no address.
    fn is_handed_over(&self, block: &Object, born: EventId) -> bool {
        let Some(removal) = self.track.removal(born) else { return false };
        let time = self.track.time_of(removal);
        let later = self.track.events(removal..EventId::NEVER).take(LONGEST_HANDOVER);
        later.take_while(|(_, event)| event.time == time).any(|(_, event)| {
            matches!(&event.change, Change::Put(segment) if segment.kind == ObjectKind::Segment
                && self.caches.contains_key(&segment.pool)
                && (segment.extent().contains(block.address)
                    || (!block.has_address() && segment.size == block.size)))
        })
    }

    fn note_outside(&mut self, id: ObjectId, object: Option<&Object>) {
        self.held_outside -= self.outside.remove(&id).unwrap_or_default();
        let held = match object {
            Some(other) if other.kind == ObjectKind::Other => other.size,
            Some(object) => object.totals().committed,
            None => Bytes::ZERO,
        };
        if !held.is_zero() {
            self.outside.insert(id, held);
            self.held_outside += held;
        }
    }

    fn emit_outside(&mut self) {
        if self.held_outside != self.emitted_outside {
            self.emitted_outside = self.held_outside;
            self.count_outside(self.held_outside);
            self.push(ReplayRequest::Outside(self.held_outside));
        }
    }

    /// Emits an `EmptyCache` for segments that were just released, unless a retry released them.
    /// PyTorch does not log `empty_cache`, but segments released for a retry carry the retried
    /// request's stack.
    fn settle_releases(&mut self, next_request: Option<OriginId>) {
        let retry_origin = self.retry_origin.take();
        let Some(cache) = self.released.take() else { return };
        if retry_origin.is_some() && retry_origin == next_request {
            self.saw_retry = true;
        } else {
            self.push(ReplayRequest::EmptyCache { cache, pool: None });
        }
    }

    /// Accounts for a segment or reserved range that was created, changed or released.
    fn change_holding(&mut self, cache: u16, old: Option<&Object>, new: Option<&Object>) {
        let committed = |object: Option<&Object>| object.map_or(Bytes::ZERO, |it| it.committed);
        let level = &mut self.usage[usize::from(cache)].committed;
        *level = *level + committed(new) - committed(old);
        if let Some(peak) = &mut self.workload.caches[usize::from(cache)].recorded_peak
            && !self.is_past_failure
        {
            *peak = (*peak).max(*level);
        }
        if let Some(home) = new.filter(|_| self.is_torch(cache))
            && let Some(pool) = home.private_pool()
        {
            self.private_parents.insert(home.id, number_of(pool));
        }
    }

    fn note_segment_call(&mut self, cache: u16, old: Option<&Object>, new: Option<&Object>) {
        match (old, new) {
            (None, Some(new)) if is_placed_by_driver(new) => {
                self.workload.segment_calls.push(SegmentCall::Made(new.extent()));
            }
            (Some(old), None) if old.kind == ObjectKind::Segment => {
                if is_placed_by_driver(old) {
                    self.workload.segment_calls.push(SegmentCall::Released(old.address));
                }
                match self.private_parents.remove(&old.id) {
                    Some(pool) => self.push(ReplayRequest::EmptyCache { cache, pool }),
                    // A script's steps say for themselves when the cache was emptied.
                    None if self.track.info.covers.advances_by_command() => {}
                    None => self.released = Some(cache),
                }
            }
            _ => {}
        }
    }

    fn change_object(&mut self, id: EventId, old: Option<&Object>, new: Option<&Object>) {
        let Some(object) = new.or(old) else { return };
        let Some(cache) = self.cache_of(object.pool).filter(|_| object.kind != ObjectKind::Other)
        else {
            let is_new_to_us = !self.outside.contains_key(&object.id);
            if !(is_new_to_us && self.is_handed_over(object, id)) {
                self.note_outside(object.id, new);
            }
            // A step's changes come in no particular order, so they count at its end.
            let has_changed = self.held_outside != self.emitted_outside;
            if has_changed && !self.track.info.covers.advances_by_command() {
                self.settle_releases(None);
                self.emit_outside();
            }
            return;
        };
        match (object.kind, old, new) {
            (ObjectKind::Block, None, Some(block)) => {
                self.settle_releases(Some(block.origin));
                self.emit_outside();
                self.alloc(block.id, block.requested, self.route_of(cache, block));
                self.workload.alloc_events.push(id);
                self.workload.checksum = with_address(self.workload.checksum, block.address);
            }
            (ObjectKind::Block, Some(block), None) => {
                // A retry first completes the frees that were waiting.
                if self.retry_origin.is_none() {
                    self.settle_releases(None);
                }
                self.free(block.id);
            }
            (ObjectKind::Segment | ObjectKind::ReservedRange, ..) => {
                // A tracer may learn only later which allocator owns a segment.
                let was_outside = self.outside.contains_key(&object.id);
                self.note_outside(object.id, None);
                self.change_holding(cache, old.filter(|_| !was_outside), new);
                if self.is_torch(cache) {
                    self.note_segment_call(cache, old, new);
                }
            }
            _ => {}
        }
    }

    fn note_pool(&mut self, pool: &Pool) {
        let Some(&cache) = self.caches.get(&pool.name) else { return };
        self.described.push(cache);
        if self.workload.caches[usize::from(cache)].records_limit_changes {
            self.push(ReplayRequest::SetLimit { cache, limit: pool.limit });
        }
    }

    fn end_step(&mut self, step: &Step) {
        for cache in std::mem::take(&mut self.described) {
            if step.verb == CommandVerb::Trim {
                self.push(ReplayRequest::EmptyCache { cache, pool: None });
            }
        }
        self.emit_outside();
    }

    fn note_oom(&mut self, id: EventId, oom: &Oom) {
        let Some(size) = oom.requested.filter(|_| oom.resource == RequestedResource::Device) else {
            return;
        };
        let pool = oom.allocator.as_ref().map(|state| state.pool).unwrap_or_default();
        let route = self.cache_of(pool).map(|cache| RequestRoute {
            cache,
            stream: oom.circumstances.stream.unwrap_or(0),
            pool: number_of(oom.circumstances.private_pool),
        });
        if route.is_some() {
            self.released = None;
        }
        self.settle_releases(None);
        self.emit_outside();
        let is_target = self.workload.failure == Some(id);
        match route {
            Some(_) if is_target => self.add_oom(size, route),
            None if is_target => {
                let rounded = oom.allocator.as_ref().and_then(|state| state.needed);
                self.add_oom(rounded.unwrap_or(size).round_up(PAGE), None);
            }
            Some(route) if self.track.info.covers.is_rerunnable() => {
                self.push(ReplayRequest::Attempt { size, route });
            }
            // A request that only probed for memory was never alive, but it did empty the cache.
            Some(route) => self.push(ReplayRequest::EmptyCache { cache: route.cache, pool: None }),
            None => {}
        }
    }

    /// Emits the blocks that were alive at `start`, and records the layout of PyTorch's segments at
    /// that moment.
    pub fn begin_at(&mut self, start: EventId) {
        let mut first: Vec<_> = self.track.alive_at(start).collect();
        first.sort_by_key(|alive| (alive.object.kind == ObjectKind::Block, alive.object.address));
        let mut segments = FastMap::<ObjectId, InitialSegment>::default();
        for LiveObject { object, born } in first {
            let Some(cache) = self.cache_of(object.pool) else {
                self.note_outside(object.id, Some(object));
                continue;
            };
            if object.kind == ObjectKind::Block {
                let slot = self.alloc(object.id, object.requested, self.route_of(cache, object));
                self.workload.alloc_events.push(born);
                if let Some(segment) = object.parent.and_then(|home| segments.get_mut(&home)) {
                    segment.blocks.push((slot, object.extent()));
                }
            } else if matches!(object.kind, ObjectKind::Segment | ObjectKind::ReservedRange) {
                self.change_holding(cache, None, Some(object));
                if self.is_torch(cache) && is_placed_by_driver(object) {
                    let pool = object.private_pool().and_then(number_of);
                    let route = RequestRoute { cache, stream: object.stream, pool };
                    let segment =
                        InitialSegment { extent: object.extent(), route, blocks: Vec::new() };
                    segments.insert(object.id, segment);
                }
            }
        }
        for segment in segments.into_values().sorted_by_key(|it| Reverse(it.extent.start)) {
            self.workload.caches[usize::from(segment.route.cache)].initial_segments.push(segment);
        }
        self.workload.restated = self.workload.requests.len();
        let track = self.track;
        for pool in track.moment(&track.seek(start)).pools() {
            self.note_pool(pool);
        }
        self.described.clear();
        self.emit_outside();
    }

    pub fn read(&mut self, events: std::ops::Range<EventId>) {
        let track = self.track;
        for (id, event) in track.events(events) {
            match &event.change {
                Change::Put(_) | Change::Remove(..) => {
                    let (old, new) = track.versions(id);
                    self.change_object(id, old, new);
                }
                Change::Pool(pool) => self.note_pool(pool),
                Change::PoolGone(pool) if let Some(&cache) = self.caches.get(pool) => {
                    self.push(ReplayRequest::ShutDown { cache });
                }
                Change::Step(step) => self.end_step(step),
                Change::Oom(retry) if retry.recovered => self.retry_origin = Some(retry.origin),
                Change::Oom(oom) => self.note_oom(id, oom),
                _ => {}
            }
            // In a script the failed step's other changes follow the failure, and are its last.
            self.is_past_failure |=
                self.workload.failure == Some(id) && !track.info.covers.advances_by_command();
        }
    }
}

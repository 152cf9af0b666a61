//! Mirrors the state of PyTorch's caching allocator from its trace entries, and turns them into
//! events.

mod reconcile;
mod unmapped;

use gpumem_core::model::{
    Address, AllocatorLimit, AllocatorState, AllocatorTuning, Bytes, Change, Extent, FastMap,
    Framework, Object, ObjectId, ObjectKind, ObjectState, Oom, OomCircumstances, OriginId, Pool,
    PoolKind, RequestedResource, Symbol, TorchSettings, holes, text,
};
use gpumem_core::store::Journal;

use super::entry::{PoolId, TraceAction, TraceEntry};
use super::idle::IdleRanges;
use super::object_map::ObjectsByAddress;

/// The minimum size of a block, so that even an empty one occupies its own address.
const MIN_BLOCK_SIZE: Bytes = Bytes(1);

/// The segments and blocks of PyTorch's caching allocator on one device, reconstructed from its
/// trace entries. Each change is recorded as an `Event`.
#[derive(Default)]
pub struct TorchCacheMirror {
    pool: Symbol,
    description: Pool,
    settings: TorchSettings,
    blocks: ObjectsByAddress,
    /// Ordinary segments, and the mapped ranges of expandable segments.
    segments: ObjectsByAddress,
    /// The reserved range of each expandable segment. A trace does not show the reservation, so
    /// unless a tracer saw it this is the span of what was mapped.
    reserved_ranges: ObjectsByAddress,
    unmapped: Vec<UnmappedSegment>,
    idle: IdleRanges,
    /// The stack of the immediately preceding segment releases, if it is known to be the stack that
    /// caused them.
    releasing: Option<OriginId>,
    /// The stack of each pending free. Its completion comes under some later request's.
    pending_frees: FastMap<Address, OriginId>,
    /// Whether a release may carry the stack that allocated the segment. `empty_cache` does that
    /// unless PyTorch records every stack.
    pub(super) frees_have_alloc_stacks: bool,
}

/// A segment that was unmapped without PyTorch's knowledge, as in vLLM's sleep mode, with the
/// blocks that it holds.
struct UnmappedSegment {
    segment: Object,
    blocks: Vec<Object>,
}

fn private_pool_name(journal: &mut Journal, PoolId(first, second): PoolId) -> Option<Symbol> {
    let is_private = (first, second) != (0, 0);
    is_private.then(|| journal.symbol(&format!("private pool ({first}, {second})")))
}

/// Returns an OOM for the request in `entry`, with nothing known about the allocator's state.
fn oom_of(entry: &TraceEntry) -> Oom {
    let oom = Oom::new("PyTorch", RequestedResource::Device, Some(entry.extent.size));
    Oom { origin: entry.origin, ..oom }
}

impl TorchCacheMirror {
    pub fn new(journal: &mut Journal, conf: &str) -> Self {
        let pool = journal.symbol("PyTorch");
        let (settings, unknown) = TorchSettings::parse_lenient(conf);
        if !unknown.is_empty() {
            let unknown = text::clean(&unknown.join(", ")).into_owned();
            journal.note(&format!("What this setting does is not known here: {unknown}."));
        }
        let description = Pool {
            name: pool,
            kind: PoolKind::Torch,
            settings: conf.into(),
            tuning: AllocatorTuning::from_torch_conf(conf),
            ..Pool::default()
        };
        journal.event(Change::Pool(Box::new(description.clone())));
        Self { pool, description, settings, ..Self::default() }
    }

    /// Records that the program set or removed a per-process memory fraction.
    pub fn set_limit(&mut self, journal: &mut Journal, limit: Option<Bytes>) {
        self.description.limit = limit;
        journal.event(Change::Pool(Box::new(self.description.clone())));
    }

    fn object(&self, object: Object, entry: &TraceEntry) -> Object {
        Object { pool: self.pool, origin: entry.origin, stream: entry.stream, ..object }
    }

    /// Takes over a virtual address reservation that the tracer observed, as an expandable
    /// segment's range.
    pub fn adopt_reserved_range(
        &mut self,
        journal: &mut Journal,
        mut range: Object,
        of: PoolId,
    ) -> Object {
        // A history that is read late may lack the pool id, so keep the name from an earlier entry.
        let known = Some(range.name).filter(|_| range.pool == self.pool);
        let name = private_pool_name(journal, of).or(known).unwrap_or(self.pool);
        journal.update(&mut range, |range| {
            range.pool = self.pool;
            range.name = name;
        });
        self.reserved_ranges.insert(range);
        range
    }

    pub fn block_at(&self, start: Address) -> Option<&Object> {
        self.blocks.get(start)
    }

    pub fn forget_reserved_range(&mut self, start: Address) {
        self.reserved_ranges.remove(start);
    }

    /// Applies one trace entry. An OOM is returned rather than recorded, so that the caller can add
    /// what it knows.
    #[inline]
    pub fn apply(&mut self, journal: &mut Journal, entry: &TraceEntry) -> Option<Oom> {
        if !self.unmapped.is_empty() && self.apply_to_unmapped(entry) {
            return None;
        }
        let start = entry.extent.start;
        let releasing = self.releasing.take();
        match entry.action {
            TraceAction::Alloc => self.add_block(journal, entry, None),
            TraceAction::FreeRequested => {
                self.pending_frees.insert(start, entry.origin);
                self.blocks.update(journal, start, |block| block.state = ObjectState::Pending);
            }
            TraceAction::FreeCompleted => self.remove_block(journal, start, entry.origin),
            TraceAction::SegmentAlloc | TraceAction::SegmentMap => {
                // If segments were just released under this request's stack, the allocator freed
                // its cache and succeeded on retry.
                if releasing == Some(entry.origin) {
                    let retry = Oom { recovered: true, ..oom_of(entry) };
                    journal.event(Change::Oom(Box::new(retry)));
                }
                self.add_segment(journal, entry);
            }
            TraceAction::SegmentFree | TraceAction::SegmentUnmap => {
                let birth = self.segments.containing(start).map(|segment| segment.origin);
                let is_its_own = !self.frees_have_alloc_stacks || birth != Some(entry.origin);
                self.releasing = if is_its_own { Some(entry.origin) } else { releasing };
                self.release(journal, entry.extent);
            }
            TraceAction::OutOfMemory => return Some(self.oom(journal, entry)),
        }
        None
    }

    fn add_block(&mut self, journal: &mut Journal, entry: &TraceEntry, size: Option<Bytes>) {
        let Extent { start, size: requested } = entry.extent;
        let [below, next] = self.blocks.neighbours(start);
        let next = next.map(|next| next.address);
        // Any overlapping blocks must have been freed without a trace entry.
        if below.is_some_and(|below| below.extent().contains(start))
            || next.is_some_and(|next| next < start + requested.max(MIN_BLOCK_SIZE))
        {
            self.remove_blocks(journal, Extent::new(start, requested.max(MIN_BLOCK_SIZE)));
            self.add_block(journal, entry, size);
            return;
        }
        let home =
            self.reserved_ranges.containing(start).or_else(|| self.segments.containing(start));
        let size = size.unwrap_or_else(|| self.inferred_size(entry.extent, home, next));
        let extent = Extent::new(start, size.max(MIN_BLOCK_SIZE));
        let block = match home {
            Some(home) => {
                Object { parent: Some(home.id), ..Object::new(ObjectKind::Block, extent) }
            }
            None => Object::backed(ObjectKind::Block, extent),
        };
        let block = Object { requested, ..self.object(block, entry) };
        self.idle.invalidate(extent);
        self.blocks.insert(journal.add(block));
    }

    /// Infers a block's real size, since a trace entry has only the requested size. It follows from
    /// PyTorch's splitting rule and the free gap, which ends at the next block or at the end of the
    /// segment or reserved range.
    #[inline]
    fn inferred_size(
        &self,
        request: Extent,
        home: Option<&Object>,
        next: Option<Address>,
    ) -> Bytes {
        let rounded = self.settings.round(request.size);
        let home_end = home.map(|home| home.extent().end());
        let Some(end) = next.into_iter().chain(home_end).min() else { return rounded };
        let hole = end - request.start;
        let takes_whole_hole = home.is_some_and(|home| home.kind == ObjectKind::Segment)
            && !self.settings.should_split(rounded, hole.saturating_sub(rounded));
        if takes_whole_hole { hole } else { rounded.min(hole) }
    }

    #[inline]
    fn remove_block(&mut self, journal: &mut Journal, start: Address, mut origin: OriginId) {
        if let Some(block) = self.blocks.remove(start) {
            self.idle.invalidate(block.extent());
            if block.state == ObjectState::Pending {
                origin = self.pending_frees.remove(&start).unwrap_or_default();
            }
            journal.free(
                &block,
                if self.frees_have_alloc_stacks { OriginId::default() } else { origin },
            );
        }
    }

    fn remove_blocks(&mut self, journal: &mut Journal, extent: Extent) {
        let in_the_way = self.blocks.overlapping(extent);
        self.remove_block(journal, extent.start, OriginId::default());
        for block in in_the_way {
            self.remove_block(journal, block.address, OriginId::default());
        }
    }

    fn add_segment(&mut self, journal: &mut Journal, entry: &TraceEntry) {
        if entry.extent.size.is_zero() {
            return;
        }
        self.release(journal, entry.extent);
        let mut segment = Object {
            name: private_pool_name(journal, entry.pool).unwrap_or(self.pool),
            ..self.object(Object::backed(ObjectKind::Segment, entry.extent), entry)
        };
        if entry.action == TraceAction::SegmentMap {
            segment.parent = Some(self.reserved_range_for(journal, segment));
        }
        self.segments.insert(journal.add(segment));
    }

    /// Returns the reserved range that contains or adjoins a mapped range, growing it to fit.
    /// Creates one if there is none.
    fn reserved_range_for(&mut self, journal: &mut Journal, mapped: Object) -> ObjectId {
        if let Some(&range) = self.reserved_ranges.at_or_below(mapped.address)
            && range.extent().end() >= mapped.address
        {
            let reach = mapped.extent().end() - range.address;
            self.reserved_ranges.update(journal, range.address, |it| it.size = it.size.max(reach));
            return range.id;
        }
        let range = journal.add(Object {
            kind: ObjectKind::ReservedRange,
            committed: Bytes::ZERO,
            ..mapped
        });
        self.reserved_ranges.insert(range);
        range.id
    }

    fn release(&mut self, journal: &mut Journal, extent: Extent) {
        self.idle.invalidate(extent);
        self.remove_blocks(journal, extent);
        for segment in self.segments.overlapping(extent) {
            self.segments.remove(segment.address);
            journal.remove(&segment);
            // Only an expandable segment's mapped range can be released in part.
            if segment.parent.is_none() {
                self.idle.invalidate(segment.extent());
                continue;
            }
            for Extent { start: address, size } in holes(segment.extent(), &[extent]) {
                let rest = Object { address, size, requested: size, committed: size, ..segment };
                self.segments.insert(journal.add(rest));
            }
        }
    }

    /// Builds the OOM for an `oom` trace entry, with the allocator's current state.
    pub fn oom(&mut self, journal: &mut Journal, entry: &TraceEntry) -> Oom {
        let used = self.blocks.total();
        let is_expandable = !self.reserved_ranges.is_empty();
        let allocator = AllocatorState {
            kind: Some(PoolKind::Torch),
            pool: self.pool,
            limit: AllocatorLimit::Unrecorded,
            committed: Some(self.segments.total().max(used)),
            used: Some(used),
            largest_idle: self.idle.largest(&self.segments, &self.blocks, is_expandable),
            needed: Some(self.settings.segment_size(entry.extent.size)),
            tuning: self.description.tuning,
            ..AllocatorState::of(Framework::PyTorch)
        };
        Oom {
            device_free: Some(Bytes(entry.extent.start.0)),
            allocator: Some(allocator),
            circumstances: OomCircumstances {
                stream: Some(entry.stream),
                private_pool: private_pool_name(journal, entry.pool).unwrap_or_default(),
                ..OomCircumstances::default()
            },
            ..oom_of(entry)
        }
    }
}

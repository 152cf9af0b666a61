//! Converts one device's profiler memory events into a track.
//!
//! The trace has no segments. One synthetic segment without an address represents all committed
//! memory, and one synthetic block represents the used memory that the trace's blocks do not
//! explain.

use std::collections::BTreeMap;
use std::time::Duration;

use gpumem_core::model::{
    Address, AllocatorState, Annotation, Bytes, Change, Extent, FastMap, Framework, Object,
    ObjectKind, Oom, OriginId, Pool, PoolKind, RequestedResource, Symbol, Time, TorchSettings,
    text,
};
use gpumem_core::store::{History, Journal};

use super::context::SpanContexts;
use super::events::{MemoryAction, MemoryEvent};

const EARLIER: &str = "allocated before the profile";
const UNSEEN: &str = "all blocks from outside the profile";

/// Converts one device's memory events in a `torch.profiler` trace to `Record`s.
struct ProfilerImporter<'a> {
    journal: Journal,
    contexts: &'a SpanContexts,
    /// The interned stack and annotation shared by all allocations from each span context.
    origins: FastMap<u32, (OriginId, Annotation)>,
    pool: Symbol,
    blocks: BTreeMap<Address, Object>,
    /// The sum of `blocks`.
    in_blocks: Bytes,
    /// The synthetic block for used memory that the trace's blocks do not explain.
    unseen: Option<Object>,
    /// The synthetic segment for all committed memory.
    committed: Option<Object>,
    has_missed_frees: bool,
}

/// Appends one device's track to `history`. `changes` must be non-empty and sorted by time.
pub fn import(
    mut journal: Journal,
    changes: &[MemoryEvent],
    contexts: &SpanContexts,
    base_time: Time,
    history: &mut History,
) {
    let time_of = |change: &MemoryEvent| base_time + Duration::from_nanos(change.time);
    journal.now = time_of(&changes[0]);
    let pool = journal.symbol("PyTorch");
    let described = Pool { name: pool, kind: PoolKind::Torch, ..Pool::default() };
    journal.event(Change::Pool(Box::new(described)));
    let mut importer = ProfilerImporter {
        journal,
        contexts,
        origins: FastMap::default(),
        pool,
        blocks: BTreeMap::new(),
        in_blocks: Bytes::ZERO,
        unseen: None,
        committed: None,
        has_missed_frees: false,
    };
    importer.begin(changes);
    for change in changes {
        importer.journal.now = time_of(change);
        importer.apply(change);
        history.extend(importer.journal.drain());
    }
}

fn used_before(change: &MemoryEvent) -> Bytes {
    match change.action {
        MemoryAction::Alloc => change.used.saturating_sub(change.size),
        MemoryAction::Free => change.used + change.size,
        MemoryAction::OutOfMemory => change.used,
    }
}

/// Returns the blocks that were allocated before profiling began. They are known only from their
/// frees.
fn earlier_blocks(changes: &[MemoryEvent]) -> Vec<Extent> {
    let mut unexplained = used_before(&changes[0]);
    let mut met = foldhash::HashSet::default();
    let mut blocks = Vec::new();
    for change in changes.iter().filter(|change| change.action != MemoryAction::OutOfMemory) {
        let is_first = met.insert(change.address);
        // A thread that is not profiled can also make a block that another frees.
        if is_first && change.action == MemoryAction::Free && change.size <= unexplained {
            unexplained -= change.size;
            blocks.push(Extent::new(change.address, change.size));
        }
    }
    blocks
}

/// Creates, resizes or removes a synthetic object to match `wanted`. No object exists while the
/// size is zero.
fn resize(journal: &mut Journal, current: &mut Option<Object>, wanted: Object) {
    match current {
        Some(object) if wanted.size.is_zero() => {
            journal.remove(object);
            *current = None;
        }
        Some(object) => journal.update(object, |it| *it = Object { id: it.id, ..wanted }),
        None if wanted.size.is_zero() => {}
        None => *current = Some(journal.add(wanted)),
    }
}

impl ProfilerImporter<'_> {
    fn begin(&mut self, changes: &[MemoryEvent]) {
        let first = &changes[0];
        let earlier = earlier_blocks(changes);
        let unseen =
            used_before(first).saturating_sub(earlier.iter().map(|block| block.size).sum());
        let totals = [first.committed, unseen].into_iter().filter(|size| !size.is_zero());
        self.journal.event(Change::Baseline((earlier.len() + totals.count()) as u32));
        self.set_committed(first.committed);
        let name = self.journal.symbol(EARLIER);
        for extent in earlier {
            self.add_block(Object { name, ..Object::new(ObjectKind::Block, extent) });
        }
        self.set_used(used_before(first));
    }

    fn apply(&mut self, change: &MemoryEvent) {
        self.set_committed(change.committed);
        match change.action {
            MemoryAction::Alloc => self.allocate(change),
            MemoryAction::Free => {
                self.remove_block(change.address);
                self.set_used(change.used);
            }
            MemoryAction::OutOfMemory => {
                self.set_used(change.used);
                self.record_oom(change);
            }
        }
    }

    fn set_committed(&mut self, committed: Bytes) {
        let segment = Object::backed(ObjectKind::Segment, Extent::new(Address::NULL, committed));
        let segment = Object { name: self.pool, pool: self.pool, ..segment };
        resize(&mut self.journal, &mut self.committed, segment);
    }

    /// Makes the track agree with the allocator's own total.
    fn set_used(&mut self, used: Bytes) {
        if self.in_blocks > used && !self.has_missed_frees {
            self.has_missed_frees = true;
            self.journal.note(
                "Some frees are not in the trace, as when another thread makes them, so used \
                 memory is at times too high.",
            );
        }
        let size = used.saturating_sub(self.in_blocks);
        if size == self.unseen.map_or(Bytes::ZERO, |unseen| unseen.size) {
            return;
        }
        let block = Object::new(ObjectKind::Block, Extent::new(Address::NULL, size));
        let block = Object { name: self.journal.symbol(UNSEEN), pool: self.pool, ..block };
        resize(&mut self.journal, &mut self.unseen, block);
    }

    fn add_block(&mut self, block: Object) -> Object {
        let block = self.journal.add(Object { pool: self.pool, ..block });
        self.in_blocks += block.size;
        self.blocks.insert(block.address, block);
        block
    }

    fn remove_block(&mut self, address: Address) {
        if let Some(block) = self.blocks.remove(&address) {
            self.in_blocks -= block.size;
            self.journal.remove(&block);
        }
    }

    fn allocate(&mut self, change: &MemoryEvent) {
        let extent = Extent::new(change.address, change.size);
        // Any overlapping blocks must have been freed without an event.
        self.remove_block(extent.start);
        while let Some((&address, block)) = self.blocks.range(..extent.end()).next_back()
            && block.extent().end() > extent.start
        {
            self.remove_block(address);
        }
        self.set_used(used_before(change));
        let (origin, annotation) = self.origin_of(change.context);
        let block = self.add_block(Object { origin, ..Object::new(ObjectKind::Block, extent) });
        if annotation != Annotation::default() {
            self.journal.annotate(&block, annotation);
        }
    }

    fn record_oom(&mut self, change: &MemoryEvent) {
        let allocator = AllocatorState {
            kind: Some(PoolKind::Torch),
            pool: self.pool,
            committed: Some(change.committed),
            used: Some(change.used),
            needed: Some(TorchSettings::default().segment_size(change.size)),
            ..AllocatorState::of(Framework::PyTorch)
        };
        let operator = self.contexts.names_of(change.context).operator;
        let note = (!operator.is_empty())
            .then(|| format!("The request came from {}.", text::clean(operator)));
        let oom = Oom {
            notes: Vec::from_iter(note),
            origin: self.origin_of(change.context).0,
            allocator: Some(allocator),
            ..Oom::new("PyTorch", RequestedResource::Device, Some(change.size))
        };
        self.journal.event(Change::Oom(Box::new(oom)));
    }

    fn origin_of(&mut self, context: u32) -> (OriginId, Annotation) {
        let Self { journal, contexts, origins, .. } = self;
        let make = || {
            let names = contexts.names_of(context);
            let frames = contexts.frames(context);
            let frames = frames.map(|it| journal.frame(it.function, it.file, it.line)).collect();
            let operation = if names.node.is_empty() { names.operator } else { names.node };
            let annotation = Annotation {
                operation: journal.symbol(operation),
                module: journal.symbol(names.module),
                ..Annotation::default()
            };
            (journal.origin(names.operator, frames), annotation)
        };
        origins.entry(context).or_insert_with(make).clone()
    }
}

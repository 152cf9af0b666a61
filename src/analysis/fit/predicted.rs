//! Writes a predicted run as a history, so that every view can show it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use gpumem_core::model::{
    Address, AllocatorState, Annotation, Bytes, Change, Event, Extent, Framework, Object, ObjectId,
    ObjectKind, Oom, OriginId, Pool, PoolKind, Reading, Record, RecordEntry, RequestedResource,
    Sample, Symbol, Time, TrackInfo,
};
use gpumem_core::store::History;

use super::SizePredictor;
use super::growth::GrowthScenario;
use super::plan::ScalableBlock;
use crate::whatif::{AllocatorSetup, ReplayRequest, ReplayStep};

/// A prediction has no clock, so its events are evenly spaced.
const TICK: Duration = Duration::from_micros(1);

/// Records the replay of a predicted run as the events of a new history.
struct PredictedHistoryWriter<'a> {
    predictor: &'a SizePredictor,
    history: History,
    now: Time,
    last_id: u32,
    pool: Symbol,
    /// The segments and reserved ranges that the allocator holds, keyed by address and by whether
    /// each is a segment.
    segments: BTreeMap<(Address, bool), Object>,
    /// The allocator's committed bytes and retry count when `segments` was last updated.
    last_counters: (Bytes, u64),
    /// The object id of the block in each workload slot.
    blocks: Vec<Option<ObjectId>>,
}

impl PredictedHistoryWriter<'_> {
    fn enter(&mut self, entry: RecordEntry) {
        self.history.apply(Record { track: 0, entry });
    }

    fn event(&mut self, change: Change) {
        self.now = self.now + TICK;
        self.enter(RecordEntry::Event(Event { time: self.now, change }));
    }

    fn add(&mut self, object: Object) -> Object {
        let id = ObjectId(NonZeroU32::MIN.saturating_add(self.last_id));
        self.last_id += 1;
        let object = Object { id, pool: self.pool, ..object };
        self.event(Change::Put(object));
        object
    }

    /// Starts the track. It copies the main run's names, so that blocks keep their stacks.
    fn open(&mut self, size: u64) {
        let SizePredictor { budget, plan, .. } = self.predictor;
        let recorded = self.predictor.run().track();
        let (framework, kind) = match budget.setup {
            AllocatorSetup::Torch { .. } => (Framework::PyTorch, PoolKind::Torch),
            AllocatorSetup::Xla { .. } => (Framework::Xla, PoolKind::Xla),
        };
        self.enter(RecordEntry::Info(Box::new(TrackInfo {
            label: format!("predicted, size {size}"),
            framework: Some(framework),
            device_total: budget.bounds.gpu.or(budget.bounds.room),
            ..TrackInfo::for_prediction()
        })));
        let names = &mut self.history.tracks[0].names;
        names.clone_from(&recorded.names);
        self.pool = names.add_symbol(&framework.to_string());
        if let Some((gpu, left)) = budget.bounds.gpu.zip(budget.bounds.room) {
            let device_used = Some(gpu.saturating_sub(left) + plan.most_outside());
            let reading = Reading { device_used, ..Reading::default() };
            self.enter(RecordEntry::Sample(Box::new(Sample { time: self.now, reading })));
        }
        let settings = budget.setup.conf().unwrap_or_default().into();
        let limit = budget.setup.limit();
        let pool = Pool { name: self.pool, kind, limit, settings, ..Pool::default() };
        self.event(Change::Pool(Box::new(pool)));
    }

    /// Returns the outermost object that contains this address: a reserved range, or else a
    /// segment.
    fn container_of(&self, address: Address) -> Option<ObjectId> {
        let mut below = self.segments.range(..=(address, true)).rev().map(|(_, holding)| holding);
        let home = below.find(|holding| holding.parent.is_none())?;
        home.extent().contains(address).then_some(home.id)
    }

    fn sync_segments(&mut self, step: &ReplayStep) {
        let figures = (step.allocator.committed(), step.allocator.retries());
        if figures == std::mem::replace(&mut self.last_counters, figures) {
            return;
        }
        let holdings = step.allocator.holdings().into_iter();
        let key = |kind, extent: Extent| (extent.start, kind == ObjectKind::Segment);
        let now: BTreeMap<_, _> = holdings.map(|(kind, it)| (key(kind, it), it)).collect();
        let gone: Vec<_> = self.segments.extract_if(.., |key, _| !now.contains_key(key)).collect();
        for (_, holding) in gone.into_iter().rev() {
            self.event(Change::Remove(holding.id, OriginId::default()));
        }
        for (key @ (_, is_segment), extent) in now {
            let object = match (self.segments.get(&key).copied(), is_segment) {
                (Some(known), _) if known.size == extent.size => continue,
                (Some(known), _) => {
                    let size = extent.size;
                    let resized = Object { size, requested: size, committed: size, ..known };
                    self.event(Change::Put(resized));
                    resized
                }
                (None, true) => {
                    let parent = self.container_of(extent.start);
                    let segment = Object::backed(ObjectKind::Segment, extent);
                    self.add(Object { parent, name: self.pool, ..segment })
                }
                (None, false) => self.add(Object {
                    name: self.pool,
                    ..Object::new(ObjectKind::ReservedRange, extent)
                }),
            };
            self.segments.insert(key, object);
        }
    }

    fn add_block(&mut self, planned: &ScalableBlock, requested: Bytes, extent: Extent) -> ObjectId {
        let block = planned.block;
        let object = self.add(Object {
            parent: self.container_of(extent.start),
            origin: block.origin,
            stream: block.route.stream,
            requested,
            ..Object::new(ObjectKind::Block, extent)
        });
        let recorded = self.predictor.run().track();
        let known = recorded.object_at(block.born).and_then(|it| recorded.annotation(it.id));
        let (module, operation) = known.map(|it| (it.module, it.operation)).unwrap_or_default();
        let annotation =
            Annotation { role: block.role, module, operation, ..Annotation::default() };
        if annotation != Annotation::default() {
            self.enter(RecordEntry::Annotation(object.id, Box::new(annotation)));
        }
        object.id
    }

    fn record_oom(&mut self, planned: &ScalableBlock, requested: Bytes, step: &ReplayStep) {
        let bounds = self.predictor.budget.bounds;
        let allocator = AllocatorState { pool: self.pool, ..step.allocator.state(requested) };
        self.event(Change::Oom(Box::new(Oom {
            origin: planned.block.origin,
            allocator: Some(allocator),
            device_total: bounds.gpu.or(bounds.room),
            device_free: bounds.room.map(|_| step.free),
            ..Oom::new("", RequestedResource::Device, Some(requested))
        })));
    }

    fn follow(&mut self, step: &ReplayStep) {
        self.sync_segments(step);
        match step.request {
            ReplayRequest::Alloc { slot, size, route }
            | ReplayRequest::OptionalAlloc { slot, size, route } => {
                let planned = &self.predictor.plan.blocks[slot as usize];
                let (extent, _) = step.slots[slot as usize];
                if step.has_failed {
                    self.record_oom(planned, size, step);
                } else if route.cache == 0 && !extent.size.is_zero() {
                    self.blocks[slot as usize] = Some(self.add_block(planned, size, extent));
                }
            }
            ReplayRequest::Free { slot } if let Some(id) = self.blocks[slot as usize] => {
                self.event(Change::Remove(id, OriginId::default()));
            }
            _ => {}
        }
    }
}

impl SizePredictor {
    /// Returns the predicted history at `size`, up to its OOM if it has one. Returns `None` for a
    /// size that is too large for any GPU.
    pub fn history_at(&self, size: u64) -> Option<History> {
        let mut writer = PredictedHistoryWriter {
            predictor: self,
            history: History::default(),
            now: Time(0),
            last_id: 0,
            pool: Symbol::default(),
            segments: BTreeMap::new(),
            last_counters: (Bytes::ZERO, 0),
            blocks: vec![None; self.plan.blocks.len()],
        };
        writer.open(size);
        let watch = |step: ReplayStep| writer.follow(&step);
        self.plan.replay(&self.budget, size, GrowthScenario::Likely, watch)?;
        Some(writer.history)
    }
}

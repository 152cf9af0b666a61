//! Writes a predicted run as a history, so that every view can show it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use gpumem_core::model::{
    Address, AllocatorState, Annotation, Bytes, Change, Entry, Event, Extent, Framework, Kind,
    Object, ObjectId, Pool, PoolKind, Reading, Record, Refusal, Resource, Sample, Symbol, Time,
    TrackInfo,
};
use gpumem_core::store::History;

use super::Forecast;
use super::growth::Outlook;
use super::plan::Planned;
use crate::whatif::{Request, Served, Setup};

/// A prediction has no clock, so its events are evenly spaced.
const TICK: Duration = Duration::from_micros(1);

/// Records the replay of a predicted run as the events of a new history.
struct Writer<'a> {
    forecast: &'a Forecast,
    history: History,
    now: Time,
    last_id: u32,
    pool: Symbol,
    /// The segments and reserved ranges that the allocator holds, keyed by address and by whether
    /// each is a segment.
    holdings: BTreeMap<(Address, bool), Object>,
    /// The allocator's committed bytes and retry count when `segments` was last updated.
    looked_at: (Bytes, u64),
    /// The object id of the block in each workload slot.
    blocks: Vec<Option<ObjectId>>,
}

impl Writer<'_> {
    fn enter(&mut self, entry: Entry) {
        self.history.apply(Record { track: 0, entry });
    }

    fn event(&mut self, change: Change) {
        self.now = self.now + TICK;
        self.enter(Entry::Event(Event { time: self.now, change }));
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
        let Forecast { room, plan, .. } = self.forecast;
        let recorded = self.forecast.run().track();
        let (framework, kind, settings) = match &room.setup {
            Setup::Torch { conf, .. } => (Framework::PyTorch, PoolKind::Torch, conf.clone()),
            Setup::Xla { .. } => (Framework::Xla, PoolKind::Xla, String::new()),
        };
        self.enter(Entry::Info(Box::new(TrackInfo {
            label: format!("predicted, size {size}"),
            framework: Some(framework),
            device_total: room.bounds.card.or(room.bounds.room),
            ..TrackInfo::of_prediction()
        })));
        let names = &mut self.history.tracks[0].names;
        names.clone_from(&recorded.names);
        self.pool = names.add_symbol(&framework.to_string());
        if let Some((card, left)) = room.bounds.card.zip(room.bounds.room) {
            let device_used = Some(card.beyond(left) + plan.most_outside());
            let reading = Reading { device_used, ..Reading::default() };
            self.enter(Entry::Sample(Box::new(Sample { time: self.now, reading })));
        }
        let pool = Pool { name: self.pool, kind, limit: room.cap(), settings, ..Pool::default() };
        self.event(Change::Pool(Box::new(pool)));
    }

    /// Returns the outermost object that contains this address: a reserved range, or else a
    /// segment.
    fn home_of(&self, address: Address) -> Option<ObjectId> {
        let mut below = self.holdings.range(..=(address, true)).rev().map(|(_, holding)| holding);
        let home = below.find(|holding| holding.parent.is_none())?;
        home.extent().contains(address).then_some(home.id)
    }

    fn follow_holdings(&mut self, served: &Served) {
        let figures = (served.allocator.committed(), served.allocator.retries());
        if figures == std::mem::replace(&mut self.looked_at, figures) {
            return;
        }
        let holdings = served.allocator.holdings().into_iter();
        let now: BTreeMap<_, _> = holdings
            .map(|(kind, extent)| ((extent.start, kind == Kind::Segment), extent))
            .collect();
        let gone: Vec<_> = self.holdings.extract_if(.., |key, _| !now.contains_key(key)).collect();
        for (_, holding) in gone.into_iter().rev() {
            self.event(Change::Remove(holding.id));
        }
        for (key @ (_, is_segment), extent) in now {
            let object = match (self.holdings.get(&key).copied(), is_segment) {
                (Some(known), _) if known.size == extent.size => continue,
                (Some(known), _) => {
                    let size = extent.size;
                    let resized = Object { size, requested: size, committed: size, ..known };
                    self.event(Change::Put(resized));
                    resized
                }
                (None, true) => {
                    let parent = self.home_of(extent.start);
                    self.add(Object {
                        parent,
                        name: self.pool,
                        ..Object::backed(Kind::Segment, extent)
                    })
                }
                (None, false) => {
                    self.add(Object { name: self.pool, ..Object::new(Kind::Window, extent) })
                }
            };
            self.holdings.insert(key, object);
        }
    }

    fn add_block(&mut self, planned: &Planned, requested: Bytes, extent: Extent) -> ObjectId {
        let block = planned.block;
        let object = self.add(Object {
            parent: self.home_of(extent.start),
            origin: block.origin,
            stream: block.route.stream,
            requested,
            ..Object::new(Kind::Block, extent)
        });
        let recorded = self.forecast.run().track();
        let known = recorded.object_at(block.born).and_then(|it| recorded.annotation(it.id));
        let (module, operation) = known.map(|it| (it.module, it.operation)).unwrap_or_default();
        let annotation =
            Annotation { role: block.role, module, operation, ..Annotation::default() };
        if annotation != Annotation::default() {
            self.enter(Entry::Annotation(object.id, Box::new(annotation)));
        }
        object.id
    }

    fn refuse(&mut self, planned: &Planned, requested: Bytes, served: &Served) {
        let bounds = self.forecast.room.bounds;
        self.event(Change::Refusal(Box::new(Refusal {
            origin: planned.block.origin,
            allocator: Some(AllocatorState {
                pool: self.pool,
                ..served.allocator.state(requested)
            }),
            device_total: bounds.card.or(bounds.room),
            device_free: bounds.room.map(|_| served.free),
            ..Refusal::new("", Resource::Device, Some(requested))
        })));
    }

    fn follow(&mut self, served: &Served) {
        self.follow_holdings(served);
        match served.request {
            Request::Alloc { slot, size, route } | Request::Wish { slot, size, route } => {
                let planned = &self.forecast.plan.blocks[slot as usize];
                let (extent, _) = served.slots[slot as usize];
                if served.is_refused {
                    self.refuse(planned, size, served);
                } else if route.cache == 0 && !extent.size.is_zero() {
                    self.blocks[slot as usize] = Some(self.add_block(planned, size, extent));
                }
            }
            Request::Free { slot } => {
                if let Some(id) = self.blocks[slot as usize] {
                    self.event(Change::Remove(id));
                }
            }
            _ => {}
        }
    }
}

impl Forecast {
    /// Returns the predicted history at `size`, up to its OOM if it has one. Returns `None` for a
    /// size that is too large for any GPU.
    pub fn history_at(&self, size: u64) -> Option<History> {
        let mut writer = Writer {
            forecast: self,
            history: History::default(),
            now: Time(0),
            last_id: 0,
            pool: Symbol::default(),
            holdings: BTreeMap::new(),
            looked_at: (Bytes::ZERO, 0),
            blocks: vec![None; self.plan.blocks.len()],
        };
        writer.open(size);
        let watch = |served: Served| writer.follow(&served);
        self.replay_watched(&self.plan, &self.room, size, Outlook::Likely, watch)?;
        Some(writer.history)
    }
}

//! The interpreter's state: one process, and the names that its commands have created.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{Address, Bytes, FastMap, Object, Queued, Symbol, TrackInfo, Transfer};
use gpumem_core::store::Journal;
use gpumem_driver::{Backend, Handle, PAGE};
use gpumem_formats::script::{DEFAULT, Size};

use super::address_map::AddressMap;
use super::frees::Frees;
use super::held::{Buffer, LabPool, Sort, Stream, Wait};
use super::meter::Meter;
use super::scene::Scene;
use super::stop::{Stop, missing};
use super::streams::Streams;

/// What the running command has done or asked for, collected for the record of its step.
#[derive(Default)]
pub(super) struct Effects {
    pub address: Option<Address>,
    pub note: String,
    pub transfer: Option<Transfer>,
    pub queued: Option<Queued>,
    /// The size that the command requested. With `pool` and `stream`, it describes the OOM if the
    /// command fails.
    pub requested: Option<Bytes>,
    pub pool: Option<String>,
    pub stream: Option<u16>,
}

/// The objects that the running command may have changed. Only these are recorded again when it
/// ends.
#[derive(Default)]
pub(super) struct Touched {
    pub buffer: Option<String>,
    /// A new block, to be recorded once the object around it is.
    pub arriving: Option<String>,
    /// The start of a page that small blocks share.
    pub page: Option<Address>,
    pub pool: Option<String>,
    /// The key in `destroyed_pools` of a pool that the command destroyed.
    pub destroyed: Option<(Address, Symbol)>,
}

/// Runs script commands in one process. It holds the named buffers, pools, streams and graphs, and
/// records each change as events.
pub(super) struct Lab {
    pub meter: Meter,
    pub journal: Journal,
    pub scene: Scene,
    pub map: AddressMap,
    pub effects: Effects,
    pub touched: Touched,
    pub buffers: BTreeMap<String, Buffer>,
    /// The names of each pool's buffers.
    blocks: FastMap<Symbol, BTreeSet<String>>,
    /// How many small blocks share each page.
    pub shared_pages: BTreeMap<Address, u32>,
    /// The size of all managed buffers together.
    pub managed: Bytes,
    pub frees: Frees,
    pub pools: BTreeMap<String, LabPool>,
    /// The name of each CUDA memory pool, by its handle.
    pub cuda_pools: BTreeMap<Handle, String>,
    /// Destroyed pools that may still hold their reserved ranges, by the start of that range.
    pub lingering: BTreeMap<(Address, Symbol), LabPool>,
    pub streams: Streams,
    pub graphs: BTreeMap<String, Object>,
    pub graph_pool: Option<LabPool>,
}

impl Lab {
    pub(super) fn new(backend: Box<dyn Backend>, track: u32, label: String) -> Self {
        let info = TrackInfo { label, ..backend.identity() };
        Self {
            map: AddressMap::new(info.space),
            journal: Journal::new(track, info),
            meter: Meter::new(backend),
            scene: Scene::default(),
            effects: Effects::default(),
            touched: Touched::default(),
            buffers: BTreeMap::new(),
            blocks: FastMap::default(),
            shared_pages: BTreeMap::new(),
            managed: Bytes::ZERO,
            frees: Frees::default(),
            pools: BTreeMap::new(),
            cuda_pools: BTreeMap::new(),
            lingering: BTreeMap::new(),
            streams: Streams::new(),
            graphs: BTreeMap::new(),
            graph_pool: None,
        }
    }

    /// The GPU's size as commands see it: the imposed limit, or else the real total.
    pub(super) fn card(&self) -> Bytes {
        self.meter.device_limit.or(self.journal.info().device_total).unwrap_or_default()
    }

    pub(super) fn size(&self, size: Size) -> Bytes {
        size.of(self.card())
    }

    /// Resolves `size` to bytes, and notes it as the command's request.
    pub(super) fn request(&mut self, size: Size) -> Bytes {
        *self.effects.requested.insert(size.of(self.card()))
    }

    pub(super) fn stream(&self, name: Option<&str>) -> Result<Stream, Stop> {
        let name = name.unwrap_or(DEFAULT);
        self.streams.get(name).ok_or_else(|| missing(name))
    }

    pub(super) fn buffer(&self, name: &str) -> Result<&Buffer, Stop> {
        self.buffers.get(name).ok_or_else(|| missing(name))
    }

    pub(super) fn blocks_in(&self, pool: Symbol) -> impl Iterator<Item = &String> {
        self.blocks.get(&pool).into_iter().flatten()
    }

    /// Names a new object and labels it with the call that made it.
    pub(super) fn keep(&mut self, name: &str, sort: Sort, function: &str, object: Object) {
        let object = Object {
            name: self.journal.symbol(name),
            origin: self.journal.origin(function, Vec::new()),
            ..object
        };
        self.effects.address = object.has_address().then_some(object.address);
        let buffer = Buffer { sort, object };
        match buffer.sort {
            Sort::InPool { .. } => {
                self.blocks.entry(object.pool).or_default().insert(name.into());
            }
            Sort::Managed => self.managed += object.size,
            _ if buffer.shares_a_page() => {
                let page = *self.touched.page.insert(object.address.align_down(PAGE));
                *self.shared_pages.entry(page).or_default() += 1;
            }
            _ => {}
        }
        if buffer.is_inner() {
            self.touched.arriving = Some(name.into());
        } else {
            self.touched.buffer = Some(name.into());
        }
        self.buffers.insert(name.into(), buffer);
    }

    /// Removes a named buffer. With `wait`, its block stays visible as a pending free.
    pub(super) fn forget(&mut self, name: &str, wait: Option<Wait>) {
        let Some(buffer) = self.buffers.remove(name) else { return };
        self.journal.now = self.meter.backend.now();
        let object = buffer.object;
        match buffer.sort {
            Sort::InPool { .. } => {
                self.blocks.entry(object.pool).or_default().remove(name);
            }
            Sort::Managed => self.managed -= object.size,
            _ if buffer.shares_a_page() => {
                let page = *self.touched.page.insert(object.address.align_down(PAGE));
                if let Some(blocks @ 2..) = self.shared_pages.remove(&page) {
                    self.shared_pages.insert(page, blocks - 1);
                }
            }
            _ => {}
        }
        match wait {
            Some(wait) => self.frees.add(object, wait),
            None if buffer.is_inner() => self.journal.remove(&object),
            None => self.scene.roots.withdraw(&object),
        }
    }
}

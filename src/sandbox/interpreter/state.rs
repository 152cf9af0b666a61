//! The interpreter's state: one process, and the names that its commands have created.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::{
    Address, Bytes, FastMap, Object, QueuedWork, Symbol, TrackInfo, Transfer,
};
use gpumem_core::store::Journal;
use gpumem_driver::{Backend, Call, Driver, Handle, PAGE};
use gpumem_formats::script::{DEFAULT, ScriptSize};

use super::address_map::MeasuredMap;
use super::error::{CommandError, missing};
use super::guarded_driver::GuardedDriver;
use super::named::{BufferKind, FreeWait, NamedBuffer, NamedPool, NamedStream};
use super::pending_frees::PendingFrees;
use super::recorded_objects::RecordedObjects;
use super::streams::StreamTable;

/// What the running sandbox command has done or requested, collected for its `Step` record.
#[derive(Default)]
pub(super) struct CommandEffects {
    pub address: Option<Address>,
    pub note: String,
    pub transfer: Option<Transfer>,
    pub queued: Option<QueuedWork>,
    /// The size that the command requested. With `pool` and `stream`, it describes the OOM if the
    /// command fails.
    pub requested: Option<Bytes>,
    pub pool: Option<String>,
    pub stream: Option<u16>,
}

/// The objects that the running command may have changed. Only these are recorded again when it
/// ends.
#[derive(Default)]
pub(super) struct TouchedObjects {
    pub buffer: Option<String>,
    /// A new block, to be recorded once the object around it is.
    pub new_block: Option<String>,
    /// The start of a page that small blocks share.
    pub page: Option<Address>,
    pub pool: Option<String>,
    /// The key in `destroyed_pools` of a pool that the command destroyed.
    pub destroyed: Option<(Address, Symbol)>,
}

/// Runs script commands in one process. It holds the named buffers, pools, streams and graphs, and
/// records each change as events.
pub(super) struct Interpreter {
    pub driver: GuardedDriver,
    pub journal: Journal,
    pub objects: RecordedObjects,
    pub map: MeasuredMap,
    pub effects: CommandEffects,
    pub touched: TouchedObjects,
    pub buffers: BTreeMap<String, NamedBuffer>,
    /// The names of each pool's buffers.
    blocks: FastMap<Symbol, BTreeSet<String>>,
    /// How many small blocks share each page.
    pub shared_pages: BTreeMap<Address, u32>,
    /// The size of all managed buffers together.
    pub managed: Bytes,
    pub frees: PendingFrees,
    pub pools: BTreeMap<String, NamedPool>,
    /// The name of each CUDA memory pool, by its handle.
    pub cuda_pools: BTreeMap<Handle, String>,
    /// Destroyed pools that may still hold their reserved ranges, by the start of that range.
    pub destroyed_pools: BTreeMap<(Address, Symbol), NamedPool>,
    pub streams: StreamTable,
    pub graphs: BTreeMap<String, Object>,
    pub graph_pool: Option<NamedPool>,
}

impl Interpreter {
    pub(super) fn new(backend: Box<dyn Backend>, track: u32, label: String) -> Self {
        let info = TrackInfo { label, ..backend.identity() };
        Self {
            map: MeasuredMap::new(info.space),
            journal: Journal::new(track, info),
            driver: GuardedDriver::new(backend),
            objects: RecordedObjects::default(),
            effects: CommandEffects::default(),
            touched: TouchedObjects::default(),
            buffers: BTreeMap::new(),
            blocks: FastMap::default(),
            shared_pages: BTreeMap::new(),
            managed: Bytes::ZERO,
            frees: PendingFrees::default(),
            pools: BTreeMap::new(),
            cuda_pools: BTreeMap::new(),
            destroyed_pools: BTreeMap::new(),
            streams: StreamTable::new(),
            graphs: BTreeMap::new(),
            graph_pool: None,
        }
    }

    /// The GPU's size as commands see it: the imposed limit, or else the real total.
    pub(super) fn gpu_size(&self) -> Bytes {
        self.driver.device_limit.or(self.journal.info().device_total).unwrap_or_default()
    }

    pub(super) fn size(&self, size: ScriptSize) -> Bytes {
        size.of(self.gpu_size())
    }

    /// Resolves `size` to bytes, and notes it as the command's request.
    pub(super) fn request(&mut self, size: ScriptSize) -> Bytes {
        *self.effects.requested.insert(size.of(self.gpu_size()))
    }

    pub(super) fn stream(&self, name: Option<&str>) -> Result<NamedStream, CommandError> {
        let name = name.unwrap_or(DEFAULT);
        self.streams.get(name).ok_or_else(|| missing(name))
    }

    pub(super) fn buffer(&self, name: &str) -> Result<&NamedBuffer, CommandError> {
        self.buffers.get(name).ok_or_else(|| missing(name))
    }

    pub(super) fn blocks_in(&self, pool: Symbol) -> impl Iterator<Item = &String> {
        self.blocks.get(&pool).into_iter().flatten()
    }

    /// Returns the object with a name, and with the call that made it as its origin.
    pub(super) fn labelled(&mut self, name: &str, call: &str, object: Object) -> Object {
        let name = self.journal.symbol(name);
        Object { name, origin: self.journal.origin(call, Vec::new()), ..object }
    }

    /// Makes a driver call whose value is not needed.
    pub(super) fn call(&mut self, call: Call) -> Result<(), CommandError> {
        self.driver.call(call)?;
        Ok(())
    }

    /// Names a new object and labels it with the call that made it.
    pub(super) fn add_buffer(&mut self, name: &str, kind: BufferKind, call: &str, object: Object) {
        let object = self.labelled(name, call, object);
        self.effects.address = object.has_address().then_some(object.address);
        let buffer = NamedBuffer { kind, object };
        match buffer.kind {
            BufferKind::InPool { .. } => {
                self.blocks.entry(object.pool).or_default().insert(name.into());
            }
            BufferKind::Managed => self.managed += object.size,
            _ if buffer.shares_a_page() => {
                let page = *self.touched.page.insert(object.address.align_down(PAGE));
                *self.shared_pages.entry(page).or_default() += 1;
            }
            _ => {}
        }
        if buffer.is_inner() {
            self.touched.new_block = Some(name.into());
        } else {
            self.touched.buffer = Some(name.into());
        }
        self.buffers.insert(name.into(), buffer);
    }

    /// Removes a named buffer. With `wait`, its block stays visible as a pending free.
    pub(super) fn remove_buffer(&mut self, name: &str, wait: Option<FreeWait>) {
        let Some(buffer) = self.buffers.remove(name) else { return };
        self.journal.now = self.driver.backend.now();
        let object = buffer.object;
        match buffer.kind {
            BufferKind::InPool { .. } => {
                self.blocks.entry(object.pool).or_default().remove(name);
            }
            BufferKind::Managed => self.managed -= object.size,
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
            None => self.objects.roots.remove(&object),
        }
    }
}

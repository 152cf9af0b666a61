//! One process, and the names that its commands have made.

use std::collections::BTreeMap;

use super::held::{Buffer, LabPool, Sort, Stream, Wait};
use super::meter::Meter;
use super::scene::Scene;
use super::stop::{Stop, missing};
use crate::driver::Backend;
use crate::model::{Address, Bytes, Object, Queued, TrackInfo, Transfer};
use crate::script::{DEFAULT, Size};
use crate::store::Journal;

/// What the running command has to report.
#[derive(Default)]
pub(super) struct Effects {
    pub address: Option<Address>,
    pub note: String,
    pub transfer: Option<Transfer>,
    pub queued: Option<Queued>,
    /// What it asked for and of which pool, in case it is refused.
    pub requested: Option<Bytes>,
    pub pool: Option<String>,
    pub stream: Option<u16>,
}

pub(super) struct Lab {
    pub meter: Meter,
    pub journal: Journal,
    pub scene: Scene,
    pub effects: Effects,
    pub buffers: BTreeMap<String, Buffer>,
    pub pools: BTreeMap<String, LabPool>,
    /// Destroyed pools that may still hold their windows.
    pub lingering: Vec<LabPool>,
    pub streams: BTreeMap<String, Stream>,
    /// How many were ever made, so that no number is used twice.
    pub stream_count: u16,
    pub graphs: BTreeMap<String, Object>,
    pub graph_pool: Option<LabPool>,
}

impl Lab {
    pub(super) fn new(backend: Box<dyn Backend>, track: u32, label: String) -> Self {
        Self {
            journal: Journal::new(track, TrackInfo { label, ..backend.identity() }),
            meter: Meter::new(backend),
            scene: Scene::default(),
            effects: Effects::default(),
            buffers: BTreeMap::new(),
            pools: BTreeMap::new(),
            lingering: Vec::new(),
            streams: BTreeMap::from([(DEFAULT.into(), Stream::default())]),
            stream_count: 0,
            graphs: BTreeMap::new(),
            graph_pool: None,
        }
    }

    /// The card's memory as commands see it.
    pub(super) fn card(&self) -> Bytes {
        self.meter.device_limit.or(self.journal.info().device_total).unwrap_or_default()
    }

    pub(super) fn size(&self, size: Size) -> Bytes {
        size.of(self.card())
    }

    /// As `size`, noting it as the request.
    pub(super) fn request(&mut self, size: Size) -> Bytes {
        *self.effects.requested.insert(size.of(self.card()))
    }

    pub(super) fn stream(&self, name: Option<&str>) -> Result<Stream, Stop> {
        let name = name.unwrap_or(DEFAULT);
        self.streams.get(name).copied().ok_or_else(|| missing(name))
    }

    pub(super) fn buffer(&self, name: &str) -> Result<&Buffer, Stop> {
        self.buffers.get(name).ok_or_else(|| missing(name))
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
        self.scene.place(name, &buffer);
        self.buffers.insert(name.into(), buffer);
    }

    /// Drops a name. A block that has to wait stays in sight as a pending free.
    pub(super) fn forget(&mut self, name: &str, wait: Option<Wait>) {
        let Some(buffer) = self.buffers.remove(name) else { return };
        self.journal.now = self.meter.backend.now();
        self.scene.take_out(&mut self.journal, name, &buffer, wait);
    }
}

//! The JSON of version 1's tracks, pools, refusals and steps. An absent field is unknown.

use std::time::Duration;

use serde::Deserialize;

use super::figures::Reading;
use super::texts::{ending, framework, remedy, tuning, verb};
use crate::model::{self, Address, Basis, Bytes, Coverage, OriginId, Symbol};

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provenance {
    #[default]
    Measured,
    Simulated,
}

impl From<Provenance> for model::Provenance {
    fn from(value: Provenance) -> Self {
        match value {
            Provenance::Measured => Self::Measured,
            Provenance::Simulated => Self::Simulated,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    #[default]
    Lab,
    Trace,
    Watch,
    Snapshot,
    Profile,
    Dump,
    Log,
}

impl From<Source> for model::Source {
    fn from(value: Source) -> Self {
        match value {
            Source::Lab => Self::Lab,
            Source::Trace => Self::Trace,
            Source::Watch => Self::Watch,
            Source::Snapshot => Self::Snapshot,
            Source::Profile => Self::Profile,
            Source::Dump => Self::Dump,
            Source::Log => Self::Log,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TrackInfo {
    pub label: String,
    pub source: Source,
    pub provenance: Provenance,
    pub pid: Option<u32>,
    pub device: Option<u32>,
    pub device_name: String,
    pub device_total: Option<u64>,
    pub space: Option<u64>,
    pub unmeasured: bool,
    pub untraced: bool,
    pub is_cut_off: bool,
    pub notes: Vec<String>,
    pub ended: Option<String>,
}

impl From<TrackInfo> for model::TrackInfo {
    fn from(stored: TrackInfo) -> Self {
        let start = model::TrackInfo::new(stored.source.into());
        let is_traced = start.source == model::Source::Trace && !stored.untraced;
        Self {
            label: stored.label,
            provenance: stored.provenance.into(),
            pid: stored.pid,
            device: stored.device,
            device_name: stored.device_name,
            device_total: stored.device_total.map(Bytes),
            space: stored.space.map(Bytes),
            unmeasured: stored.unmeasured,
            is_cut_off: stored.is_cut_off,
            notes: stored.notes,
            ended: stored.ended.as_deref().map(ending),
            covers: if is_traced { Coverage::TRACED } else { start.covers },
            ..start
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PoolKind {
    #[default]
    Cuda,
    Graph,
    Torch,
    Xla,
    XlaHost,
}

impl From<PoolKind> for model::PoolKind {
    fn from(value: PoolKind) -> Self {
        match value {
            PoolKind::Cuda => Self::Cuda,
            PoolKind::Graph => Self::Graph,
            PoolKind::Torch => Self::Torch,
            PoolKind::Xla => Self::Xla,
            PoolKind::XlaHost => Self::XlaHost,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub name: u32,
    pub kind: PoolKind,
    pub limit: Option<u64>,
    pub keep: Option<u64>,
    pub chunk: Option<u64>,
    pub settings: String,
    pub destroyed: bool,
    pub committed: Option<u64>,
    pub used: Option<u64>,
    pub peak_used: Option<u64>,
}

impl From<Pool> for model::Pool {
    fn from(stored: Pool) -> Self {
        let tuning = tuning(&stored.settings);
        Self {
            name: Symbol(stored.name),
            kind: stored.kind.into(),
            limit: stored.limit.map(Bytes),
            keep: stored.keep.map(Bytes),
            chunk: stored.chunk.map(Bytes),
            settings: stored.settings,
            destroyed: stored.destroyed,
            committed: stored.committed.map(Bytes),
            used: stored.used.map(Bytes),
            peak_used: stored.peak_used.map(Bytes),
            tuning,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    #[default]
    Unknown,
    Device,
    Context,
    Addresses,
    Pinned,
    Host,
}

impl From<Resource> for model::Resource {
    fn from(value: Resource) -> Self {
        match value {
            Resource::Unknown => Self::Unknown,
            Resource::Device => Self::Device,
            Resource::Context => Self::Context,
            Resource::Addresses => Self::Addresses,
            Resource::Pinned => Self::Pinned,
            Resource::Host => Self::Host,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Known(u64),
    Absent,
    #[default]
    Unrecorded,
}

impl From<Limit> for model::Limit {
    fn from(value: Limit) -> Self {
        match value {
            Limit::Known(limit) => Self::Known(Bytes(limit)),
            Limit::Absent => Self::Absent,
            Limit::Unrecorded => Self::Unrecorded,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AllocatorState {
    pub name: String,
    pub kind: Option<PoolKind>,
    pub pool: u32,
    pub limit: Limit,
    pub stopped_at_limit: bool,
    pub committed: Option<u64>,
    pub used: Option<u64>,
    pub largest_idle: Option<u64>,
    pub needed: Option<u64>,
    pub settings: String,
}

impl From<AllocatorState> for model::AllocatorState {
    fn from(stored: AllocatorState) -> Self {
        let framework = framework(&stored.name);
        Self {
            name: stored.name,
            kind: stored.kind.map(Into::into),
            pool: Symbol(stored.pool),
            limit: stored.limit.into(),
            stopped_at_limit: stored.stopped_at_limit,
            committed: stored.committed.map(Bytes),
            used: stored.used.map(Bytes),
            largest_idle: stored.largest_idle.map(Bytes),
            needed: stored.needed.map(Bytes),
            framework,
            tuning: tuning(&stored.settings),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub call: String,
    pub origin: u32,
    pub resource: Resource,
    pub requested: Option<u64>,
    pub needed_at_once: Option<u64>,
    pub recovered: bool,
    pub imposed: bool,
    pub device_total: Option<u64>,
    pub device_free: Option<u64>,
    pub sampled: bool,
    pub own: Option<u64>,
    pub others: Option<u64>,
    pub allocator: Option<AllocatorState>,
    pub addresses_needed: Option<u64>,
    pub addresses_used: Option<u64>,
    pub address_limit: Option<u64>,
    pub addresses_free: Option<u64>,
    pub largest_hole: Option<u64>,
    pub pinned: Option<u64>,
    pub pinned_limit: Option<u64>,
    pub host_used: Option<u64>,
    pub host_limit: Option<u64>,
    pub host_available: Option<u64>,
    pub rounding: u64,
    pub recommends: Option<String>,
    pub notes: Vec<String>,
}

impl From<Refusal> for model::Refusal {
    fn from(stored: Refusal) -> Self {
        Self {
            call: stored.call,
            origin: OriginId(stored.origin),
            resource: stored.resource.into(),
            requested: stored.requested.map(Bytes),
            needed_at_once: stored.needed_at_once.map(Bytes),
            recovered: stored.recovered,
            imposed: stored.imposed,
            device_total: stored.device_total.map(Bytes),
            device_free: stored.device_free.map(Bytes),
            sampled: stored.sampled,
            own: stored.own.map(Bytes),
            others: stored.others.map(Bytes),
            allocator: stored.allocator.map(Into::into),
            addresses_needed: stored.addresses_needed.map(Bytes),
            addresses_used: stored.addresses_used.map(Bytes),
            address_limit: stored.address_limit.map(Bytes),
            addresses_free: stored.addresses_free.map(Bytes),
            largest_hole: stored.largest_hole.map(Bytes),
            pinned: stored.pinned.map(Bytes),
            pinned_limit: stored.pinned_limit.map(Bytes),
            host_used: stored.host_used.map(Bytes),
            host_limit: stored.host_limit.map(Bytes),
            host_available: stored.host_available.map(Bytes),
            recommends: stored.recommends.as_deref().and_then(remedy),
            notes: stored.notes,
            temporaries: Vec::new(),
            circumstances: Default::default(),
            basis: basis(stored.rounding),
        }
    }
}

/// Figures from a message always have a rounding, if only of one byte.
fn basis(rounding: u64) -> Basis {
    match rounding {
        0 => Basis::Exact,
        _ => Basis::Message { rounding: Bytes(rounding) },
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Ok,
    Skipped,
    Refused,
    Failed,
    Error(String),
}

impl From<Outcome> for model::Outcome {
    fn from(value: Outcome) -> Self {
        match value {
            Outcome::Ok => Self::Ok,
            Outcome::Skipped => Self::Skipped,
            Outcome::Refused => Self::Refused,
            Outcome::Failed => Self::Failed,
            Outcome::Error(name) => Self::Error(name),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Step {
    pub command: String,
    pub calls: String,
    pub outcome: Outcome,
    pub duration: Duration,
    pub address: Option<u64>,
    pub note: String,
    pub imposed: bool,
    pub reading: Reading,
}

impl From<Step> for model::Step {
    fn from(stored: Step) -> Self {
        let verb = verb(&stored.command);
        Self {
            command: stored.command,
            calls: stored.calls,
            outcome: stored.outcome.into(),
            duration: stored.duration,
            address: stored.address.map(Address),
            note: stored.note,
            imposed: stored.imposed,
            reading: stored.reading.into(),
            queued: None,
            verb,
        }
    }
}

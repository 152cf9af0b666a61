//! The stored forms of pools, transfers, refusals and steps.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::codes::{Coded, Codes, Stored};
use super::figures::Reading;
use crate::model::{self, Address, Bytes, OriginId, Symbol};

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    name: u32,
    kind: u8,
    limit: Option<u64>,
    keep: Option<u64>,
    chunk: Option<u64>,
    settings: String,
    tuning: Tuning,
    destroyed: bool,
    committed: Option<u64>,
    used: Option<u64>,
    peak_used: Option<u64>,
}

impl Stored for Pool {
    type Model = model::Pool;

    fn of(model: &Self::Model) -> Self {
        Self {
            name: model.name.0,
            kind: model.kind.code(),
            limit: model.limit.map(|size| size.0),
            keep: model.keep.map(|size| size.0),
            chunk: model.chunk.map(|size| size.0),
            settings: model.settings.clone(),
            tuning: Tuning::of(&model.tuning),
            destroyed: model.destroyed,
            committed: model.committed.map(|size| size.0),
            used: model.used.map(|size| size.0),
            peak_used: model.peak_used.map(|size| size.0),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Pool {
            name: Symbol(self.name),
            kind: codes.read(self.kind).unwrap_or_default(),
            limit: self.limit.map(Bytes),
            keep: self.keep.map(Bytes),
            chunk: self.chunk.map(Bytes),
            settings: self.settings,
            tuning: self.tuning.read(codes),
            destroyed: self.destroyed,
            committed: self.committed.map(Bytes),
            used: self.used.map(Bytes),
            peak_used: self.peak_used.map(Bytes),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tuning {
    expandable: u8,
    grows_on_demand: bool,
}

impl Stored for Tuning {
    type Model = model::Tuning;

    fn of(model: &Self::Model) -> Self {
        Self { expandable: model.expandable.code(), grows_on_demand: model.grows_on_demand }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Tuning {
            expandable: codes.read(self.expandable).unwrap_or_default(),
            grows_on_demand: self.grows_on_demand,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Transfer {
    direction: u8,
    size: u64,
    duration: Option<u64>,
}

impl Stored for Transfer {
    type Model = model::Transfer;

    fn of(model: &Self::Model) -> Self {
        Self {
            direction: model.direction.code(),
            size: model.size.0,
            duration: model.duration.map(nanoseconds),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Transfer {
            direction: codes.read(self.direction).unwrap_or(model::Direction::Unknown),
            size: Bytes(self.size),
            duration: self.duration.map(Duration::from_nanos),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Refusal {
    call: String,
    origin: u32,
    resource: u8,
    requested: Option<u64>,
    needed_at_once: Option<u64>,
    recovered: bool,
    imposed: bool,
    device_total: Option<u64>,
    device_free: Option<u64>,
    sampled: bool,
    own: Option<u64>,
    others: Option<u64>,
    allocator: Option<AllocatorState>,
    addresses_needed: Option<u64>,
    addresses_used: Option<u64>,
    address_limit: Option<u64>,
    addresses_free: Option<u64>,
    largest_hole: Option<u64>,
    pinned: Option<u64>,
    pinned_limit: Option<u64>,
    host_used: Option<u64>,
    host_limit: Option<u64>,
    host_available: Option<u64>,
    basis: Basis,
    recommends: Option<u8>,
    notes: Vec<String>,
}

impl Stored for Refusal {
    type Model = model::Refusal;

    fn of(model: &Self::Model) -> Self {
        Self {
            call: model.call.clone(),
            origin: model.origin.0,
            resource: model.resource.code(),
            requested: model.requested.map(|size| size.0),
            needed_at_once: model.needed_at_once.map(|size| size.0),
            recovered: model.recovered,
            imposed: model.imposed,
            device_total: model.device_total.map(|size| size.0),
            device_free: model.device_free.map(|size| size.0),
            sampled: model.sampled,
            own: model.own.map(|size| size.0),
            others: model.others.map(|size| size.0),
            allocator: model.allocator.as_ref().map(AllocatorState::of),
            addresses_needed: model.addresses_needed.map(|size| size.0),
            addresses_used: model.addresses_used.map(|size| size.0),
            address_limit: model.address_limit.map(|size| size.0),
            addresses_free: model.addresses_free.map(|size| size.0),
            largest_hole: model.largest_hole.map(|size| size.0),
            pinned: model.pinned.map(|size| size.0),
            pinned_limit: model.pinned_limit.map(|size| size.0),
            host_used: model.host_used.map(|size| size.0),
            host_limit: model.host_limit.map(|size| size.0),
            host_available: model.host_available.map(|size| size.0),
            basis: Basis::of(&model.basis),
            recommends: model.recommends.map(Coded::code),
            notes: model.notes.clone(),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Refusal {
            call: self.call,
            origin: OriginId(self.origin),
            resource: codes.read(self.resource).unwrap_or_default(),
            requested: self.requested.map(Bytes),
            needed_at_once: self.needed_at_once.map(Bytes),
            recovered: self.recovered,
            imposed: self.imposed,
            device_total: self.device_total.map(Bytes),
            device_free: self.device_free.map(Bytes),
            sampled: self.sampled,
            own: self.own.map(Bytes),
            others: self.others.map(Bytes),
            allocator: self.allocator.map(|stored| stored.read(codes)),
            addresses_needed: self.addresses_needed.map(Bytes),
            addresses_used: self.addresses_used.map(Bytes),
            address_limit: self.address_limit.map(Bytes),
            addresses_free: self.addresses_free.map(Bytes),
            largest_hole: self.largest_hole.map(Bytes),
            pinned: self.pinned.map(Bytes),
            pinned_limit: self.pinned_limit.map(Bytes),
            host_used: self.host_used.map(Bytes),
            host_limit: self.host_limit.map(Bytes),
            host_available: self.host_available.map(Bytes),
            basis: self.basis.read(codes),
            recommends: self.recommends.and_then(|code| codes.read(code)),
            notes: self.notes,
            temporaries: Vec::new(),
            circumstances: model::Circumstances::default(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatorState {
    name: String,
    framework: Option<u8>,
    kind: Option<u8>,
    pool: u32,
    limit: Limit,
    stopped_at_limit: bool,
    committed: Option<u64>,
    used: Option<u64>,
    largest_idle: Option<u64>,
    needed: Option<u64>,
    tuning: Tuning,
}

impl Stored for AllocatorState {
    type Model = model::AllocatorState;

    fn of(model: &Self::Model) -> Self {
        Self {
            name: model.name.clone(),
            framework: model.framework.map(Coded::code),
            kind: model.kind.map(Coded::code),
            pool: model.pool.0,
            limit: Limit::of(&model.limit),
            stopped_at_limit: model.stopped_at_limit,
            committed: model.committed.map(|size| size.0),
            used: model.used.map(|size| size.0),
            largest_idle: model.largest_idle.map(|size| size.0),
            needed: model.needed.map(|size| size.0),
            tuning: Tuning::of(&model.tuning),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::AllocatorState {
            name: self.name,
            framework: self.framework.and_then(|code| codes.read(code)),
            kind: self.kind.and_then(|code| codes.read(code)),
            pool: Symbol(self.pool),
            limit: self.limit.read(codes),
            stopped_at_limit: self.stopped_at_limit,
            committed: self.committed.map(Bytes),
            used: self.used.map(Bytes),
            largest_idle: self.largest_idle.map(Bytes),
            needed: self.needed.map(Bytes),
            tuning: self.tuning.read(codes),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Limit {
    code: u8,
    size: u64,
}

impl Stored for Limit {
    type Model = model::Limit;

    fn of(model: &Self::Model) -> Self {
        match model {
            model::Limit::Known(size) => Self { code: 0, size: size.0 },
            model::Limit::Absent => Self { code: 1, size: 0 },
            model::Limit::Unrecorded => Self { code: 2, size: 0 },
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        match self.code {
            0 => model::Limit::Known(Bytes(self.size)),
            1 => model::Limit::Absent,
            2 => model::Limit::Unrecorded,
            _ => codes.unknown(model::Limit::Unrecorded),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Basis {
    code: u8,
    rounding: u64,
}

impl Stored for Basis {
    type Model = model::Basis;

    fn of(model: &Self::Model) -> Self {
        match model {
            model::Basis::Exact => Self { code: 0, rounding: 0 },
            model::Basis::Message { rounding } => Self { code: 1, rounding: rounding.0 },
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        let inexact = model::Basis::Message { rounding: Bytes(self.rounding) };
        match self.code {
            0 => model::Basis::Exact,
            1 => inexact,
            _ => codes.unknown(inexact),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    verb: u8,
    command: String,
    calls: String,
    outcome: Outcome,
    duration: u64,
    address: Option<u64>,
    note: String,
    imposed: bool,
    reading: Reading,
}

impl Stored for Step {
    type Model = model::Step;

    fn of(model: &Self::Model) -> Self {
        Self {
            verb: model.verb.code(),
            command: model.command.clone(),
            calls: model.calls.clone(),
            outcome: Outcome::of(&model.outcome),
            duration: nanoseconds(model.duration),
            address: model.address.map(|address| address.0),
            note: model.note.clone(),
            imposed: model.imposed,
            reading: Reading::of(&model.reading),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Step {
            verb: codes.read(self.verb).unwrap_or_default(),
            command: self.command,
            calls: self.calls,
            outcome: self.outcome.read(codes),
            duration: Duration::from_nanos(self.duration),
            address: self.address.map(Address),
            note: self.note,
            imposed: self.imposed,
            reading: self.reading.read(codes),
            queued: None,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    code: u8,
    error: String,
}

impl Stored for Outcome {
    type Model = model::Outcome;

    fn of(model: &Self::Model) -> Self {
        let plain = |code| Self { code, error: String::new() };
        match model {
            model::Outcome::Ok => plain(0),
            model::Outcome::Skipped => plain(1),
            model::Outcome::Refused => plain(2),
            model::Outcome::Failed => plain(3),
            model::Outcome::Error(name) => Self { code: 4, error: name.clone() },
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        match self.code {
            0 => model::Outcome::Ok,
            1 => model::Outcome::Skipped,
            2 => model::Outcome::Refused,
            3 => model::Outcome::Failed,
            4 => model::Outcome::Error(self.error),
            _ => codes.unknown(model::Outcome::Error("unknown".into())),
        }
    }
}

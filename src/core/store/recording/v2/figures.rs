//! The stored forms of samples, censuses, outlines and counts.

use serde::{Deserialize, Serialize};

use super::codes::{Coded, Codes, Stored};
use crate::model::{self, Bytes, Symbol, Time};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    device_used: Option<u64>,
    device_free: Option<u64>,
    device_total: Option<u64>,
    process_device: Option<u64>,
    context: Option<u64>,
    address_space: Option<u64>,
    host_rss: Option<u64>,
    host_total: Option<u64>,
    pinned: Option<u64>,
    address_limit: Option<u64>,
    device_limit: Option<u64>,
    pinned_limit: Option<u64>,
    host_limit: Option<u64>,
}

impl Stored for Reading {
    type Model = model::Reading;

    fn of(model: &Self::Model) -> Self {
        Self {
            device_used: model.device_used.map(|size| size.0),
            device_free: model.device_free.map(|size| size.0),
            device_total: model.device_total.map(|size| size.0),
            process_device: model.process_device.map(|size| size.0),
            context: model.context.map(|size| size.0),
            address_space: model.address_space.map(|size| size.0),
            host_rss: model.host_rss.map(|size| size.0),
            host_total: model.host_total.map(|size| size.0),
            pinned: model.pinned.map(|size| size.0),
            address_limit: model.address_limit.map(|size| size.0),
            device_limit: model.device_limit.map(|size| size.0),
            pinned_limit: model.pinned_limit.map(|size| size.0),
            host_limit: model.host_limit.map(|size| size.0),
        }
    }

    fn read(self, _: &mut Codes) -> Self::Model {
        model::Reading {
            device_used: self.device_used.map(Bytes),
            device_free: self.device_free.map(Bytes),
            device_total: self.device_total.map(Bytes),
            process_device: self.process_device.map(Bytes),
            context: self.context.map(Bytes),
            address_space: self.address_space.map(Bytes),
            host_rss: self.host_rss.map(Bytes),
            host_total: self.host_total.map(Bytes),
            pinned: self.pinned.map(Bytes),
            address_limit: self.address_limit.map(Bytes),
            device_limit: self.device_limit.map(Bytes),
            pinned_limit: self.pinned_limit.map(Bytes),
            host_limit: self.host_limit.map(Bytes),
            ..model::Reading::default()
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Sample {
    time: u64,
    reading: Reading,
}

impl Stored for Sample {
    type Model = model::Sample;

    fn of(model: &Self::Model) -> Self {
        Self { time: model.time.0, reading: Reading::of(&model.reading) }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Sample { time: Time(self.time), reading: self.reading.read(codes) }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Census {
    time: u64,
    gpus: Vec<Gpu>,
    problem: Option<String>,
}

impl Stored for Census {
    type Model = model::Census;

    fn of(model: &Self::Model) -> Self {
        Self {
            time: model.time.0,
            gpus: model.gpus.iter().map(Gpu::of).collect(),
            problem: model.problem.clone(),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Census {
            time: Time(self.time),
            gpus: self.gpus.into_iter().map(|each| each.read(codes)).collect(),
            problem: self.problem,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    index: u32,
    uuid: String,
    name: String,
    total: Option<u64>,
    driver: Option<u64>,
    used: Option<u64>,
    free: Option<u64>,
    processes: Option<Vec<GpuProcess>>,
    notes: Vec<String>,
}

impl Stored for Gpu {
    type Model = model::Gpu;

    fn of(model: &Self::Model) -> Self {
        Self {
            index: model.index,
            uuid: model.uuid.clone(),
            name: model.name.clone(),
            total: model.total.map(|size| size.0),
            driver: model.driver.map(|size| size.0),
            used: model.used.map(|size| size.0),
            free: model.free.map(|size| size.0),
            processes: model.processes.as_ref().map(|all| all.iter().map(GpuProcess::of).collect()),
            notes: model.notes.clone(),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Gpu {
            index: self.index,
            uuid: self.uuid,
            name: self.name,
            total: self.total.map(Bytes),
            driver: self.driver.map(Bytes),
            used: self.used.map(Bytes),
            free: self.free.map(Bytes),
            processes: self
                .processes
                .map(|all| all.into_iter().map(|each| each.read(codes)).collect()),
            notes: self.notes,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuProcess {
    pid: u32,
    name: Option<String>,
    device: Option<u64>,
    host_rss: Option<u64>,
    address_space: Option<u64>,
}

impl Stored for GpuProcess {
    type Model = model::GpuProcess;

    fn of(model: &Self::Model) -> Self {
        Self {
            pid: model.pid,
            name: model.name.clone(),
            device: model.device.map(|size| size.0),
            host_rss: model.host_rss.map(|size| size.0),
            address_space: model.address_space.map(|size| size.0),
        }
    }

    fn read(self, _: &mut Codes) -> Self::Model {
        model::GpuProcess {
            pid: self.pid,
            name: self.name,
            device: self.device.map(Bytes),
            host_rss: self.host_rss.map(Bytes),
            address_space: self.address_space.map(Bytes),
            user: None,
            command: None,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    used: u64,
    requested: u64,
    committed: u64,
    reserved: u64,
    pinned: u64,
    host: u64,
}

impl Stored for Totals {
    type Model = model::Totals;

    fn of(model: &Self::Model) -> Self {
        Self {
            used: model.used.0,
            requested: model.requested.0,
            committed: model.committed.0,
            reserved: model.reserved.0,
            pinned: model.pinned.0,
            host: model.host.0,
        }
    }

    fn read(self, _: &mut Codes) -> Self::Model {
        model::Totals {
            used: Bytes(self.used),
            requested: Bytes(self.requested),
            committed: Bytes(self.committed),
            reserved: Bytes(self.reserved),
            pinned: Bytes(self.pinned),
            host: Bytes(self.host),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    low: Totals,
    high: Totals,
    transfer: bool,
}

impl Stored for Span {
    type Model = model::Span;

    fn of(model: &Self::Model) -> Self {
        Self {
            low: Totals::of(&model.low),
            high: Totals::of(&model.high),
            transfer: model.transfer,
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Span {
            low: self.low.read(codes),
            high: self.high.read(codes),
            transfer: self.transfer,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Counts {
    lost: u64,
    gaps: u64,
    pools: Vec<PoolCount>,
}

impl Stored for Counts {
    type Model = model::Counts;

    fn of(model: &Self::Model) -> Self {
        Self {
            lost: model.lost,
            gaps: model.gaps,
            pools: model.pools.iter().map(PoolCount::of).collect(),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::Counts {
            lost: self.lost,
            gaps: self.gaps,
            pools: self.pools.into_iter().map(|each| each.read(codes)).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct PoolCount {
    name: u32,
    kind: Option<u8>,
    allocations: u64,
    peak: Totals,
}

impl Stored for PoolCount {
    type Model = model::PoolCount;

    fn of(model: &Self::Model) -> Self {
        Self {
            name: model.name.0,
            kind: model.kind.map(Coded::code),
            allocations: model.allocations,
            peak: Totals::of(&model.peak),
        }
    }

    fn read(self, codes: &mut Codes) -> Self::Model {
        model::PoolCount {
            name: Symbol(self.name),
            kind: self.kind.and_then(|code| codes.read(code)),
            allocations: self.allocations,
            peak: self.peak.read(codes),
        }
    }
}

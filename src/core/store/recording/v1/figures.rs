//! The JSON of version 1's samples, outlines and censuses. An absent field is unknown.

use serde::Deserialize;

use crate::model::{self, Bytes, Time};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reading {
    pub device_used: Option<u64>,
    pub device_free: Option<u64>,
    pub device_total: Option<u64>,
    pub process_device: Option<u64>,
    pub context: Option<u64>,
    pub address_space: Option<u64>,
    pub host_rss: Option<u64>,
    pub host_total: Option<u64>,
    pub pinned: Option<u64>,
    pub address_limit: Option<u64>,
    pub device_limit: Option<u64>,
    pub pinned_limit: Option<u64>,
    pub host_limit: Option<u64>,
}

impl From<Reading> for model::Reading {
    fn from(stored: Reading) -> Self {
        Self {
            device_used: stored.device_used.map(Bytes),
            device_free: stored.device_free.map(Bytes),
            device_total: stored.device_total.map(Bytes),
            process_device: stored.process_device.map(Bytes),
            context: stored.context.map(Bytes),
            address_space: stored.address_space.map(Bytes),
            host_rss: stored.host_rss.map(Bytes),
            host_total: stored.host_total.map(Bytes),
            pinned: stored.pinned.map(Bytes),
            address_limit: stored.address_limit.map(Bytes),
            device_limit: stored.device_limit.map(Bytes),
            pinned_limit: stored.pinned_limit.map(Bytes),
            host_limit: stored.host_limit.map(Bytes),
            ..Self::default()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub used: u64,
    pub requested: u64,
    pub committed: u64,
    pub reserved: u64,
    pub pinned: u64,
    pub host: u64,
}

impl From<Totals> for model::Totals {
    fn from(stored: Totals) -> Self {
        Self {
            used: Bytes(stored.used),
            requested: Bytes(stored.requested),
            committed: Bytes(stored.committed),
            reserved: Bytes(stored.reserved),
            pinned: Bytes(stored.pinned),
            host: Bytes(stored.host),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Span {
    pub low: Totals,
    pub high: Totals,
    pub transfer: bool,
}

impl From<Span> for model::Span {
    fn from(stored: Span) -> Self {
        Self { low: stored.low.into(), high: stored.high.into(), transfer: stored.transfer }
    }
}

#[derive(Deserialize)]
pub struct Sample {
    pub time: u64,
    pub reading: Reading,
}

impl From<Sample> for model::Sample {
    fn from(stored: Sample) -> Self {
        Self { time: Time(stored.time), reading: stored.reading.into() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Census {
    pub time: u64,
    pub gpus: Vec<Gpu>,
    pub problem: Option<String>,
}

impl From<Census> for model::Census {
    fn from(stored: Census) -> Self {
        Self {
            time: Time(stored.time),
            gpus: stored.gpus.into_iter().map(Into::into).collect(),
            problem: stored.problem,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub total: Option<u64>,
    pub driver: Option<u64>,
    pub used: Option<u64>,
    pub free: Option<u64>,
    pub processes: Option<Vec<GpuProcess>>,
    pub notes: Vec<String>,
}

impl From<Gpu> for model::Gpu {
    fn from(stored: Gpu) -> Self {
        Self {
            index: stored.index,
            uuid: stored.uuid,
            name: stored.name,
            total: stored.total.map(Bytes),
            driver: stored.driver.map(Bytes),
            used: stored.used.map(Bytes),
            free: stored.free.map(Bytes),
            processes: stored.processes.map(|all| all.into_iter().map(Into::into).collect()),
            notes: stored.notes,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GpuProcess {
    pub pid: u32,
    pub name: Option<String>,
    pub device: Option<u64>,
    pub host_rss: Option<u64>,
    pub address_space: Option<u64>,
}

impl From<GpuProcess> for model::GpuProcess {
    fn from(stored: GpuProcess) -> Self {
        Self {
            pid: stored.pid,
            name: stored.name,
            device: stored.device.map(Bytes),
            host_rss: stored.host_rss.map(Bytes),
            address_space: stored.address_space.map(Bytes),
            user: None,
            command: None,
        }
    }
}

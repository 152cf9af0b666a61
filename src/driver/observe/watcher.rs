//! Samples one running process from outside, through /proc and NVML.

use std::collections::BTreeMap;
use std::time::Duration;

use gpumem_core::model::{
    Bytes, Extent, GpuInventory, Object, ObjectKind, ProcessEnd, Reading, Record, Time, TrackInfo,
    TrackSource,
};
use gpumem_core::store::{Journal, ObjectDiffer};

use super::process::{self, Mapping};
use super::{HostMonitor, now};

/// Maps are read when the process's size changes, but no more often than this.
const MAPS_INTERVAL: Duration = Duration::from_millis(900);
/// An inaccessible range of at least this size is attributed to CUDA. The C library's own, such as
/// a thread's 64 MiB arena, are smaller.
const SMALLEST_CUDA_RANGE: Bytes = Bytes::mib(128);

/// What a range of a process's address map probably holds, inferred from its path and permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
enum MappingKind {
    #[strum(to_string = "heap")]
    Heap,
    #[strum(to_string = "stack")]
    Stack,
    #[strum(to_string = "managed memory or driver")]
    ManagedOrDriver,
    #[strum(to_string = "driver")]
    Driver,
    #[strum(to_string = "pinned memory")]
    Pinned,
    #[strum(to_string = "device memory or reserved")]
    DeviceOrReserved,
    #[strum(to_string = "reserved, no access")]
    Reserved,
    #[strum(to_string = "anonymous memory")]
    Anonymous,
    #[strum(to_string = "libraries and files")]
    Files,
}

/// Infers what a mapping holds, since the kernel does not say.
fn classify(mapping: &Mapping, uses_cuda: bool) -> MappingKind {
    match mapping.path.as_str() {
        "[heap]" => MappingKind::Heap,
        "[stack]" => MappingKind::Stack,
        path if path.starts_with("/dev/nvidia-uvm") => MappingKind::ManagedOrDriver,
        path if path.starts_with("/dev/nvidia") || path == "/dev/dxg" => MappingKind::Driver,
        "/dev/zero (deleted)" if mapping.shared && uses_cuda => MappingKind::Pinned,
        "" if mapping.inaccessible && uses_cuda && mapping.extent.size >= SMALLEST_CUDA_RANGE => {
            MappingKind::DeviceOrReserved
        }
        "" if mapping.inaccessible => MappingKind::Reserved,
        "" => MappingKind::Anonymous,
        _ => MappingKind::Files,
    }
}

/// Classifies each mapping, and merges adjacent ones of the same kind.
fn describe_ranges(mappings: &[Mapping]) -> Vec<(Extent, MappingKind)> {
    let uses_cuda = mappings.iter().any(|mapping| mapping.path.contains("/libcuda.so"));
    let mut ranges: Vec<(Extent, MappingKind)> = Vec::new();
    for mapping in mappings {
        let kind = classify(mapping, uses_cuda);
        match ranges.last_mut() {
            Some((last, last_kind)) if *last_kind == kind && last.end() == mapping.extent.start => {
                last.size += mapping.extent.size;
            }
            _ => ranges.push((mapping.extent, kind)),
        }
    }
    ranges
}

/// When a watched process's address map was last read, and its virtual size at that time.
#[derive(Clone, Copy)]
struct LastMapsRead {
    time: Time,
    address_space: Option<Bytes>,
}

/// The error for a PID that cannot be watched because no such process is visible.
#[derive(Debug, thiserror::Error)]
#[error(
    "there is no process {pid} here; in a container, NVML's PIDs are the host's and differ from \
     yours"
)]
pub struct NoSuchProcess {
    pid: u32,
}

/// Samples one running process from outside, and turns its address map and memory usage into
/// `Record`s.
pub struct ProcessWatcher {
    pub pid: u32,
    /// The process's start time, which tells it from a later process with the same PID.
    started: u64,
    journal: Journal,
    ranges: ObjectDiffer<(Extent, MappingKind)>,
    maps_read: Option<LastMapsRead>,
    /// The figures that are refreshed only when the address map is read.
    maps_reading: Reading,
}

impl ProcessWatcher {
    pub fn new(track: u32, pid: u32, host: &mut HostMonitor) -> Result<Self, NoSuchProcess> {
        let seen = host.process(pid).ok_or(NoSuchProcess { pid })?;
        let info = TrackInfo {
            label: format!("{} {pid}", seen.name),
            pid: Some(pid),
            space: Some(process::USER_ADDRESS_SPACE),
            notes: vec![
                "Sizes are measured. What each range holds, and the pinned total, are inferred \
                 from its permissions."
                    .into(),
            ],
            ..TrackInfo::new(TrackSource::Watch)
        };
        Ok(Self {
            pid,
            started: seen.started,
            journal: Journal::new(track, info),
            ranges: ObjectDiffer::default(),
            maps_read: None,
            maps_reading: Reading::default(),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.journal.info().ended.is_some()
    }

    /// Takes one sample of the process, and returns the records that it produced.
    pub fn sample(&mut self, inventory: &GpuInventory, host: &mut HostMonitor) -> Vec<Record> {
        self.journal.now = now();
        match host.process(self.pid).filter(|seen| seen.started == self.started) {
            None => self.journal.revise(|info| info.ended = Some(ProcessEnd::Gone)),
            // The process is exiting, and its empty map would read as everything having been freed.
            Some(seen) if seen.resident.is_none() && self.maps_read.is_some() => {}
            Some(seen) => {
                let time = self.journal.now;
                let is_stale = |last: LastMapsRead| {
                    last.address_space != seen.address_space && time - last.time >= MAPS_INTERVAL
                };
                if self.maps_read.is_none_or(is_stale) {
                    self.maps_read = Some(LastMapsRead { time, address_space: seen.address_space });
                    self.read_maps(host);
                }
                let mut reading = Reading {
                    host_rss: seen.resident,
                    address_space: seen.address_space,
                    ..self.maps_reading
                };
                self.read_device(inventory, &mut reading);
                self.journal.sample(self.journal.now, reading);
            }
        }
        self.journal.drain().collect()
    }

    fn read_device(&mut self, inventory: &GpuInventory, reading: &mut Reading) {
        let on_each = inventory.gpus.iter().filter_map(|gpu| {
            Some((gpu, gpu.processes.iter().flatten().find(|process| process.pid == self.pid)?))
        });
        let own = on_each.max_by_key(|(_, process)| process.device);
        let Some(gpu) = own.map(|(gpu, _)| gpu).or(inventory.gpus.first()) else { return };
        reading.device_used = gpu.used;
        reading.device_free = gpu.free;
        reading.device_total = gpu.usable();
        if gpu.shares_host_memory() {
            // Memory that the host uses belongs to no GPU process, so it is left out of the total.
            reading.device_used =
                gpu.processes.as_ref().and_then(|all| all.iter().map(|it| it.device).sum());
            reading.device_total =
                reading.device_used.zip(gpu.free).map(|(used, free)| used + free);
            self.journal
                .note("Its GPU shares the host's memory: free is the host's available RAM.");
        }
        reading.process_device = own.and_then(|(_, process)| process.device);
        let info = self.journal.info();
        if info.device != Some(gpu.index) || info.device_total != gpu.usable() {
            self.journal.revise(|info| {
                info.device = Some(gpu.index);
                info.device_name = gpu.name.clone();
                if gpu.shares_host_memory() {
                    info.device_name += " (shared with the host)";
                }
                info.device_total = gpu.usable();
            });
        }
    }

    fn read_maps(&mut self, host: &mut HostMonitor) {
        self.maps_reading.address_limit = process::address_limit(self.pid);
        self.maps_reading.host_total = host.memory(self.pid).map(|memory| memory.total);
        let ranges = match process::maps(self.pid) {
            Ok(mappings) => describe_ranges(&mappings),
            Err(reason) => {
                self.journal.note(&format!("Its map and pinned memory are unknown: {reason}."));
                return;
            }
        };
        let pinned = ranges.iter().filter(|(_, kind)| *kind == MappingKind::Pinned);
        self.maps_reading.pinned = Some(pinned.map(|(extent, _)| extent.size).sum());
        let mut wanted = BTreeMap::new();
        for (extent, kind) in ranges {
            let object = if kind == MappingKind::Pinned {
                Object::backed(ObjectKind::Pinned, extent)
            } else {
                Object::new(ObjectKind::Range, extent)
            };
            let name = self.journal.symbol(kind.into());
            wanted.insert((extent, kind), Object { name, ..object });
        }
        self.ranges.set(&mut self.journal, wanted);
    }
}

#[cfg(test)]
mod tests;

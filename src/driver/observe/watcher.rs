//! Samples one running process from outside, through /proc and NVML.

use std::collections::BTreeMap;
use std::time::Duration;

use gpumem_core::model::{
    Bytes, Census, Ending, Extent, Kind, Object, Reading, Record, Source, Time, TrackInfo,
};
use gpumem_core::store::{Journal, Mirror};

use super::process::{self, Mapping};
use super::{Host, now};

/// Maps are read when the process's size changes, but no more often than this.
const MAPS_INTERVAL: Duration = Duration::from_millis(900);
/// An inaccessible range of at least this size is attributed to CUDA. The C library's own, such as
/// a thread's 64 MiB arena, are smaller.
const SMALLEST_CUDA_RANGE: Bytes = Bytes::mib(128);

/// What a range of a process's address map probably holds, inferred from its path and permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
enum Sort {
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
fn guess(mapping: &Mapping, uses_cuda: bool) -> Sort {
    match mapping.path.as_str() {
        "[heap]" => Sort::Heap,
        "[stack]" => Sort::Stack,
        path if path.starts_with("/dev/nvidia-uvm") => Sort::ManagedOrDriver,
        path if path.starts_with("/dev/nvidia") || path == "/dev/dxg" => Sort::Driver,
        "/dev/zero (deleted)" if mapping.shared && uses_cuda => Sort::Pinned,
        "" if mapping.inaccessible && uses_cuda && mapping.extent.size >= SMALLEST_CUDA_RANGE => {
            Sort::DeviceOrReserved
        }
        "" if mapping.inaccessible => Sort::Reserved,
        "" => Sort::Anonymous,
        _ => Sort::Files,
    }
}

/// Classifies each mapping, and merges adjacent ones of the same kind.
fn describe_ranges(mappings: &[Mapping]) -> Vec<(Extent, Sort)> {
    let uses_cuda = mappings.iter().any(|mapping| mapping.path.contains("/libcuda.so"));
    let mut ranges: Vec<(Extent, Sort)> = Vec::new();
    for mapping in mappings {
        let sort = guess(mapping, uses_cuda);
        match ranges.last_mut() {
            Some((last, last_sort)) if *last_sort == sort && last.end() == mapping.extent.start => {
                last.size += mapping.extent.size;
            }
            _ => ranges.push((mapping.extent, sort)),
        }
    }
    ranges
}

/// When a watched process's address map was last read, and its virtual size at that time.
#[derive(Clone, Copy)]
struct MapsRead {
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

/// Samples one running process from outside, and turns its address map and memory figures into a
/// track's records.
pub struct Watcher {
    pub pid: u32,
    /// The process's start time, which tells it from a later process with the same PID.
    started: u64,
    journal: Journal,
    ranges: Mirror<(Extent, Sort)>,
    maps_read: Option<MapsRead>,
    /// The figures that are refreshed only when the address map is read.
    slow: Reading,
}

impl Watcher {
    pub fn new(track: u32, pid: u32, host: &mut Host) -> Result<Self, NoSuchProcess> {
        let seen = host.process(pid).ok_or(NoSuchProcess { pid })?;
        let info = TrackInfo {
            label: format!("{} {pid}", seen.name),
            pid: Some(pid),
            space: Some(process::SPACE),
            notes: vec![
                "Sizes are measured. What each range holds, and the pinned total, are inferred \
                 from its permissions."
                    .into(),
            ],
            ..TrackInfo::new(Source::Watch)
        };
        let journal = Journal::new(track, info);
        Ok(Self {
            pid,
            started: seen.started,
            journal,
            ranges: Mirror::default(),
            maps_read: None,
            slow: Reading::default(),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.journal.info().ended.is_some()
    }

    /// Takes one sample of the process, and returns the records that it produced.
    pub fn sample(&mut self, census: &Census, host: &mut Host) -> Vec<Record> {
        self.journal.now = now();
        match host.process(self.pid).filter(|seen| seen.started == self.started) {
            None => self.journal.revise(|info| info.ended = Some(Ending::Gone)),
            // The process is exiting, and its empty map would read as everything having been freed.
            Some(seen) if seen.resident.is_none() && self.maps_read.is_some() => {}
            Some(seen) => {
                let time = self.journal.now;
                let is_stale = |last: MapsRead| {
                    last.address_space != seen.address_space && time - last.time >= MAPS_INTERVAL
                };
                if self.maps_read.is_none_or(is_stale) {
                    self.maps_read = Some(MapsRead { time, address_space: seen.address_space });
                    self.read_maps(host);
                }
                let mut reading = Reading {
                    host_rss: seen.resident,
                    address_space: seen.address_space,
                    ..self.slow
                };
                self.read_device(census, &mut reading);
                self.journal.sample(self.journal.now, reading);
            }
        }
        self.journal.drain().collect()
    }

    fn read_device(&mut self, census: &Census, reading: &mut Reading) {
        let holdings = census
            .gpus
            .iter()
            .flat_map(|gpu| gpu.processes.iter().flatten().map(move |process| (gpu, process)));
        let own = holdings
            .filter(|(_, process)| process.pid == self.pid)
            .max_by_key(|(_, process)| process.device);
        let Some(gpu) = own.map(|(gpu, _)| gpu).or(census.gpus.first()) else { return };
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

    fn read_maps(&mut self, host: &mut Host) {
        self.slow.address_limit = process::address_limit(self.pid);
        self.slow.host_total = host.memory(self.pid).map(|memory| memory.total);
        let ranges = match process::maps(self.pid) {
            Ok(mappings) => describe_ranges(&mappings),
            Err(reason) => {
                self.journal.note(&format!("Its map and pinned memory are unknown: {reason}."));
                return;
            }
        };
        let pinned = ranges.iter().filter(|(_, sort)| *sort == Sort::Pinned);
        self.slow.pinned = Some(pinned.map(|(extent, _)| extent.size).sum());
        let mut wanted = BTreeMap::new();
        for (extent, sort) in ranges {
            let object = if sort == Sort::Pinned {
                Object::backed(Kind::Pinned, extent)
            } else {
                Object::new(Kind::Range, extent)
            };
            let name = self.journal.symbol(sort.into());
            wanted.insert((extent, sort), Object { name, ..object });
        }
        self.ranges.set(&mut self.journal, wanted);
    }
}

#[cfg(test)]
mod tests;

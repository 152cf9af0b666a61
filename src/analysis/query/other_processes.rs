//! Finds the other processes that use a track's GPU.

use std::cmp::Reverse;

use gpumem_core::model::{Bytes, GpuInventory, GpuProcess, GpuStatus, ObjectKind, Provenance};
use gpumem_core::store::{History, Moment};
use itertools::Itertools;

use super::owner::Grouping;

/// Another process on the same GPU, with the device memory that it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherProcess {
    pub label: String,
    pub size: Bytes,
}

/// Returns the other processes that the sandbox has started, oldest first.
fn started_by_sandbox(moment: Moment) -> Vec<OtherProcess> {
    let others = moment.objects().filter(|alive| alive.object.kind == ObjectKind::Other);
    let objects = others.sorted_by_key(|alive| alive.born).map(|alive| alive.object);
    let names = &moment.track.names;
    objects.map(|it| OtherProcess { label: names.text(it.name).into(), size: it.size }).collect()
}

/// Returns the other processes that NVML lists on the track's GPU. Returns `None` unless NVML also
/// lists the track's own process, which could otherwise be mistaken for another.
fn listed_by_nvml(moment: Moment, inventory: &GpuInventory) -> Option<Vec<OtherProcess>> {
    let info = &moment.track.info;
    let pid = info.nvml_pid.or(info.pid)?;
    let gpu = match &info.device_uuid {
        Some(uuid) => inventory.gpus.iter().find(|gpu| gpu.uuid == *uuid)?,
        // CUDA's device ordinal is not NVML's index, so choose the GPU whose used memory is closest
        // to the track's reading.
        None => {
            let used = moment.reading().device_used.unwrap_or_default();
            let hosts = inventory.gpus.iter().filter(|gpu| gpu.memory_of_process(pid).is_some());
            hosts.min_by_key(|gpu| gpu.used.unwrap_or_default().abs_diff(used))?
        }
    };
    let (own, others): (Vec<_>, Vec<_>) =
        gpu.processes.iter().flatten().partition(|process| process.pid == pid);
    let other = |process: &GpuProcess| {
        let name = process.name.as_deref().unwrap_or("process");
        Some(OtherProcess { label: format!("{name} {}", process.pid), size: process.device? })
    };
    (!own.is_empty()).then(|| others.into_iter().filter_map(other).collect())
}

/// Returns the other processes under `Grouping::Process`. Under any other grouping they are not
/// owners, so the list is empty.
pub fn other_processes_as_owners(
    history: &History,
    moment: Moment,
    grouping: Grouping,
) -> Vec<OtherProcess> {
    match grouping {
        Grouping::Process => other_processes(moment, history.inventory(moment.sampling_time())),
        _ => Vec::new(),
    }
}

/// Returns the other processes on the track's GPU, largest first. The inventory must be the one
/// that was current at `moment`.
pub fn other_processes(moment: Moment, inventory: Option<&GpuInventory>) -> Vec<OtherProcess> {
    let info = &moment.track.info;
    let is_listed = info.provenance == Provenance::Measured || info.dry_run.is_some();
    let listed = inventory.filter(|_| is_listed).and_then(|it| listed_by_nvml(moment, it));
    let mut processes = listed.unwrap_or_else(|| started_by_sandbox(moment));
    processes.sort_by_key(|other| Reverse(other.size));
    processes
}

/// Returns what NVML would report for a simulated GPU. The track's own process is listed first.
pub fn simulated_gpu(moment: Moment) -> GpuStatus {
    let reading = moment.reading();
    let process = |name: String, device| GpuProcess {
        name: Some(name),
        device: Some(device),
        ..GpuProcess::default()
    };
    let own = moment.totals().committed + reading.context.unwrap_or_default();
    let mut processes = vec![GpuProcess {
        host_rss: reading.host_rss,
        address_space: reading.address_space,
        ..process("this process".into(), own)
    }];
    processes.extend(started_by_sandbox(moment).into_iter().map(|it| process(it.label, it.size)));
    let total = moment.device_total();
    GpuStatus {
        name: moment.track.info.device_name.clone(),
        used: reading.device_used,
        free: total.zip(reading.device_used).map(|(total, used)| total.saturating_sub(used)),
        processes: Some(processes),
        ..GpuStatus::default()
    }
}

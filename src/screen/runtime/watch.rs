//! The threads that sample GPUs and one process for the screen of `watch`.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpumem_core::model::{GpuInventory, Record, RecordEntry};
use gpumem_driver::observe::{self, HostMonitor, InventorySampler, ProcessWatcher};

use super::feed::ScreenSender;
use crate::app::{AppMessage, Effect, Notice};

/// How often the charts advance while nothing changes.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Starts sampling the GPU whose UUID is `only`, or all of them. It returns the handler of the
/// screen's effects, by which the user chooses another process.
pub fn start(
    screen: &ScreenSender,
    watcher: Option<ProcessWatcher>,
    only: Option<String>,
    interval: Duration,
) -> impl FnMut(Effect) + use<> {
    let latest = Arc::new(Mutex::new(GpuInventory::default()));
    let (choose, chosen) = mpsc::channel();
    // Two threads, so that the process is still followed if NVML hangs.
    let shared = Arc::clone(&latest);
    screen.spawn(move |screen| sample_gpus(screen, &shared, only, interval));
    screen.spawn(move |screen| sample_process(screen, &latest, watcher, &chosen, interval));
    move |effect| {
        if let Effect::Watch(pid) = effect {
            choose.send(pid).ok();
        }
    }
}

/// Filters an inventory to the GPU whose UUID is `only`, if given, and returns it both as it is and
/// as a record.
pub fn inventory_record(
    mut inventory: GpuInventory,
    only: Option<&String>,
) -> (GpuInventory, Record) {
    inventory.gpus.retain(|gpu| only.is_none_or(|uuid| *uuid == gpu.uuid));
    (inventory.clone(), Record { track: 0, entry: RecordEntry::Inventory(Box::new(inventory)) })
}

fn sample_gpus(
    screen: &ScreenSender,
    latest: &Mutex<GpuInventory>,
    only: Option<String>,
    interval: Duration,
) -> Result<()> {
    let mut sampler = InventorySampler::default();
    let mut told = Instant::now();
    loop {
        let message = if let Some(inventory) = screen.while_in_nvml(|| sampler.sample()) {
            let (inventory, record) = inventory_record(inventory, only.as_ref());
            if let Ok(mut latest) = latest.lock() {
                *latest = inventory;
            }
            Some(AppMessage::Records(vec![record]))
        } else {
            (told.elapsed() >= HEARTBEAT).then(|| AppMessage::Unchanged(observe::now()))
        };
        if let Some(message) = message {
            if !screen.send(message) {
                return Ok(());
            }
            told = Instant::now();
        }
        std::thread::sleep(interval);
    }
}

fn sample_process(
    screen: &ScreenSender,
    inventory: &Mutex<GpuInventory>,
    mut watcher: Option<ProcessWatcher>,
    chosen: &mpsc::Receiver<u32>,
    interval: Duration,
) -> Result<()> {
    let mut host = HostMonitor::default();
    let mut tracks = if watcher.is_some() { 1 } else { 0 };
    loop {
        watcher.take_if(|watcher| watcher.has_ended());
        let choice = if let Some(watcher) = &mut watcher {
            let inventory = inventory.lock().map(|inventory| inventory.clone()).unwrap_or_default();
            let records = watcher.sample(&inventory, &mut host);
            if !records.is_empty() {
                screen.send(AppMessage::Records(records));
            }
            chosen.recv_timeout(interval)
        } else {
            chosen.recv().map_err(mpsc::RecvTimeoutError::from)
        };
        match choice.map(|pid| ProcessWatcher::new(tracks, pid, &mut host)) {
            Ok(Ok(next)) => {
                watcher = Some(next);
                tracks += 1;
            }
            Ok(Err(problem)) => {
                screen.send(AppMessage::Notice(Notice::problem(problem)));
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

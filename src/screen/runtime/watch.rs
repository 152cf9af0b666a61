//! The threads that sample GPUs and one process for the screen of `watch`.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpumem_core::model::{Census, Entry, Record};
use gpumem_driver::observe::{Host, Sampler, Watcher};

use super::feed::Feed;
use crate::app::{Effect, Message, Notice};

/// How often the charts advance while nothing changes.
const TELL_EVERY: Duration = Duration::from_secs(1);

/// Starts sampling the GPU whose UUID is `only`, or all of them. It returns the handler of the
/// screen's effects, by which the user chooses another process.
pub fn start(
    feed: &Feed,
    watcher: Option<Watcher>,
    only: Option<String>,
    interval: Duration,
) -> impl FnMut(Effect) + use<> {
    let latest = Arc::new(Mutex::new(Census::default()));
    let (choose, chosen) = mpsc::channel();
    // Two threads, so that the process is still followed if NVML hangs.
    let shared = Arc::clone(&latest);
    feed.spawn(move |feed| sample_gpus(feed, &shared, only, interval));
    feed.spawn(move |feed| sample_process(feed, &latest, watcher, &chosen, interval));
    move |effect| {
        if let Effect::Watch(pid) = effect {
            choose.send(pid).ok();
        }
    }
}

/// Filters an inventory to the GPU whose UUID is `only`, if given, and returns it both as it is and
/// as a record.
pub fn census_record(mut census: Census, only: Option<&String>) -> (Census, Record) {
    census.gpus.retain(|gpu| only.is_none_or(|uuid| *uuid == gpu.uuid));
    (census.clone(), Record { track: 0, entry: Entry::Census(Box::new(census)) })
}

fn sample_gpus(
    feed: &Feed,
    latest: &Mutex<Census>,
    only: Option<String>,
    interval: Duration,
) -> Result<()> {
    let mut sampler = Sampler::default();
    let mut told = Instant::now();
    loop {
        if let Some((census, record)) = feed
            .while_in_nvml(|| sampler.sample())
            .map(|census| census_record(census, only.as_ref()))
        {
            if let Ok(mut latest) = latest.lock() {
                *latest = census;
            }
            if !feed.send(Message::Records(vec![record])) {
                return Ok(());
            }
            told = Instant::now();
        } else if told.elapsed() >= TELL_EVERY {
            if !feed.send(Message::Unchanged(gpumem_driver::observe::now())) {
                return Ok(());
            }
            told = Instant::now();
        }
        std::thread::sleep(interval);
    }
}

fn sample_process(
    feed: &Feed,
    census: &Mutex<Census>,
    mut watcher: Option<Watcher>,
    chosen: &mpsc::Receiver<u32>,
    interval: Duration,
) -> Result<()> {
    let mut host = Host::default();
    let mut tracks = if watcher.is_some() { 1 } else { 0 };
    loop {
        watcher.take_if(|watcher| watcher.has_ended());
        let choice = if let Some(watcher) = &mut watcher {
            let census = census.lock().map(|census| census.clone()).unwrap_or_default();
            let records = watcher.sample(&census, &mut host);
            if !records.is_empty() {
                feed.send(Message::Records(records));
            }
            chosen.recv_timeout(interval)
        } else {
            chosen.recv().map_err(mpsc::RecvTimeoutError::from)
        };
        match choice.map(|pid| Watcher::new(tracks, pid, &mut host)) {
            Ok(Ok(next)) => {
                watcher = Some(next);
                tracks += 1;
            }
            Ok(Err(problem)) => {
                feed.send(Message::Notice(Notice { text: problem.to_string(), is_problem: true }));
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

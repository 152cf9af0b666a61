//! `watch`: monitors GPUs and a process, read-only and without creating a CUDA context.

use std::process::ExitCode;

use anyhow::{Context, Result};
use gpumem_analysis::diagnose;
use gpumem_core::model::{Bytes, Census, Extent, Gpu, MIB};
use gpumem_core::store::{History, Track};
use gpumem_driver::cuda;
use gpumem_driver::observe::shared_memory::add_host_budget;
use gpumem_driver::observe::{Host, Numbering, Patient, Watcher};
use gpumem_screen::app::{App, Mode, View};
use gpumem_screen::runtime::{Screen, exit_code, finish_on_signal, watch};
use serde_json::json;

use super::args::WatchArgs;
use super::errors::bad_input;
use super::flags::LiveFlags;
use super::output::{Output, Tone};

/// How many of a process's largest address ranges are listed, so that the summary fits on one
/// screen.
const LISTED_RANGES: usize = 12;

pub fn run(WatchArgs { pid, gpu, live }: &WatchArgs, output: &mut Output) -> Result<ExitCode> {
    let mut host = Host::default();
    let watcher = pid.map(|pid| Watcher::new(0, pid, &mut host)).transpose().map_err(bad_input)?;
    let only = gpu.as_deref().map(chosen_uuid).transpose()?;
    if !live.screen.is_wanted() {
        return print(watcher, only, live, output).map(|()| ExitCode::SUCCESS);
    }
    let mut screen = Screen::new(App::new(Mode::Watch), live.settings(None)?);
    screen.app.view = if pid.is_some() { View::Overview } else { View::Processes };
    let handle = watch::start(&screen.feed, watcher, only, live.interval);
    screen.run(handle).map(exit_code)
}

/// Resolves `--gpu` to a UUID. A number is a CUDA ordinal, but CUDA is queried only if its order
/// may differ from NVML's.
fn chosen_uuid(wanted: &str) -> Result<String> {
    let mut nvml = Patient::default();
    let missing = || format!("--gpu {wanted}: NVML lists no such GPU");
    let Ok(ordinal) = wanted.parse() else {
        return nvml.uuid_meant_by(wanted).with_context(missing);
    };
    let numbering = Numbering::read(|name| std::env::var(name).ok());
    let possible = nvml.possible(numbering, ordinal, None);
    match possible.gpus.into_iter().next().with_context(missing)? {
        first if possible.is_first_likely => Ok(first.uuid),
        _ => Ok(cuda::choose(wanted).with_context(|| format!("--gpu {wanted}"))?.uuid),
    }
}

/// Prints one sample. With `--json` or `--record`, and without `--once`, it keeps sampling until
/// the watched process exits.
fn print(
    mut watcher: Option<Watcher>,
    only: Option<String>,
    live: &LiveFlags,
    output: &mut Output,
) -> Result<()> {
    let recorder = live.recorder()?;
    finish_on_signal(&recorder)?;
    let mut history = History::bounded(gpumem_screen::app::LIVE_EVENTS);
    let mut host = Host::default();
    let mut nvml = Patient::default();
    for round in 0u64.. {
        let silent = || Census {
            time: gpumem_driver::observe::now(),
            problem: Some("NVML is not answering".into()),
            gpus: Vec::new(),
        };
        let mut census = nvml.census().unwrap_or_else(silent);
        add_host_budget(&mut census, &mut host);
        let (census, record) = watch::census_record(census, only.as_ref());
        let mut records =
            watcher.as_mut().map(|watcher| watcher.sample(&census, &mut host)).unwrap_or_default();
        if history
            .census(None)
            .is_none_or(|last| gpumem_driver::observe::census_changed(last, &census))
        {
            records.push(record);
        }
        recorder.write(&records)?;
        history.extend(records);
        let track = history.tracks.first();
        if output.is_json {
            output.json(&json!({
                "time_ns": census.time,
                "source": "measured",
                "gpus": census.gpus.iter().map(gpu_json).collect::<Vec<_>>(),
                "problem": census.problem,
                "process": track.map(|track| process_json(track, live.screen.once)),
            }))?;
        } else if round == 0 {
            summarise(&census, track, output)?;
        }
        output.flush()?;
        if live.screen.once
            || !(output.is_json || live.recording.record.is_some())
            || watcher.as_ref().is_some_and(Watcher::has_ended)
        {
            break;
        }
        std::thread::sleep(live.interval);
    }
    Ok(())
}

fn gpu_json(gpu: &Gpu) -> serde_json::Value {
    let mut object = json!(gpu);
    object["shares_host_memory"] = gpu.shares_host_memory().into();
    object
}

fn ranges(track: &Track) -> Vec<(Extent, &str)> {
    let mut ranges: Vec<_> = track
        .latest()
        .objects()
        .map(|alive| (alive.object.extent(), track.names.text(alive.object.name)))
        .collect();
    ranges.sort();
    ranges
}

fn process_json(track: &Track, with_ranges: bool) -> serde_json::Value {
    let reading =
        if track.info.ended.is_some() { Default::default() } else { track.latest().reading() };
    let range = |(extent, sort): (Extent, &str)| {
        json!({
            "address": extent.start.hex(),
            "size": extent.size,
            "inferred": sort,
        })
    };
    json!({
        "pid": track.info.pid,
        "ended": track.info.ended.is_some(),
        "device": reading.process_device,
        "address_space": reading.address_space,
        "host_rss": reading.host_rss,
        "pinned": reading.pinned,
        "limits": {"address": reading.address_limit, "host": reading.host_total},
        "ranges": with_ranges.then(|| ranges(track).into_iter().map(range).collect::<Vec<_>>()),
        "findings": diagnose::growth_so_far(track),
        "notes": track.info.notes,
    })
}

fn summarise(census: &Census, track: Option<&Track>, output: &mut Output) -> std::io::Result<()> {
    if let Some(problem) = &census.problem {
        output.line(&format!("No GPU: {problem}."))?;
    }
    for gpu in &census.gpus {
        let used = gpu
            .used
            .map_or_else(|| "unknown".into(), |used| format!("{} MiB", used.0.div_ceil(MIB.0)));
        output.toned(
            Tone::Strong,
            &format!(
                "GPU {}  {}: {used} used of {}{} (measured)",
                gpu.index,
                gpu.name,
                Bytes::or_unknown(gpu.usable()),
                if gpu.shares_host_memory() { ", shared with the host" } else { "" }
            ),
        )?;
        for process in gpu.processes.iter().flatten() {
            output.line(&format!(
                "  {:>8}  {:<20} {:>10}",
                process.pid,
                process.name.as_deref().unwrap_or("(not visible)"),
                Bytes::or_unknown(process.device)
            ))?;
        }
        for note in &gpu.notes {
            output.paragraph(Tone::Faint, "  ", note)?;
        }
    }
    let Some(track) = track else { return Ok(()) };
    let reading = track.latest().reading();
    let [device, addresses, host, pinned, memory] = [
        reading.process_device,
        reading.address_space,
        reading.host_rss,
        reading.pinned,
        reading.host_total,
    ]
    .map(Bytes::or_unknown);
    let limit =
        reading.address_limit.map_or_else(|| "no limit".into(), |limit| format!("limit {limit}"));
    output.toned(Tone::Strong, &track.info.label)?;
    output.paragraph(
        Tone::Plain,
        "  ",
        &format!(
            "device {device}, address space {addresses} ({limit}), host {host} of {memory}, \
             pinned {pinned} (inferred)"
        ),
    )?;
    let mut largest = ranges(track);
    largest.sort_by_key(|(extent, _)| std::cmp::Reverse(extent.size));
    largest.truncate(LISTED_RANGES);
    largest.sort();
    for (extent, sort) in largest {
        output.line(&format!("  {}  {:>10}  {sort}", extent.start, extent.size))?;
    }
    for note in &track.info.notes {
        output.paragraph(Tone::Faint, "Note: ", note)?;
    }
    Ok(())
}

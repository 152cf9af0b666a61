//! `watch`: monitors GPUs and a process, read-only and without creating a CUDA context.

use std::process::ExitCode;

use anyhow::{Context, Result};
use gpumem_analysis::diagnose;
use gpumem_core::model::{Bytes, Extent, GpuInventory, GpuStatus, MIB};
use gpumem_core::store::{History, Track};
use gpumem_driver::cuda;
use gpumem_driver::observe::integrated_gpu::fill_from_host_memory;
use gpumem_driver::observe::{self, DeviceOrder, HostMonitor, NvmlThread, ProcessWatcher};
use gpumem_screen::app::{App, AppMessage, AppMode, Effect, Notice, View};
use gpumem_screen::runtime::{EventLoop, exit_code, finish_on_signal, watch};
use itertools::Itertools;
use serde_json::{Value, json};

use super::args::WatchArgs;
use super::errors::bad_input;
use super::output::{Output, Tone};
use super::platform;
use super::warnings::WarningPrinter;

/// How many of a process's largest address ranges are listed, so that the summary fits on one
/// screen.
const LISTED_RANGES: usize = 12;

pub fn run(arguments: &WatchArgs, output: &mut Output) -> Result<ExitCode> {
    let WatchArgs { pid, gpu, plain, live } = arguments;
    let mut host = HostMonitor::default();
    let watcher =
        pid.map(|pid| ProcessWatcher::new(0, pid, &mut host)).transpose().map_err(bad_input)?;
    let only = gpu.as_deref().map(chosen_uuid).transpose()?;
    if *plain || !live.screen.is_wanted() {
        return print(watcher, only, arguments, output).map(|()| ExitCode::SUCCESS);
    }
    let mut screen = EventLoop::new(App::new(AppMode::Watch), live.settings(None)?);
    screen.app.view = if pid.is_some() { View::Overview } else { View::Processes };
    let mut handle = watch::start(&screen.feed, watcher, only, live.interval);
    loop {
        let mut chosen = None;
        let signal = screen.run(|effect| match effect {
            Effect::Attach(pid) => chosen = Some(pid),
            other => handle(other),
        })?;
        let Some(pid) = chosen.filter(|_| signal.is_none()) else { return Ok(exit_code(signal)) };
        output.print_stderr(&format!("attaching to {pid}"));
        match platform::show_attached(
            &["attach".into(), pid.to_string().into()],
            live.screen,
            output,
        ) {
            Ok(code) => return Ok(code),
            Err(problem) => {
                let ended =
                    live.recording.record.as_ref().map_or("", |_| ". The recording has ended");
                screen.app.update(AppMessage::Notice(Notice::problem(format!("{problem}{ended}"))));
            }
        }
    }
}

/// Resolves `--gpu` to a UUID. A number is a CUDA ordinal, but CUDA is queried only if its order
/// may differ from NVML's.
fn chosen_uuid(wanted: &str) -> Result<String> {
    let mut nvml = NvmlThread::default();
    let missing = || format!("--gpu {wanted}: NVML lists no such GPU");
    let Ok(ordinal) = wanted.parse() else {
        return nvml.resolve_uuid(wanted).with_context(missing);
    };
    let numbering = DeviceOrder::read(|name| std::env::var(name).ok());
    let possible = nvml.candidates(numbering, ordinal, None);
    match possible.gpus.into_iter().next().with_context(missing)? {
        first if possible.is_first_likely => Ok(first.uuid),
        _ => Ok(cuda::select_gpu(wanted).with_context(|| format!("--gpu {wanted}"))?.uuid),
    }
}

/// Prints one sample. With `--plain`, `--json` or `--record`, and without `--once`, it keeps sampling
/// and warns of growth until the watched process exits.
fn print(
    mut watcher: Option<ProcessWatcher>,
    only: Option<String>,
    WatchArgs { plain, live, .. }: &WatchArgs,
    output: &mut Output,
) -> Result<()> {
    let recorder = live.recorder()?;
    finish_on_signal(&recorder)?;
    let mut history = History::bounded(gpumem_screen::app::LIVE_EVENTS);
    let mut host = HostMonitor::default();
    let mut nvml = NvmlThread::default();
    let mut warnings = WarningPrinter::new(true);
    for round in 0u64.. {
        let silent = || GpuInventory {
            time: observe::now(),
            problem: Some("NVML is not answering".into()),
            gpus: Vec::new(),
        };
        let mut inventory = nvml.inventory().unwrap_or_else(silent);
        fill_from_host_memory(&mut inventory, &mut host);
        let (inventory, record) = watch::inventory_record(inventory, only.as_ref());
        let sampled = watcher.as_mut().map(|watcher| watcher.sample(&inventory, &mut host));
        let mut records = sampled.unwrap_or_default();
        if history.inventory(None).is_none_or(|last| observe::inventory_changed(last, &inventory)) {
            records.push(record);
        }
        recorder.write(&records)?;
        history.extend(records);
        let track = history.tracks.first();
        if output.is_json {
            output.json(&json!({
                "time_ns": inventory.time,
                "source": "measured",
                "gpus": inventory.gpus.iter().map(gpu_json).collect::<Vec<_>>(),
                "problem": inventory.problem,
                "process": track.map(|track| process_json(track, live.screen.once)),
            }))?;
        } else if round == 0 {
            summarise(&inventory, track, output)?;
        }
        output.flush()?;
        warnings.print_due(output, |growth| match track {
            Some(_) => growth.check_tracks(&history),
            None => growth.check_gpus(history.inventories()),
        });
        if live.screen.once
            || !(*plain || output.is_json || live.recording.record.is_some())
            || watcher.as_ref().is_some_and(ProcessWatcher::has_ended)
        {
            break;
        }
        std::thread::sleep(live.interval);
    }
    Ok(())
}

fn gpu_json(gpu: &GpuStatus) -> Value {
    let mut object = json!(gpu);
    object["shares_host_memory"] = gpu.shares_host_memory().into();
    object
}

fn ranges(track: &Track) -> Vec<(Extent, &str)> {
    let objects = track.latest().objects().map(|alive| alive.object);
    objects.map(|object| (object.extent(), track.names.text(object.name))).sorted().collect()
}

fn process_json(track: &Track, with_ranges: bool) -> Value {
    let reading =
        if track.info.ended.is_some() { Default::default() } else { track.latest().reading() };
    let range = |(extent, kind): (Extent, &str)| json!({"address": extent.start.hex(), "size": extent.size, "inferred": kind});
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

fn summarise(inventory: &GpuInventory, track: Option<&Track>, output: &mut Output) -> Result<()> {
    if let Some(problem) = &inventory.problem {
        output.line(&format!("No GPU: {problem}."))?;
    }
    for gpu in &inventory.gpus {
        let GpuStatus { index, name, .. } = gpu;
        let used = gpu.used.map_or("unknown".into(), |it| format!("{} MiB", it.0.div_ceil(MIB.0)));
        let total = Bytes::or_unknown(gpu.usable());
        let shared = if gpu.shares_host_memory() { ", shared with the host" } else { "" };
        let heading = format!("GPU {index}  {name}: {used} used of {total}{shared} (measured)");
        output.styled_line(Tone::Strong, &heading)?;
        for process in gpu.processes.iter().flatten() {
            let name = process.title().unwrap_or("(not visible)");
            let size = Bytes::or_unknown(process.device);
            output.line(&format!("  {:>8}  {name:<20} {size:>10}", process.pid))?;
        }
        output.paragraphs(Tone::Faint, "  ", &gpu.notes)?;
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
    output.styled_line(Tone::Strong, &track.info.label)?;
    let figures = format!(
        "device {device}, address space {addresses} ({limit}), host {host} of {memory}, \
         pinned {pinned} (inferred)"
    );
    output.paragraph(Tone::Plain, "  ", &figures)?;
    let mut largest = ranges(track);
    largest.sort_by_key(|(extent, _)| std::cmp::Reverse(extent.size));
    largest.truncate(LISTED_RANGES);
    largest.sort();
    for (extent, kind) in largest {
        output.line(&format!("  {}  {:>10}  {kind}", extent.start, extent.size))?;
    }
    Ok(output.paragraphs(Tone::Faint, "Note: ", &track.info.notes)?)
}

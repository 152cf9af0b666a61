//! The trace JSON that `torch.profiler` writes. With `profile_memory=True` it has an event for each
//! block that is allocated or freed, with the allocator's two totals, but no segments or streams.

mod context;
mod events;
mod header;
mod import;
mod raw;
mod scan;
#[cfg(test)]
pub(super) mod tests;

use std::io::Read;

use anyhow::{Result, bail, ensure};
use gpumem_core::model::{TrackInfo, TrackSource, text};
use gpumem_core::store::{History, Journal};

use self::context::SpanContexts;
use self::events::{ProfiledDevice, ProfilerEvents};
use self::header::ProfilerHeader;
use self::scan::ScanSummary;
use super::unsupported::UnsupportedFormat;
use crate::pattern::LazyPattern;

/// A sanity limit, above what one process sees. Each device becomes a track with its own copy of
/// the stacks.
const MAX_DEVICES: usize = 64;

const NO_MEMORY_EVENTS: UnsupportedFormat = UnsupportedFormat {
    what: "a trace without memory events",
    remedy: "Set profile_memory=True in torch.profiler.profile. For JAX, use \
             jax.profiler.save_device_memory_profile or `gpumem-tui run`",
};
const ONLY_THE_CPU: UnsupportedFormat = UnsupportedFormat {
    what: "a profiler trace whose memory events are all of the CPU",
    remedy: "Profile steps that allocate on the GPU, with profile_memory=True",
};
const WITHOUT_TOTALS: UnsupportedFormat = UnsupportedFormat {
    what: "a profiler trace whose memory events lack addresses or totals, as the oldest do",
    remedy: "Make it again with a later PyTorch",
};

const NO_SEGMENTS: &str = "A profiler trace has no segments, streams or free memory. Committed \
    memory is its Total Reserved, and sizes include PyTorch's rounding. A snapshot, or `gpumem-tui \
    run`, shows where the idle memory lies.";
const LINES_OF_FUNCTIONS: &str =
    "The profiler gives the line at which each function starts, not the line that allocated.";
const NO_STACKS: &str =
    "Blocks are named by their operators. with_stack=True adds the Python code.";

/// Matches the start of a trace: the `traceEvents` list; the header's first keys, if the header is
/// long or follows an extra line; or a bare event list, which the format also allows.
static OPENING: LazyPattern = LazyPattern::new(
    r#"(?sx)
        ^\{ .* "traceEvents" \s*:\s* \[
        | ^(?: [^\n]*\n \s* )? \{ \s* "schemaVersion" .* "(?: deviceProperties | distributedInfo )"
        | ^\[ \s* \{ [^\[]* "ph" \s*:\s* "[A-Za-z]""#,
);

pub fn recognises(start: &str) -> bool {
    OPENING.is_match(start)
}

pub fn read(input: impl Read) -> Result<History> {
    let mut events = ProfilerEvents::default();
    let scanned = scan::scan(input, |event| events.add(event))?;
    ensure_memory_events(&events, &scanned)?;
    let header = ProfilerHeader::of(&scanned.outside);
    let ProfilerEvents { mut changes, spans, names, .. } = events;
    // The file groups events by thread. The stable sort keeps simultaneous events in order.
    changes.sort_by_key(|change| change.time);
    let contexts = SpanContexts::assign(&mut changes, spans, names);
    changes.sort_by_key(|change| change.device);

    let by_device = || changes.chunk_by(|a, b| a.device == b.device);
    ensure!(by_device().count() <= MAX_DEVICES, "it names more than {MAX_DEVICES} devices");
    let mut history = History::default();
    for (changes, track) in by_device().zip(0..) {
        let mut info = describe(changes[0].device, &header, &scanned);
        info.notes.push(if contexts.has_stacks() { LINES_OF_FUNCTIONS } else { NO_STACKS }.into());
        let journal = Journal::new(track, info);
        import::import(journal, changes, &contexts, header.base_time, &mut history);
    }
    Ok(history)
}

fn ensure_memory_events(events: &ProfilerEvents, scanned: &ScanSummary) -> Result<()> {
    if !events.changes.is_empty() {
        return Ok(());
    }
    if events.has_incomplete_changes {
        bail!(WITHOUT_TOTALS);
    }
    ensure!(!scanned.is_cut_off, "this trace is cut off before any memory event of a GPU");
    ensure!(
        scanned.damaged == 0,
        "this trace has events that cannot be parsed, and no memory event of a GPU that can. It \
         needs profile_memory=True"
    );
    bail!(if events.has_changes_on_cpu { ONLY_THE_CPU } else { NO_MEMORY_EVENTS })
}

fn describe(device: ProfiledDevice, header: &ProfilerHeader, scanned: &ScanSummary) -> TrackInfo {
    let gpu = header.gpus.iter().find(|gpu| gpu.id == device.index);
    let mut notes = vec![NO_SEGMENTS.to_owned()];
    if scanned.is_cut_off {
        notes.push("The trace is cut off, so events of any thread or time may be missing.".into());
    }
    if scanned.damaged > 0 {
        let places = text::count(scanned.damaged, "place");
        notes.push(format!("It is not valid JSON in {places}, where events were passed over."));
    }
    TrackInfo {
        label: device.to_string(),
        rank: header.rank,
        host: header.host.clone(),
        pid: Some(device.pid).filter(|&pid| pid > 0),
        device: Some(device.index),
        device_name: text::clean(gpu.and_then(|gpu| gpu.name.as_deref()).unwrap_or_default())
            .into(),
        device_total: gpu.and_then(|gpu| gpu.total).filter(|total| !total.is_zero()),
        is_cut_off: scanned.is_cut_off,
        notes,
        ..TrackInfo::new(TrackSource::Profiler)
    }
}

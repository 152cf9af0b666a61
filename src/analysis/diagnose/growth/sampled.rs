//! Detects growth in a figure that is only sampled from outside the process.

use std::ops::Range;
use std::time::Duration;

use foldhash::HashSet;
use gpumem_core::model::{
    Bytes, EventId, Finding, FindingKind, ObjectKind, OriginId, Reading, Sample, Time,
    format_duration,
};
use gpumem_core::store::{Moment, Track};

use super::floors::{SLICES, slice, steady_rise, trend_ranges};
use super::memory::{MemoryMetric, last_allocation};

/// Start-up alone makes sampled figures climb, so they need time and a large rise.
const SHORTEST_SAMPLING: Duration = Duration::from_secs(30);
const SMALLEST_RISE: Bytes = Bytes::mib(64);
/// A run is cut into this many parts, to find those in which its loop ran.
const PARTS: u32 = 20;
/// How many events of each part are examined: about one iteration of a large model.
const EVENTS_SEEN: usize = 20_000;
/// In a loop, at least this share of the requests come from stacks that were seen before.
const FAMILIAR_SHARE: f64 = 0.9;
const MINUTE: Duration = Duration::from_secs(60);

/// Whether these events repeat earlier ones. Importing makes no requests, compiling makes new
/// ones, and loading frees nothing.
fn is_looping(track: &Track, events: Range<EventId>, known: &mut HashSet<OriginId>) -> bool {
    let mut origins = Vec::new();
    let mut has_freed = false;
    for id in track.ids(events).take(EVENTS_SEEN) {
        match track.versions(id) {
            (None, Some(new)) if new.kind.is_allocation() => origins.push(new.origin),
            (Some(_), None) => has_freed = true,
            _ => {}
        }
    }
    let familiar = origins.iter().filter(|origin| known.contains(origin)).count();
    let repeats = familiar > 0 && familiar as f64 >= origins.len() as f64 * FAMILIAR_SHARE;
    known.extend(origins);
    has_freed && repeats
}

/// Returns the longest period in which the program ran one loop without a pause.
fn looping(track: &Track, whole: Range<Time>) -> Option<Range<Time>> {
    let edge = |part: u32| whole.start + (whole.end - whole.start) / PARTS * part;
    let mut known = HashSet::default();
    let parts = (0..PARTS).map(|part| {
        let events = track.position_at(edge(part))..track.position_at(edge(part + 1));
        (part, is_looping(track, events, &mut known))
    });
    let parts: Vec<_> = parts.collect();
    let runs = parts.chunk_by(|(_, one), (_, next)| one == next).filter(|run| run[0].1);
    let longest = runs.max_by_key(|run| run.len())?;
    Some(edge(longest[0].0)..edge(longest[longest.len() - 1].0 + 1))
}

fn room_left(reading: &Reading, memory: &MemoryMetric) -> Option<Bytes> {
    match memory.kind {
        ObjectKind::Block => reading.device_free,
        _ => Some(reading.host_limit.or(reading.host_total)?.saturating_sub(reading.host_rss?)),
    }
}

/// Returns the samples to examine. If the program's allocations are traced, they are only those
/// taken during its loop.
fn samples_to_judge<'a>(moment: Moment<'a>) -> Option<&'a [Sample]> {
    let track = moment.track;
    // A dry run's rates and host memory are not those of a real run.
    let mut samples = Some(track.samples()).filter(|_| track.info.dry_run.is_none())?;
    if moment.position() < track.end() {
        samples = &samples[..samples.partition_point(|sample| sample.time <= moment.time())];
    }
    let whole = samples.first()?.time..samples.last()?.time;
    if !track.info.covers.blocks || whole.end - whole.start < SHORTEST_SAMPLING {
        return Some(samples);
    }
    let last = last_allocation(track, moment.position())?;
    let period = looping(track, whole.start..track.time_at(last + 1).max(whole.start))?;
    let position = |time| samples.partition_point(|sample| sample.time < time);
    Some(&samples[position(period.start)..position(period.end)])
}

/// Drops the samples taken while the program frees its memory at exit, which would otherwise be the
/// last floor. Only the last slice is searched, because a longer fall is part of the run.
fn before_the_exit<'a>(samples: &'a [Sample], memory: &MemoryMetric) -> &'a [Sample] {
    let figure = |index: usize| (memory.of_reading)(&samples[index].reading);
    let last_slice = slice(&(0..samples.len()), SLICES - 1);
    let falling = last_slice.rev().take_while(|&it| it > 0 && figure(it) <= figure(it - 1));
    let first_fall = falling.filter(|&it| figure(it) < figure(it - 1)).last();
    &samples[..first_fall.unwrap_or(samples.len())]
}

pub fn growth(moment: Moment, memory: &MemoryMetric) -> Option<Finding> {
    let mut samples = samples_to_judge(moment)?;
    if moment.track.info.ended.is_some() {
        samples = before_the_exit(samples, memory);
    }
    let (rise, period) = trend_ranges(0..samples.len()).find_map(|range| {
        let period = samples[range.clone()].last()?.time - samples[range.start].time;
        if period < SHORTEST_SAMPLING {
            return None;
        }
        let floor = |number| {
            let readings = samples[slice(&range, number)].iter().map(|sample| &sample.reading);
            readings.filter_map(memory.of_reading).min()
        };
        let floors: Vec<_> = (0..SLICES).filter_map(floor).collect();
        // The rise runs from the start of the second slice to that of the last.
        let risen_in = period / SLICES as u32 * (SLICES as u32 - 2);
        Some((steady_rise(&floors, SMALLEST_RISE)?, risen_in))
    })?;
    let rate = rise.scaled(MINUTE.div_duration_f64(period));
    let mut summary = match memory.kind {
        ObjectKind::Block => format!(
            "The process's device memory keeps rising, by {rate} a minute. From outside, a growing \
             cache looks the same as a leak."
        ),
        _ => format!(
            "{} memory keeps rising: its sampled low points gained {rise}, or {rate} a minute.",
            memory.label
        ),
    };
    let left = room_left(&samples.last()?.reading, memory).and_then(|room| {
        Duration::try_from_secs_f64(period.as_secs_f64() * room.fraction_of(rise)).ok()
    });
    if let Some(left) = left {
        summary += &format!(" At that rate it is full in about {}.", format_duration(left));
    }
    let seconds_left = left.map(|left| left.as_secs());
    Some(Finding { seconds_left, ..Finding::new(FindingKind::Growth, memory.name, rise, summary) })
}

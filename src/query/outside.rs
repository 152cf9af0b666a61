//! Device memory beside a traced process's own allocations, from the samples round a moment.
//!
//! Allocations change in microseconds and samples come ten times a second, so a sample says nothing
//! about the moment itself. What it does say is how much lay outside the allocations at its own
//! instant, and that changes slowly.

use crate::model::{Basis, Bytes, GIB, Refusal, Sample, Time};
use crate::store::{Moment, Track};

/// A sample that was taken during a call is off by that call's size. The median of the sample in
/// force and two on either side drops two such.
const NEIGHBOURS: usize = 2;
/// Ten seconds of samples. Further back, the context may have been another size.
const LOOK_BACK: usize = 100;
/// Loading kernels adds a few hundred MiB to a context. A jump of more than this, just when the
/// program was allocating, is those allocations seen at two instants.
const MOST_CONTEXT_GROWTH: Bytes = GIB;

#[derive(Default)]
pub struct Outside {
    pub context: Option<Bytes>,
    pub others: Option<Bytes>,
    /// Both together, where NVML has no figure for the process.
    pub both: Option<Bytes>,
}

/// What the process had committed when a sample was taken.
fn ours(track: &Track, sample: &Sample) -> Option<Bytes> {
    let position = track.position_at(sample.time);
    track.is_whole(position).then(|| track.totals_at(position).committed)
}

/// Those up to that time; with no time, all.
pub fn samples_taken(track: &Track, time: Option<Time>) -> &[Sample] {
    let samples = track.samples();
    &samples[..samples.partition_point(|sample| time.is_none_or(|time| sample.time <= time))]
}

/// While a program allocates fast, most samples are off. `seen` then gives way to the context in
/// the last sample round which nothing was allocated.
fn steady_context(track: &Track, time: Option<Time>, seen: Bytes) -> Bytes {
    if seen <= MOST_CONTEXT_GROWTH {
        return seen;
    }
    let quiet = |three: &[Sample]| {
        let [before, during, after] = [0, 1, 2].map(|index| ours(track, &three[index]));
        let committed = during.filter(|_| before == during && during == after)?;
        Some(three[1].reading.process_device?.beyond(committed))
    };
    let last = samples_taken(track, time).windows(3).rev().take(LOOK_BACK).find_map(quiet);
    last.filter(|&last| seen.beyond(last) > MOST_CONTEXT_GROWTH).unwrap_or(seen)
}

/// A tracer divides what was not free between the process and the others by its last samples. The
/// whole history can tell where that went wrong.
pub fn with_steady_context(moment: Moment, refusal: Refusal) -> Refusal {
    let covers = moment.track.info.covers;
    let is_divided_by_samples =
        covers.samples && !covers.steps && refusal.basis == Basis::Exact && !refusal.sampled;
    let Some((own, others)) = refusal.own.zip(refusal.others).filter(|_| is_divided_by_samples)
    else {
        return refusal;
    };
    let context = own.beyond(moment.totals().committed);
    let excess = context - steady_context(moment.track, moment.sampling_time(), context);
    Refusal { own: Some(own - excess), others: Some(others + excess), ..refusal }
}

/// With no time, at the newest sample.
pub fn outside(track: &Track, time: Option<Time>) -> Outside {
    let samples = track.samples();
    let taken = samples_taken(track, time).len();
    let near =
        &samples[taken.saturating_sub(NEIGHBOURS + 1)..(taken + NEIGHBOURS).min(samples.len())];
    let beyond_ours =
        |sample: &Sample, figure: Option<Bytes>| Some(figure?.beyond(ours(track, sample)?));
    let others =
        |sample: &Sample| Some(sample.reading.device_used?.beyond(sample.reading.process_device?));
    match Bytes::median(near.iter().filter_map(others)) {
        Some(others) => Outside {
            context: Bytes::median(
                near.iter().filter_map(|s| beyond_ours(s, s.reading.process_device)),
            )
            .map(|seen| steady_context(track, time, seen)),
            others: Some(others),
            both: None,
        },
        None => Outside {
            both: Bytes::median(near.iter().filter_map(|s| beyond_ours(s, s.reading.device_used))),
            ..Outside::default()
        },
    }
}

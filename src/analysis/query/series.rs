//! Computes the values for each column of the timeline. A column shows its moment of highest use,
//! so that a spike survives any zoom and the bands add up.

use std::ops::Range;
use std::time::Duration;

use gpumem_core::model::{Bytes, EventId, Reading, Time, TotalsRange};
use gpumem_core::store::Track;

/// If a column has at most this many sandbox steps, only the states between steps count, and not
/// the transient ones within a step.
const FEW_STEPS: usize = 4;

/// The events and the time interval that one screen column of the timeline covers.
#[derive(Clone, PartialEq)]
pub struct TimelineColumn {
    pub events: Range<EventId>,
    pub times: Range<Time>,
    /// The first sandbox step in the column. `None` outside the sandbox.
    pub step: Option<usize>,
}

/// The lowest and highest memory totals within one timeline column, and the moment of its peak.
#[derive(Clone, Copy, Debug, Default)]
pub struct ColumnTotals {
    /// The range of the totals over the column's events. A column with no events carries over the
    /// preceding totals.
    pub span: TotalsRange,
    /// The moment at which used memory was highest.
    pub peak: EventId,
}

fn totals_of_column(track: &Track, column: &TimelineColumn) -> ColumnTotals {
    let events = column.events.clone();
    let carried = || match track.has_detail(events.end) {
        true => Some(TotalsRange::flat(track.totals_at(events.end))),
        false => track.evicted_span(events.end),
    };
    let (span, mut peak) = track.span_and_peak(|totals| totals.used, events.clone());
    let mut span = span.or_else(carried).unwrap_or_default();
    let steps = track.steps_before(events.start)..track.steps_before(events.end);
    // The previous step's checks have no column of their own, and would bring its state into this
    // one.
    let steps = column.step.map(|first| first.max(steps.start)..steps.end);
    if let Some(steps) = steps.filter(|steps| steps.len() <= FEW_STEPS) {
        let ends = steps.map(|step| track.step_events(step).end);
        let totals = ends.clone().map(|end| track.totals_at(end));
        span.high = totals.reduce(|a, b| a.zip(b, Ord::max)).unwrap_or(span.high);
        peak = ends.max_by_key(|&end| track.totals_at(end).used).unwrap_or(peak);
    }
    ColumnTotals { span, peak }
}

pub fn column_totals(track: &Track, columns: &[TimelineColumn]) -> Vec<ColumnTotals> {
    let alike = columns.chunk_by(|a, b| a.events == b.events);
    alike.flat_map(|run| std::iter::repeat_n(totals_of_column(track, &run[0]), run.len())).collect()
}

/// Returns the sampled reading within `times` whose `figure` is highest, or the last earlier
/// reading if there is none.
pub fn highest_reading(
    track: &Track,
    times: &Range<Time>,
    figure: fn(&Reading) -> Option<Bytes>,
) -> Reading {
    let samples = track.samples();
    let start = samples.partition_point(|sample| sample.time < times.start);
    let end = samples.partition_point(|sample| sample.time <= times.end);
    let start = if start < end { start } else { end.saturating_sub(1) };
    let readings = samples[start..end].iter().map(|sample| &sample.reading);
    readings.max_by_key(|reading| figure(reading)).copied().unwrap_or_default()
}

/// Returns the most recent time, up to `time`, at which a monitor that polls once per `period`
/// would have polled.
pub fn last_poll_time(track: &Track, time: Time, period: Duration) -> Time {
    let start = track.period().start.0;
    let period = period.as_nanos().max(1) as u64;
    Time(start + time.0.saturating_sub(start) / period * period)
}

/// Returns the moment at which used device memory is highest. For a track that uses none, host
/// memory decides.
pub fn fullest_position(track: &Track) -> EventId {
    let highest = track.highest();
    match (highest.used, highest.host) {
        (Bytes::ZERO, Bytes::ZERO) => track.end(),
        (Bytes::ZERO, _) => track.span_and_peak(|totals| totals.host, track.all()).1,
        _ => track.peak_position(),
    }
}

//! Chooses, from a file's summaries, the events that each track keeps in detail, and the stretches
//! that must be decoded for them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::summary::Summary;
use crate::store::thinning::Detail;

/// Positions of a track in its file.
pub type Windows = Vec<Range<u64>>;

/// What to do with one stretch of the file.
#[derive(Default)]
pub struct Work {
    /// The tracks whose events are decoded.
    pub decoded: BTreeSet<u32>,
    /// What stands for the other tracks' events, each with its track.
    pub outlined: Vec<(u32, Summary)>,
    /// The tracks that go on from the checkpoints at its end.
    pub resumed: BTreeSet<u32>,
}

fn total(summaries: &[Summary], count: fn(&Summary) -> u64) -> u64 {
    summaries.iter().map(count).fold(0, u64::saturating_add)
}

pub fn event_count(summaries: &[Summary]) -> u64 {
    total(summaries, |summary| summary.events)
}

/// With those that the file has only in outline.
pub fn source_event_count(summaries: &[Summary]) -> u64 {
    total(summaries, |summary| summary.stands_for)
}

/// The summary that has the event of this number.
fn summary_with(summaries: &[Summary], number: u64) -> Option<usize> {
    let mut counted = 0u64;
    summaries.iter().position(|summary| {
        counted = counted.saturating_add(summary.stands_for);
        counted >= number
    })
}

/// All that thinning would keep, and a window round the event of each of these numbers.
pub fn windows(summaries: &[Summary], detail: Detail, numbers: &[u64]) -> Windows {
    let Detail { newest, before, after } = detail;
    let round = |summary: usize, after: usize| {
        let start = event_count(&summaries[..summary]);
        let end = start.saturating_add(summaries[summary].events);
        start.saturating_sub(before as u64)..end.saturating_add(after as u64)
    };
    let peak = (0..summaries.len())
        .min_by_key(|&number| Reverse(summaries[number].span.map(|span| span.high.used)));
    let failure = summaries.iter().position(|summary| summary.failures > 0);
    let last = event_count(summaries).saturating_sub(newest.max(1) as u64);
    let mut windows = vec![0..before.max(1) as u64, last..u64::MAX];
    windows.extend([peak, failure].into_iter().flatten().map(|summary| round(summary, after)));
    let asked_for = numbers.iter().filter_map(|&number| summary_with(summaries, number));
    windows.extend(asked_for.map(|summary| round(summary, before)));
    windows
}

/// Adds one track to the plan, which has an item for each stretch. Without windows, all of it is
/// decoded. `None` if the summaries do not fit the file.
pub fn add_track(
    plan: &mut [Work],
    track: u32,
    summaries: &[Summary],
    windows: Option<&Windows>,
) -> Option<()> {
    if !summaries.is_sorted_by_key(|summary| summary.stretch) {
        return None;
    }
    // The last stretch is always read: in a cut file, no summary tells all that it has.
    let last = plan.len() - 1;
    plan[last].decoded.insert(track);
    let mut start = 0u64;
    let mut passed_over: Option<usize> = None;
    for group in summaries.chunk_by(|a, b| a.stretch == b.stretch) {
        let stretch = usize::try_from(group[0].stretch).ok().filter(|&number| number <= last)?;
        let end = start.saturating_add(event_count(group));
        let touches = |window: &Range<u64>| window.start <= end && start < window.end;
        let is_wanted = windows.is_none_or(|windows| windows.iter().any(touches));
        // With only annotations in the stretch, its checkpoint would be no further on.
        let stands_still = start == end && passed_over.is_none();
        // One summary would flatten thousands of outlines, which may stand for hours.
        let has_outlines = group.iter().any(Summary::has_outlines);
        if is_wanted || stands_still || has_outlines || stretch == last {
            plan[stretch].decoded.insert(track);
            if let Some(earlier) = passed_over.take() {
                plan[earlier].resumed.insert(track);
            }
        } else {
            plan[stretch].outlined.extend(group.iter().map(|summary| (track, summary.clone())));
            passed_over = Some(stretch);
        }
        start = end;
    }
    Some(())
}

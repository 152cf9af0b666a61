//! Finds a track's landmarks from a file's summaries, and the stretches that must be decoded to load
//! the events around them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::summary::Summary;
use crate::model::EventId;
use crate::store::retention::Landmarks;

/// Which `Track`s to decode, skip and resume in one stretch of a recording, which is the events
/// between two rounds of checkpoints.
#[derive(Default)]
pub struct StretchPlan {
    /// The tracks whose events are decoded.
    pub decoded: BTreeSet<u32>,
    /// The summaries of the other tracks' events, each with its track number.
    pub skipped: Vec<(u32, Summary)>,
    /// The tracks that resume from the checkpoints at the stretch's end.
    pub resumed: BTreeSet<u32>,
}

fn total(summaries: &[Summary], count: fn(&Summary) -> u64) -> u64 {
    summaries.iter().map(count).fold(0, u64::saturating_add)
}

pub fn event_count(summaries: &[Summary]) -> u64 {
    total(summaries, |summary| summary.events)
}

/// Counts the source's events, including those that the file has only as evicted pages.
pub fn source_event_count(summaries: &[Summary]) -> u64 {
    total(summaries, |summary| summary.source_events)
}

/// Finds a track's landmarks, counted in its events in the file. Each is known only to within one
/// summary.
pub fn landmarks(summaries: &[Summary], viewed: &[EventId]) -> Landmarks {
    let place = |summary: usize| {
        let start = event_count(&summaries[..summary]);
        start..start.saturating_add(summaries[summary].events)
    };
    let leading_to = |&position: &EventId| {
        let mut end = EventId::FIRST;
        summaries.iter().position(|summary| {
            end = end + summary.source_events;
            end >= position
        })
    };
    let height = |&number: &usize| Reverse(summaries[number].span.map(|span| span.high.used));
    Landmarks {
        known: 0..event_count(summaries),
        peak: (0..summaries.len()).min_by_key(height).map(place),
        first_failure: summaries.iter().position(|summary| summary.failures > 0).map(place),
        viewed: viewed.iter().filter_map(leading_to).map(place).collect(),
    }
}

/// Returns the windows that hold the events between two positions. The track's first events come
/// too, so that its events keep their numbers.
pub fn windows_between(summaries: &[Summary], start: EventId, end: EventId) -> Vec<Range<u64>> {
    let places = landmarks(summaries, &[start, end]).viewed;
    let start = places.first().map_or(event_count(summaries), |place| place.start);
    vec![0..1, start..places.get(1).map_or(u64::MAX, |place| place.end)]
}

/// Adds one track to the plan, which has an item for each stretch. Without windows, the whole track
/// is decoded. Returns `None` if the summaries do not match the file.
pub fn add_track(
    plan: &mut [StretchPlan],
    track: u32,
    summaries: &[Summary],
    windows: Option<&[Range<u64>]>,
) -> Option<()> {
    if !summaries.is_sorted_by_key(|summary| summary.stretch) {
        return None;
    }
    // The last stretch is always read: in a cut file, no summary tells all that it has.
    let last = plan.len() - 1;
    plan[last].decoded.insert(track);
    let mut start = 0u64;
    let mut last_skipped: Option<usize> = None;
    for group in summaries.chunk_by(|a, b| a.stretch == b.stretch) {
        let stretch = usize::try_from(group[0].stretch).ok().filter(|&number| number <= last)?;
        let end = start.saturating_add(event_count(group));
        let touches = |window: &Range<u64>| window.start <= end && start < window.end;
        let is_wanted = windows.is_none_or(|windows| windows.iter().any(touches));
        // With only annotations in the stretch, its checkpoint would be no further on.
        let stands_still = start == end && last_skipped.is_none();
        // One summary would flatten thousands of evicted pages, which may cover hours.
        let has_pages = group.iter().any(Summary::has_pages);
        if is_wanted || stands_still || has_pages || stretch == last {
            plan[stretch].decoded.insert(track);
            if let Some(earlier) = last_skipped.take() {
                plan[earlier].resumed.insert(track);
            }
        } else {
            plan[stretch].skipped.extend(group.iter().map(|summary| (track, summary.clone())));
            last_skipped = Some(stretch);
        }
        start = end;
    }
    Some(())
}

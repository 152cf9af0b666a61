//! Lists every distinct OOM of a history, in order.

use gpumem_core::model::{
    Bytes, FailureCount, FastMap, OomCause, OriginId, ReportRow, ReportTable, text,
};
use gpumem_core::store::{History, Track};
use indexmap::IndexMap;
use itertools::Itertools;

use super::holdings::ReportMoment;
use super::tables::counted;
use crate::oom::{cause_at, cause_without_history, first_unsurvived};

/// The most OOMs that are diagnosed from the track's state, which takes a seek each. The rest are
/// diagnosed from their own figures.
const MAX_SEEKS: usize = 64;
/// A seek's cost grows with the number of live objects, so a track with very many gets fewer seeks.
const MAX_OBJECTS_SOUGHT: usize = 2_000_000;
const MIN_SEEKS: usize = 4;
const MAX_ROWS: usize = 6;

fn of_track(track: &Track) -> Vec<FailureCount> {
    let unsurvived = first_unsurvived(track);
    let seeks = (MAX_OBJECTS_SOUGHT / track.most_alive().max(1)).clamp(MIN_SEEKS, MAX_SEEKS);
    // OOMs that match in their own figures are assumed to have the same cause, so only one is
    // diagnosed.
    let mut judged = FastMap::<(OomCause, Option<Bytes>, OriginId, bool), OomCause>::default();
    let mut counts = IndexMap::<_, u64>::new();
    for (id, oom) in track.failures(track.all()) {
        let survived = id < unsurvived;
        let alone = cause_without_history(track, oom);
        let may_seek = judged.len() < seeks || id == unsurvived;
        let judge = || may_seek.then(|| cause_at(track, id)).flatten().unwrap_or(alone);
        let key = (alone, oom.requested, oom.origin, survived);
        let cause = *judged.entry(key).or_insert_with(judge);
        if cause != OomCause::None {
            *counts.entry((cause, oom.requested, survived)).or_default() += 1;
        }
    }
    let label = Some(&track.info.label).filter(|label| !label.is_empty());
    let entry = |((cause, requested_bytes, survived), count)| FailureCount {
        cause,
        requested_bytes,
        count,
        survived,
        track: label.cloned(),
    };
    counts.into_iter().map(entry).collect()
}

/// Lists the OOMs track by track, starting with the track that failed first.
pub fn failures(history: &History) -> Vec<FailureCount> {
    // Each simulated run has its own clock, so the sandbox's tracks keep their order.
    let failed_at = |track: &&Track| {
        let first = track.first_failure().filter(|_| track.info.covers.shares_clock());
        first.map(|(id, _)| track.time_of(id))
    };
    history.tracks.iter().sorted_by_key(failed_at).flat_map(of_track).collect()
}

/// Builds the table of OOMs, or `None` if there are fewer than two. A long list shows the first few
/// and the last.
pub fn table(failures: &[FailureCount], focus: &ReportMoment) -> Option<ReportTable> {
    let total: u64 = failures.iter().map(|failure| failure.count).sum();
    let row = |failure: &FailureCount| {
        let fate = if failure.survived { "survived" } else { "not survived" };
        let fate = focus.track.info.covers.can_stop_at_oom().then(|| fate.to_owned());
        let place = failure.track.as_ref().filter(|_| focus.has_siblings);
        let remark = fate.into_iter().chain(place.map(|track| format!("in {track}"))).join(", ");
        let label = counted(failure.cause.word(), failure.count);
        ReportRow { size: failure.requested_bytes, label, remark, is_part: false }
    };
    let (last, earlier) = failures.split_last().filter(|_| total > 1)?;
    let mut title = format!("All {}, in order", text::count(total, "failure"));
    if failures.len() > MAX_ROWS {
        title = format!("The first and the last of {total} failures");
    }
    let rows = earlier.iter().take(MAX_ROWS - 1).chain([last]).map(row).collect();
    Some(ReportTable { title, rows })
}

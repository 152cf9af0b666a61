//! Why a run's real peak may be higher than the recorded one.

use gpumem_core::model::{
    Bytes, EventId, ObjectKind, OriginId, Pool, PoolKind, ProcessEnd, ProcessExit,
};
use gpumem_core::store::{History, LiveObject, Track};
use itertools::Itertools;
use serde::Serialize;

use crate::query::figures::track_figures;

/// If less than this share of the peak is committed when a history starts, only scalars were
/// allocated before it.
const NEARLY_EMPTY: f64 = 0.01;

/// A reason why a run's real peak memory may be higher than the recorded one.
///
/// The variants are in order of precedence. The check for a memory regression can excuse the last
/// four if the old run has them too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum IncompleteReason {
    #[strum(to_string = "ran out of memory")]
    RanOut,
    #[strum(to_string = "ended with an error")]
    Died,
    #[strum(to_string = "was stopped by a signal")]
    Stopped,
    #[strum(to_string = "has a recording that is cut off")]
    CutOff,
    #[strum(to_string = "has a process that was still running when the trace ended")]
    Unfinished,
    #[strum(to_string = "has lost events")]
    LostEvents,
    #[strum(to_string = "has a process whose allocations were not traced")]
    Untraced,
    #[strum(to_string = "has a history whose start was dropped, as by max_entries")]
    Truncated,
    #[strum(to_string = "has a process on the GPU that was killed, or ended with no exit status")]
    Vanished,
    #[strum(to_string = "caught an out-of-memory error and went on")]
    CaughtOom,
    #[strum(to_string = "has no history, only one moment")]
    NoHistory,
    #[strum(to_string = "has a history that begins late")]
    BeginsLate,
}

/// Returns whether a track has any device memory. A launcher or a data loader has none.
pub fn uses_the_gpu(track: &Track) -> bool {
    let figures = track_figures(track);
    let sampled = track.samples().iter().filter_map(|sample| sample.reading.process_device).max();
    let sampled = sampled.filter(|_| !track.info.covers.blocks);
    figures.peak_requested.max(figures.final_used).max(sampled) > Some(Bytes::ZERO)
}

/// Returns the moment at which the history starts, if real work came before it.
fn late_start(track: &Track) -> Option<EventId> {
    // An evicted page keeps the peak of its events, so it is no late start.
    let start = track.detail_from(EventId::FIRST);
    let is_late = start > EventId::FIRST && track.first_evicted().is_none_or(|it| it >= start);
    let least = track.highest().committed.scaled(NEARLY_EMPTY);
    (is_late && track.totals_at(start).committed >= least).then_some(start)
}

/// Returns whether PyTorch was already recording before the history's start. It gives a block or a
/// segment a stack only while it records, so an earlier one that has a stack was once in the
/// history.
fn was_recording_before(track: &Track, start: EventId) -> bool {
    // A segment that was released is known only by that release, whose stack is not its own.
    let has_own_stack =
        |it: &LiveObject| it.object.kind == ObjectKind::Block || track.removal(it.born).is_none();
    track.alive_at(start).filter(has_own_stack).any(|it| it.object.origin != OriginId::default())
}

fn of_ending(track: &Track) -> Option<IncompleteReason> {
    match track.info.ended? {
        ProcessEnd::Exited(ProcessExit::Code(0)) => None,
        ProcessEnd::Gone => uses_the_gpu(track).then_some(IncompleteReason::Vanished),
        ending @ ProcessEnd::Exited(_) if !ending.is_failure() => Some(IncompleteReason::Stopped),
        ProcessEnd::Preempted | ProcessEnd::Measured => Some(IncompleteReason::Stopped),
        ProcessEnd::Exited(_) | ProcessEnd::WorkerDied(_) => Some(IncompleteReason::Died),
        ProcessEnd::OutlivedMain | ProcessEnd::Detached => {
            uses_the_gpu(track).then_some(IncompleteReason::Unfinished)
        }
    }
}

fn of_track(track: &Track) -> impl Iterator<Item = IncompleteReason> {
    let figures = track_figures(track);
    let has_history = figures.peak_used.or(figures.peak_requested).is_some();
    let is_on_gpu = uses_the_gpu(track);
    let start = late_start(track).filter(|_| has_history);
    let is_truncated = start.is_some_and(|start| was_recording_before(track, start));
    // Such a pool appears as a single driver allocation, whatever is in it.
    let is_opaque = |pool: &Pool| {
        pool.kind == PoolKind::Xla && !pool.is_polled() && track.tally(pool.name).allocations == 0
    };
    let covers = track.info.covers;
    let has_opaque_pool = covers.sees_whole_program()
        && figures.only_framework.is_none()
        && track.latest().pools().any(is_opaque);
    let reasons = [
        (track.info.is_cut_off, IncompleteReason::CutOff),
        (track.gaps > 0, IncompleteReason::LostEvents),
        (is_on_gpu && (!covers.blocks || has_opaque_pool), IncompleteReason::Untraced),
        (is_truncated, IncompleteReason::Truncated),
        (track.first_failure().is_some(), IncompleteReason::CaughtOom),
        (is_on_gpu && !has_history, IncompleteReason::NoHistory),
        (start.is_some(), IncompleteReason::BeginsLate),
    ];
    let applying = reasons.into_iter().filter_map(|(holds, reason)| holds.then_some(reason));
    applying.chain(of_ending(track))
}

/// Returns every reason that applies to any track of the history, in order of precedence.
pub fn reasons(history: &History, ran_out: bool) -> Vec<IncompleteReason> {
    let of_tracks = history.tracks.iter().flat_map(of_track);
    of_tracks.chain(ran_out.then_some(IncompleteReason::RanOut)).sorted().dedup().collect()
}

/// Returns what the allocator had committed when a late-starting history began. Unless
/// `empty_cache()` was called, no earlier peak was higher.
pub fn committed_before(track: &Track) -> Option<Bytes> {
    Some(track.totals_at(late_start(track)?).committed)
}

//! The verdict on one refusal, with the detail that only a history can add.

use super::advice::{self, Scene};
use super::blame::{alive_then, pins, windows};
use super::case::{Case, position_of_state};
use super::gaps::gaps;
use super::gauge::gauge;
use super::rules::decide;
use super::survival::is_survived;
use super::whatif;
use crate::model::{
    Account, Cause, Gaps, Gauge, Kind, Ledger, Object, OriginId, Refusal, Resource, Temporary,
    Trial, Verdict,
};
use crate::query::{Site, Study, with_steady_context};
use crate::store::{History, Moment, Track};

/// Each trial replays the whole script, so one that fails again and again gets only so many.
const MOST_TRIALS_IN_A_SCRIPT: usize = 32;

pub struct Failure {
    pub verdict: Verdict,
    pub gauge: Option<Gauge>,
    pub gaps: Option<Gaps>,
    pub account: Account,
}

/// The state at the refusal at `index`, if it was kept.
fn state_at(track: &Track, index: usize) -> Option<Ledger> {
    track.is_whole(index).then(|| track.seek(position_of_state(track, index)))
}

/// The track may know the card, and who held it, better than the refusal does.
fn completed(track: &Track, moment: Option<Moment>, refusal: &Refusal) -> Refusal {
    let device_total = refusal.device_total.or(track.info.device_total);
    let refusal = Refusal { device_total, ..refusal.clone() };
    match moment {
        Some(moment) => with_steady_context(moment, refusal),
        None => refusal,
    }
}

/// The rules' verdict alone, and the gauge that goes with it.
fn decide_at(track: &Track, index: usize) -> Option<(Verdict, Option<Gauge>)> {
    let (_, refusal) = track.failures(index..index + 1).next()?;
    let ledger = state_at(track, index);
    let moment = ledger.as_ref().map(|ledger| track.moment(ledger));
    let refusal = completed(track, moment, refusal);
    let case = Case::new(&refusal, moment);
    let verdict = decide(&case);
    let gauge = gauge(&case, &verdict);
    Some((verdict, gauge))
}

/// `None` unless the event at `index` is a failure.
pub fn verdict_without_advice(track: &Track, index: usize) -> Option<Verdict> {
    Some(decide_at(track, index)?.0)
}

pub(super) fn cause_at(track: &Track, index: usize) -> Option<Cause> {
    Some(decide_at(track, index)?.0.cause)
}

pub(super) fn cause_without_history(track: &Track, refusal: &Refusal) -> Cause {
    decide(&Case::new(&completed(track, None, refusal), None)).cause
}

/// Why a track's first failure happened, if it has one.
pub fn first_cause(track: &Track) -> Option<Cause> {
    cause_at(track, track.first_failure()?.0)
}

/// What ran out at the failure at `index`, where there are figures for that.
pub fn shortage_at(track: &Track, index: usize) -> Option<Gauge> {
    decide_at(track, index)?.1
}

fn name_the_holders(verdict: &mut Verdict, moment: Moment, study: &Study, refusal: &Refusal) {
    if moment.has_polled_pool() && refusal.resource == Resource::Device {
        return;
    }
    let pool = refusal.allocator.as_ref().map(|state| state.pool);
    let is_block = |object: &Object| object.kind == Kind::Block;
    let is_in_pool = |object: &Object| is_block(object) && Some(object.pool) == pool;
    let is_pinned = |object: &Object| object.kind == Kind::Pinned;
    verdict.cite(match verdict.cause {
        Cause::Fragmentation => pool.and_then(|pool| pins(moment, study, pool)),
        Cause::DeviceFull | Cause::OtherProcess => alive_then(moment, study, "Alive", is_block),
        Cause::AllocatorLimit => alive_then(moment, study, "Alive", is_in_pool),
        Cause::AddressSpace => windows(moment),
        Cause::PinnedHost => alive_then(moment, study, "Pinned", is_pinned),
        _ => None,
    });
}

fn asked_for(track: &Track, study: &Study, index: usize, origin: OriginId) -> Option<String> {
    let whence = study.whence_refused(track, index, origin)?;
    let preposition = if matches!(whence.site, Site::Backward(_)) { "by the" } else { "at" };
    Some(format!("Asked for {preposition} {whence}."))
}

/// The line that calls a compiled function says little of what in it is large.
fn largest_temporary(track: &Track, refusal: &Refusal) -> Option<String> {
    let largest = refusal.temporaries.iter().rev().max_by_key(|value| value.size)?;
    let Temporary { size, shape, dtype, operation, origin } = largest;
    let site = Site::making(&track.names, *origin).unwrap_or(Site::Unknown);
    Some(format!(
        "The request's largest part is {dtype}{shape:?} ({size}), from {operation} at {site}."
    ))
}

/// `None` unless the event at `index` of the run's track is a failure.
pub fn failure_at(
    history: &History,
    run: usize,
    study: &Study,
    index: usize,
    trial: &Trial,
) -> Option<Failure> {
    let track = history.tracks.get(run)?;
    let (_, refusal) = track.failures(index..index + 1).next()?;
    let ledger = state_at(track, index);
    let moment = ledger.as_ref().map(|ledger| track.moment(ledger));
    let refusal = completed(track, moment, refusal);
    let case = Case::new(&refusal, moment);
    let mut verdict = decide(&case);
    advice::advise(&mut verdict, &case, &Scene { history, study, index, trial });
    if let Some(moment) = moment {
        name_the_holders(&mut verdict, moment, study, &refusal);
    }
    verdict.cite(largest_temporary(track, &refusal));
    verdict.cite(asked_for(track, study, index, refusal.origin));
    if !track.info.covers.steps && verdict.cause != Cause::None && is_survived(track, index) {
        verdict.cite(["The program went on working after this."]);
    }
    let gaps = gaps(&case, verdict.cause, moment, study);
    Some(Failure { gauge: gauge(&case, &verdict), gaps, account: case.account, verdict })
}

/// On the failure at `index` of the latest run of a script.
pub fn verdict_in_script(history: &History, index: usize) -> Option<Verdict> {
    let run = history.tracks.len().checked_sub(1)?;
    let track = &history.tracks[run];
    let is_early = track.failures(0..index).nth(MOST_TRIALS_IN_A_SCRIPT - 1).is_none();
    let trial = if is_early { whatif::trial(track, index) } else { Trial::NotMade };
    Some(failure_at(history, run, &Study::of(track), index, &trial)?.verdict)
}

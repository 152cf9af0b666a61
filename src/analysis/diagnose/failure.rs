//! The full diagnosis of one OOM: the rules' verdict, with the advice and evidence that only a
//! history can add.

use gpumem_core::model::{
    Account, Cause, EventId, Gaps, Gauge, OriginId, Refusal, Temporary, Trial, Verdict,
};
use gpumem_core::store::{History, Track};

use super::advice::{self, Scene};
use super::blame::HolderIndex;
use super::gaps::gaps;
use super::gauge::gauge;
use crate::oom::{Case, decide, is_survived, with_case};
use crate::query::{Site, Study};

/// The diagnosis of one OOM: its verdict, and the figures that a report draws beside it.
pub struct Failure {
    pub verdict: Verdict,
    pub gauge: Option<Gauge>,
    pub gaps: Option<Gaps>,
    pub account: Account,
}

/// What ran out at the failure at `id`, where there are figures for that.
pub fn shortage_at(track: &Track, id: EventId) -> Option<Gauge> {
    with_case(track, id, |case| gauge(&case, &decide(&case)))?
}

/// Returns a sentence that names the site of the failed request.
fn asked_for(track: &Track, study: &Study, id: EventId, origin: OriginId) -> Option<String> {
    let whence = study.whence_refused(track, id, origin)?;
    let preposition = if matches!(whence.site, Site::Backward(_)) { "by the" } else { "at" };
    Some(format!("Asked for {preposition} {whence}."))
}

/// Describes the largest temporary in the request, because the line that calls a compiled function
/// does not show what in it is large.
fn largest_temporary(track: &Track, refusal: &Refusal) -> Option<String> {
    let largest = refusal.temporaries.iter().rev().max_by_key(|value| value.size)?;
    let Temporary { size, shape, dtype, operation, origin } = largest;
    let site = Site::making(&track.names, *origin).unwrap_or(Site::Unknown);
    Some(format!(
        "The request's largest part is {dtype}{shape:?} ({size}), from {operation} at {site}."
    ))
}

/// The rules' verdict with its advice, and with the evidence of who held the memory.
pub(super) fn full_verdict(
    track: &Track,
    case: &Case,
    scene: &Scene,
    holders: &mut HolderIndex,
) -> Verdict {
    let mut verdict = decide(case);
    advice::advise(&mut verdict, case, scene, &mut holders.segments);
    verdict.cite(holders.evidence(verdict.cause, case, scene.study));
    verdict.cite(largest_temporary(track, case));
    verdict.cite(asked_for(track, scene.study, scene.event, case.origin));
    if verdict.cause != Cause::None && is_survived(track, scene.event) {
        verdict.cite(["The program went on working after this."]);
    }
    verdict
}

/// `None` unless the event at `id` of the run's track is a failure.
pub fn failure_at(
    history: &History,
    run: usize,
    study: &Study,
    id: EventId,
    trial: &Trial,
) -> Option<Failure> {
    let track = history.tracks.get(run)?;
    with_case(track, id, |case| {
        let scene = Scene { history, study, event: id, trial };
        let verdict = full_verdict(track, &case, &scene, &mut HolderIndex::default());
        let gaps = gaps(&case, verdict.cause, case.moment, study);
        Failure { gauge: gauge(&case, &verdict), gaps, account: case.account, verdict }
    })
}

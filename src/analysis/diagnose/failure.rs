//! The full diagnosis of one OOM: the rules' verdict, with the advice and evidence that only a
//! history can add.

use gpumem_core::model::{
    EventId, FixSearch, FreeFragments, MemoryAccount, Oom, OomCause, OomGauge, OriginId, Verdict,
    XlaTemporary,
};
use gpumem_core::store::{History, Track};

use super::advice::{self, AdviceContext};
use super::gaps::gaps;
use super::gauge::gauge;
use super::holder_index::HolderIndex;
use crate::oom::{OomCase, decide, is_survived, with_case};
use crate::query::{Site, TrackAnalysis};

/// The diagnosis of one OOM: its verdict, and the figures that a report draws beside it.
pub struct OomDiagnosis {
    pub verdict: Verdict,
    pub gauge: Option<OomGauge>,
    pub gaps: Option<FreeFragments>,
    pub account: MemoryAccount,
}

/// What ran out at the failure at `id`, where there are figures for that.
pub fn shortage_at(track: &Track, id: EventId) -> Option<OomGauge> {
    with_case(track, id, |case| gauge(&case, &decide(&case)))?
}

/// Returns a sentence that names the site of the failed request.
fn asked_for(
    track: &Track,
    analysis: &TrackAnalysis,
    id: EventId,
    origin: OriginId,
) -> Option<String> {
    let site_with_caller = analysis.oom_site(track, id, origin)?;
    let preposition =
        if matches!(site_with_caller.site, Site::Backward(_)) { "by the" } else { "at" };
    Some(format!("Asked for {preposition} {site_with_caller}."))
}

/// Describes the largest temporary in the request, because the line that calls a compiled function
/// does not show what in it is large.
fn largest_temporary(track: &Track, oom: &Oom) -> Option<String> {
    let largest = oom.temporaries.iter().rev().max_by_key(|value| value.size)?;
    let XlaTemporary { size, shape, dtype, operation, origin } = largest;
    let site = Site::allocating_line(&track.names, *origin).unwrap_or(Site::Unknown);
    Some(format!(
        "The request's largest part is {dtype}{shape:?} ({size}), from {operation} at {site}."
    ))
}

/// The rules' verdict with its advice, and with the evidence of who held the memory.
pub(super) fn full_verdict(
    track: &Track,
    case: &OomCase,
    context: &AdviceContext,
    holders: &mut HolderIndex,
) -> Verdict {
    let mut verdict = decide(case);
    advice::advise(&mut verdict, case, context, &mut holders.segments);
    verdict.add_evidence(holders.evidence(verdict.cause, case, context.analysis));
    verdict.add_evidence(largest_temporary(track, case));
    verdict.add_evidence(asked_for(track, context.analysis, context.event, case.origin));
    if verdict.cause != OomCause::None && is_survived(track, context.event) {
        verdict.add_evidence(["The program went on working after this."]);
    }
    verdict
}

/// `None` unless the event at `id` of the run's track is a failure.
pub fn failure_at(
    history: &History,
    run: usize,
    analysis: &TrackAnalysis,
    id: EventId,
    trial: &FixSearch,
) -> Option<OomDiagnosis> {
    let track = history.tracks.get(run)?;
    with_case(track, id, |case| {
        let context = AdviceContext { history, analysis, event: id, trial };
        let verdict = full_verdict(track, &case, &context, &mut HolderIndex::default());
        let gaps = gaps(&case, verdict.cause, case.moment, analysis);
        OomDiagnosis { gauge: gauge(&case, &verdict), gaps, account: case.account, verdict }
    })
}

//! The full diagnosis of one OOM: the rules' verdict, with the advice and evidence that only a
//! history can add.

use gpumem_core::model::{
    EventId, FixSearch, FreeFragments, IterationPeak, MemoryAccount, OomCause, OomGauge, Verdict,
};
use gpumem_core::store::{History, Track};

use super::advice::{self, AdviceContext};
use super::gaps::gaps;
use super::gauge::gauge;
use super::holder_index::HolderIndex;
use crate::oom::{OomCase, decide, is_survived, with_case};
use crate::query::{Site, SiteWithCaller, TrackAnalysis};

/// The diagnosis of one OOM: its verdict, and the figures that a report draws beside it.
pub struct OomDiagnosis {
    pub verdict: Verdict,
    pub gauge: Option<OomGauge>,
    pub gaps: Option<FreeFragments>,
    pub account: MemoryAccount,
    pub iterations: Vec<IterationPeak>,
}

/// Returns the gauge of what ran out at the OOM at `id`, if there are figures for that.
pub fn shortage_at(track: &Track, id: EventId) -> Option<OomGauge> {
    with_case(track, id, |case| gauge(&case, &decide(&case)))?
}

/// Returns a sentence that names the site of the failed request.
fn asked_for(site: SiteWithCaller) -> String {
    let preposition = if matches!(site.site, Site::Backward(_)) { "by the" } else { "at" };
    format!("Asked for {preposition} {site}.")
}

/// Returns the rules' verdict with its advice, and with the evidence of who held the memory.
pub fn full_verdict(track: &Track, case: &OomCase, context: &mut AdviceContext) -> Verdict {
    let AdviceContext { analysis, event, .. } = *context;
    let mut verdict = decide(case);
    advice::advise(&mut verdict, case, context);
    verdict.add_evidence(context.holders.evidence(verdict.cause, case, analysis));
    verdict.add_evidence(analysis.oom_site(track, event, case.origin).map(asked_for));
    if verdict.cause != OomCause::None && is_survived(track, event) {
        verdict.add_evidence(["The program went on working after this."]);
    }
    verdict
}

/// Diagnoses the OOM at `id` in one track, or returns `None` if that event is not an OOM.
pub fn failure_at(
    history: &History,
    track_number: usize,
    analysis: &TrackAnalysis,
    id: EventId,
    trial: &FixSearch,
) -> Option<OomDiagnosis> {
    let track = history.tracks.get(track_number)?;
    let holders = &mut HolderIndex::default();
    let context =
        &mut AdviceContext { history, analysis, event: id, trial, holders, iterations: Vec::new() };
    with_case(track, id, |case| {
        let verdict = full_verdict(track, &case, context);
        let gaps = gaps(&case, verdict.cause, analysis);
        let iterations = std::mem::take(&mut context.iterations);
        OomDiagnosis {
            gauge: gauge(&case, &verdict),
            gaps,
            iterations,
            account: case.account,
            verdict,
        }
    })
}

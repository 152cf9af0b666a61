//! Says why a GPU was full, or why a peak was so high.
//!
//! Each kind of reason claims the bytes that it explains, so that none is blamed twice, and offers
//! fixes as edits of the history. The edits are replayed, and the results order the reasons.

mod checkpointing;
mod held_group;
mod leak;
mod leftovers;
mod model;
mod outlier;
mod outside;
mod ranking;
mod replays;
mod search;
mod temporaries;
mod unused;
mod what_if;

use gpumem_core::model::{
    FixSearch, Framework, IterationPeak, OomCause, Reason, ReasonKind, Verdict,
};
use gpumem_core::store::Track;

pub use self::outlier::table as iteration_table;
use self::ranking::Ranking;
use self::replays::EditReplayer;
use self::search::{Candidate, ReasonSearch};
pub use self::what_if::what_if;
use super::advice::{AdviceContext, MAX_ADVICE, OutsideAdvice, last_resort};
use crate::oom::{OomCase, SIGNIFICANT_SHARE, Topic, known_advice};
use crate::query::TrackAnalysis;
use crate::whatif::Completion;

/// Finds the reasons among the program's blocks. Waste claims its blocks first, so that a leak of
/// activations is not also called activations.
fn of_blocks(search: &mut ReasonSearch, cause: OomCause) -> Vec<Candidate> {
    let mut found = Vec::from_iter(leak::accumulation(search));
    found.extend(leak::garbage(search));
    found.extend(unused::find(search));
    found.extend(leftovers::find(search));
    found.extend(outlier::find(search));
    found.extend(temporaries::of_compiled_function(search));
    found.extend(model::find(search));
    found.extend(temporaries::of_array_code(search, cause));
    found
}

/// Whether the program would get through if its allocator had no limit, or wasted nothing. A little
/// idle memory is normal, and is only the last straw unless a setting is shown to be enough.
fn is_allocators_fault(
    search: &ReasonSearch,
    replayer: &EditReplayer,
    cause: OomCause,
    outside: &OutsideAdvice,
) -> bool {
    let Some(case) = search.case else { return false };
    let settings = &outside.settings;
    let gets_through = search.schedule.completion == Completion::FromEarlierIteration
        && !(settings.leading.is_empty() && settings.marginal.is_empty());
    let has_much_idle =
        case.held().is_none_or(|held| case.idle().fraction_of(held) >= SIGNIFICANT_SHARE);
    match cause {
        OomCause::Fragmentation if case.is_at_limit() && !settings.leading.is_empty() => true,
        OomCause::Fragmentation => {
            !replayer.is_beyond_capacity() && (has_much_idle || gets_through)
        }
        OomCause::AllocatorLimit | OomCause::OversizedRequest => {
            !settings.leading.is_empty() || gets_through
        }
        _ => false,
    }
}

/// Says what ran out without calling it fragmentation, which was only the last straw.
fn withdraw_fragmentation(verdict: &mut Verdict, case: &OomCase) {
    let limit = case.pool.limit.known().filter(|_| case.is_at_limit());
    let room = match (limit, case.device_free) {
        (Some(limit), _) => format!(" within its limit of {limit}"),
        (None, Some(free)) => format!(" in the {free} that is free"),
        (None, None) => String::new(),
    };
    verdict.cause = if limit.is_some() { OomCause::AllocatorLimit } else { OomCause::DeviceFull };
    verdict.summary = format!(
        "{} fits neither in the {} that {} holds idle in pieces, nor{room}.",
        case.request_text(),
        case.idle(),
        case.pool.name
    );
}

/// Gives the verdict on a program's OOM its reasons, and returns its advice.
pub fn of_oom(
    verdict: &mut Verdict,
    case: &OomCase,
    track: &Track,
    context: &mut AdviceContext,
    mut outside: OutsideAdvice,
) -> Vec<String> {
    let mut search = ReasonSearch::new(track, context.analysis, Some((context.event, case)));
    let mut candidates = of_blocks(&mut search, verdict.cause);
    context.iterations = outlier::peaks(&search);
    let search = &search;
    let replayer = EditReplayer::new(search, *context.trial != FixSearch::Skipped);
    let is_allocators_fault = is_allocators_fault(search, &replayer, verdict.cause, &outside);
    let local_memory = outside::local_memory(search);
    let explained = local_memory.as_ref().and_then(|it| it.reason.bytes).unwrap_or_default();
    let unexplained = outside.unattributed.take().filter(|it| explained < it.stake / 2);
    candidates.extend(local_memory);
    candidates.extend(outside::find(verdict, case, outside, is_allocators_fault));
    let ranking = Ranking { search, replayer, is_allocators_fault };
    let (reasons, mut advice) = ranking.conclude(ranking.rank(candidates));
    let is_last_straw =
        reasons.first().is_some_and(|first| first.kind != ReasonKind::Fragmentation);
    if verdict.cause == OomCause::Fragmentation && is_last_straw {
        withdraw_fragmentation(verdict, case);
    }
    verdict.reasons = reasons;
    // Memory that nothing explains has no kind, and outweighs what the blocks show.
    if let Some(remedy) = unexplained {
        verdict.reasons.clear();
        advice = vec![remedy.advice];
    } else if verdict.reasons.is_empty() && verdict.cause == OomCause::OversizedRequest {
        verdict.reasons.push(Reason::new(
            ReasonKind::Temporaries,
            case.requested,
            verdict.summary.clone(),
        ));
    }
    // The user of an inference server changes its flags, and not its code.
    if matches!(case.server(), Some(Framework::Vllm | Framework::Sglang)) {
        advice.splice(..0, known_advice(Topic::Program, verdict.cause, case));
    }
    if advice.is_empty() {
        advice.push(last_resort(verdict.cause).into());
    }
    if verdict.cause == OomCause::OversizedRequest {
        advice.extend(known_advice(Topic::Environment, verdict.cause, case));
    }
    advice.truncate(MAX_ADVICE);
    advice
}

/// Gives the verdict on a run that did not fail the reasons for its peak, and the advice for those
/// that are waste. Returns the peaks of its iterations.
pub fn of_peak(
    verdict: &mut Verdict,
    track: &Track,
    analysis: &TrackAnalysis,
) -> Vec<IterationPeak> {
    let mut search = ReasonSearch::new(track, analysis, None);
    let mut candidates = of_blocks(&mut search, OomCause::None);
    candidates.extend(outside::local_memory(&search));
    let search = &search;
    let ranking =
        Ranking { search, replayer: EditReplayer::new(search, false), is_allocators_fault: false };
    let (reasons, advice) = ranking.conclude(ranking.rank(candidates));
    verdict.reasons = reasons;
    verdict.advice.extend(advice);
    outlier::peaks(search)
}

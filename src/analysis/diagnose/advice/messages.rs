//! Reasons and advice for an OOM that is known only from its message. With no history, they rest on
//! the message's figures and on the situation that the text around it shows.

use gpumem_core::model::{Bytes, OomCause, Reason, ReasonKind, Verdict};
use itertools::{Either, Itertools};

use super::remedy::{AdviceContext, Remedy};
use super::{MAX_ADVICE, covering_shortfall, non_device, other_processes, recoverable, settings};
use crate::oom::{GpuTable, OomCase, Situation, Topic, situation};
use crate::query::Site;

/// A smaller request fits on any GPU, so naming the GPU would decide nothing.
const LARGE_REQUEST: Bytes = Bytes::mib(2048);
const NAME_THE_GPU: &str =
    "If you know the GPU, pass --sim PROFILE, which shows whether the request could fit at all.";

/// A piece of advice, with the reason that it addresses if that is known.
struct Suggestion {
    reason: Option<Reason>,
    advice: String,
}

/// Makes suggestions of `advice`, of which the first addresses `reason`.
fn suggestions(mut reason: Option<Reason>, advice: Vec<String>) -> Vec<Suggestion> {
    advice.into_iter().map(|advice| Suggestion { reason: reason.take(), advice }).collect()
}

/// Returns the reason that the cause itself is, if it is one.
fn reason_in_cause(verdict: &Verdict, case: &OomCase) -> Option<Reason> {
    let (kind, bytes) = match verdict.cause {
        OomCause::OtherProcess => {
            (ReasonKind::OtherProcess, case.others.or(GpuTable::of(&case.log).map(|it| it.used)))
        }
        OomCause::Fragmentation => (ReasonKind::Fragmentation, case.pool.idle()),
        cause if settings::higher_limit_helps(cause, case) => (ReasonKind::Limit, None),
        _ => return None,
    };
    Some(Reason::new(kind, bytes, verdict.summary.clone()))
}

/// Suggests how to recover memory that the process holds outside the pool that ran out: first what
/// is larger than the rest of the program, and then what is not.
fn other_pools(verdict: &Verdict, case: &OomCase) -> (Vec<Suggestion>, Vec<Suggestion>) {
    let half = case.own.max(case.held()).unwrap_or_default() / 2;
    let pools = [recoverable::private_pools(case), recoverable::other_library(case)];
    let suggest = |remedy: Option<Remedy>| {
        let (stake, fact) = remedy.as_ref().map(|it| (it.stake, it.fact.clone()))?;
        let advice = covering_shortfall(Vec::from_iter(remedy), verdict).pop()?;
        let reason = Reason::new(ReasonKind::IdlePool, Some(stake), fact);
        Some((stake, Suggestion { reason: Some(reason), advice }))
    };
    pools.into_iter().filter_map(suggest).partition_map(|(stake, suggestion)| match stake > half {
        true => Either::Left(suggestion),
        false => Either::Right(suggestion),
    })
}

fn of_situation(situation: &Situation, case: &OomCase) -> Vec<Suggestion> {
    let site = case.traceback.and_then(|names| Site::user_line(names, case.origin));
    let reason = situation.reason().map(|(kind, summary)| Reason {
        site: site.map(|site| site.to_string()),
        ..Reason::new(kind, None, summary.into())
    });
    suggestions(reason, situation.advice.clone())
}

/// Returns all suggestions, the best first.
fn suggest(verdict: &mut Verdict, case: &OomCase, context: &AdviceContext) -> Vec<Suggestion> {
    let cause = verdict.cause;
    let known = |topic| situation(topic, cause, case).map_or(vec![], |it| of_situation(it, case));
    match cause {
        OomCause::OtherProcess => {
            let mut all = suggestions(None, other_processes::advice(verdict, case, context));
            all.extend(known(Topic::Program));
            return all;
        }
        OomCause::AddressSpace | OomCause::PinnedHost | OomCause::HostMemory | OomCause::None => {
            return suggestions(None, non_device::for_other_memory(cause, case));
        }
        _ => {}
    }
    let settings = settings::advice(verdict, case, context.trial);
    let (foremost, lesser) = match cause {
        OomCause::OversizedRequest | OomCause::Undetermined => Default::default(),
        _ => other_pools(verdict, case),
    };
    let mut program = known(Topic::Program);
    // A program's second piece of advice matters less than another topic's first.
    let further = program.split_off(program.len().min(1));
    let could_be_oversized = cause == OomCause::Undetermined
        && case.requested >= Some(LARGE_REQUEST)
        && case.device_total.is_none();
    [
        suggestions(None, settings.leading),
        foremost,
        known(Topic::Operation),
        program,
        lesser,
        further,
        known(Topic::Environment),
        suggestions(None, settings.trailing),
        suggestions(None, Vec::from_iter(could_be_oversized.then(|| NAME_THE_GPU.into()))),
    ]
    .into_iter()
    .concat()
}

/// Gives a verdict its reasons and returns its advice, which is in their order.
pub fn advise(verdict: &mut Verdict, case: &OomCase, context: &AdviceContext) -> Vec<String> {
    let mut all = suggest(verdict, case, context);
    if let Some((first, reason)) = all.first_mut().zip(reason_in_cause(verdict, case)) {
        first.reason = Some(reason);
    }
    all.truncate(MAX_ADVICE);
    let reasons = all.iter().filter_map(|Suggestion { reason, advice }| {
        Some(Reason { fix: Some(advice.clone()), ..reason.clone()? })
    });
    verdict.reasons = reasons.unique_by(|reason| reason.kind).collect();
    all.into_iter().map(|suggestion| suggestion.advice).collect()
}

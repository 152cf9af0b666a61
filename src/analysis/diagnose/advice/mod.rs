//! Chooses and orders the advice for an OOM. Advice that is specific to the cause comes first,
//! followed by the remedies that could free the most memory.

mod messages;
mod non_device;
mod other_processes;
mod owners;
mod recoverable;
mod remedy;
mod roles;
mod settings;

use std::cmp::Reverse;

use gpumem_core::model::{OomCause, Verdict};
use itertools::Itertools;

pub use self::remedy::AdviceContext;
use self::remedy::Remedy;
use crate::oom::{OomCase, Topic, known_advice};

/// The most pieces of advice to give. More would bury the best ones.
const MAX_ADVICE: usize = 4;
/// With less than this share of the GPU idle, recovering all of it may not be enough.
const LITTLE_IDLE: f64 = 0.10;
const HOLD_LESS: &str = "Hold less at once: lower the batch size if it is above 1, shrink the \
    inputs, use narrower types, or free intermediates sooner.";
const HOLD_LESS_IN_A_SCRIPT: &str = "Hold less at once: free something first, or ask for less.";
const ONE_BUFFER: &str =
    "Make that one buffer smaller: split the work, or look for a broadcast or a wrong shape.";

/// Returns the advice of the remedies that would cover the shortfall, largest first.
fn covering_shortfall(mut remedies: Vec<Remedy>, verdict: &Verdict) -> Vec<String> {
    let shortfall = verdict.shortfall_bytes.unwrap_or_default();
    remedies.retain(|remedy| !remedy.stake.is_zero() && remedy.stake >= shortfall);
    remedies.sort_by_key(|remedy| Reverse(remedy.stake));
    remedies.into_iter().map(|remedy| remedy.advice).collect()
}

fn for_device(verdict: &mut Verdict, case: &OomCase, context: &mut AdviceContext) -> Vec<String> {
    let cause = verdict.cause;
    let is_at_limit = cause == OomCause::AllocatorLimit;
    if let Some(limit) = case.crossed_process_limit().filter(|_| is_at_limit) {
        return vec![other_processes::raise_the_limit(limit), HOLD_LESS.into()];
    }
    let settings = settings::advice(verdict, case, context.trial);
    let recoverable = recoverable::remedies(verdict, case, context);
    let occasion = known_advice(Topic::Program, cause, case);
    let mut advice = Vec::new();
    if cause == OomCause::OversizedRequest {
        advice.extend(settings.leading.into_iter().chain(settings.marginal));
        advice.extend(owners::temporaries(case).map(|remedy| remedy.advice));
        advice.extend(occasion);
        if advice.is_empty() || case.circumstances.occasion.is_none() {
            advice.push(ONE_BUFFER.into());
        }
        advice.extend(known_advice(Topic::Environment, cause, case));
        return advice;
    }
    // A leak or an unfinished optimizer step comes first, because any other remedy would only
    // postpone the OOM.
    let unattributed = other_processes::unattributed(case).filter(|_| !is_at_limit);
    let roots = owners::leak(case, context).into_iter().chain(unattributed);
    advice.extend(covering_shortfall(roots.collect(), verdict));
    advice.extend(owners::optimizer_step(case, context));
    let knows_the_root = !advice.is_empty();
    if cause == OomCause::OtherProcess {
        advice.extend(other_processes::advice(verdict, case, context));
    }
    let holds_most = |remedy: &Remedy| case.held().is_some_and(|held| remedy.stake > held / 2);
    let (foremost, lesser) = recoverable::private_pools(case).into_iter().partition(holds_most);
    advice.extend(covering_shortfall(foremost, verdict));
    advice.extend(settings.leading);
    let owners = owners::remedies(case, context);
    let names_a_culprit = !occasion.is_empty() || !owners.is_empty();
    advice.extend(occasion);
    let rest = recoverable.into_iter().chain(lesser).chain(owners);
    advice.extend(covering_shortfall(rest.collect(), verdict));
    // Leave room for the settings that a replay has tested, however many remedies come before them.
    advice.truncate(MAX_ADVICE.saturating_sub(settings.marginal.len()));
    advice.extend(settings.marginal);
    let is_nearly_full =
        case.gpu_size().is_some_and(|gpu| case.idle().fraction_of(gpu) < LITTLE_IDLE);
    let is_full =
        cause == OomCause::DeviceFull || (cause == OomCause::Fragmentation && is_nearly_full);
    if advice.is_empty() || (is_full && !names_a_culprit && !knows_the_root) {
        advice.push(if case.is_rerunnable() { HOLD_LESS_IN_A_SCRIPT } else { HOLD_LESS }.into());
    }
    advice.extend(settings.trailing);
    advice.truncate(MAX_ADVICE);
    if !knows_the_root && cause != OomCause::OtherProcess {
        advice.extend(roles::suggest_fit(case, context));
    }
    advice
}

/// Gives a verdict its advice and warnings, and the evidence that they rest on.
pub fn advise(verdict: &mut Verdict, case: &OomCase, context: &mut AdviceContext) {
    let advice = match verdict.cause {
        _ if case.is_from_a_message() => messages::advise(verdict, case, context),
        OomCause::OversizedRequest
        | OomCause::DeviceFull
        | OomCause::OtherProcess
        | OomCause::Fragmentation
        | OomCause::AllocatorLimit => for_device(verdict, case, context),
        OomCause::AddressSpace | OomCause::PinnedHost | OomCause::HostMemory | OomCause::None => {
            non_device::for_other_memory(verdict.cause, case)
        }
        OomCause::Undetermined => non_device::for_undetermined(case),
    };
    verdict.advice = advice.into_iter().unique().collect();
    verdict.warnings.extend(settings::warning_about_vllm(verdict.cause, case));
    verdict.warnings.extend(settings::warning_about_suggestion(verdict.cause, case));
}

//! Chooses and orders the advice for an OOM. Advice that is specific to the cause comes first,
//! followed by the remedies that could free the most memory.

mod elsewhere;
mod lever;
mod neighbours;
mod occasions;
mod owners;
mod recoverable;
mod roles;
mod settings;

use std::cmp::Reverse;

use gpumem_core::model::{Cause, Verdict};
use itertools::Itertools;

use self::lever::Lever;
pub use self::lever::Scene;
use crate::oom::Case;
use crate::query::SegmentIndex;

/// The most pieces of advice to give. More would bury the best ones.
const MOST_PIECES: usize = 4;
/// With less than this share of the GPU idle, recovering all of it may not be enough.
const LITTLE_IDLE: f64 = 0.10;
const HOLD_LESS: &str = "Hold less at once: lower the batch size if it is above 1, shrink the \
    inputs, use narrower types, or free intermediates sooner.";
const HOLD_LESS_IN_THE_LAB: &str = "Hold less at once: free something first, or ask for less.";
const ONE_BUFFER: &str =
    "Make that one buffer smaller: split the work, or look for a broadcast or a wrong shape.";

/// Returns the advice of the remedies that would cover the shortfall, largest first.
fn strong_enough(mut levers: Vec<Lever>, verdict: &Verdict) -> Vec<String> {
    let shortfall = verdict.shortfall_bytes.unwrap_or_default();
    levers.retain(|lever| !lever.stake.is_zero() && lever.stake >= shortfall);
    levers.sort_by_key(|lever| Reverse(lever.stake));
    levers.into_iter().map(|lever| lever.advice).collect()
}

fn for_the_device(
    verdict: &mut Verdict,
    case: &Case,
    scene: &Scene,
    segments: &mut SegmentIndex,
) -> Vec<String> {
    let cause = verdict.cause;
    if let Some(limit) = case.crossed_process_limit().filter(|_| cause == Cause::AllocatorLimit) {
        return vec![neighbours::raise_the_limit(limit), HOLD_LESS.into()];
    }
    let settings = settings::advice(verdict, case, scene.trial);
    let stores = recoverable::levers(verdict, case, scene, segments);
    let occasion = occasions::advice(cause, case);
    let mut advice = Vec::new();
    if cause == Cause::OversizedRequest {
        advice.extend(settings.leading.into_iter().chain(settings.narrow));
        advice.extend(owners::for_one_request(case));
        advice.extend(occasion);
        if advice.is_empty() || case.circumstances.occasion.is_none() {
            advice.push(ONE_BUFFER.into());
        }
        advice.extend(occasions::to_see_the_shapes(case));
        return advice;
    }
    // A leak or an unfinished optimizer step comes first, because any other remedy would only
    // postpone the OOM.
    let unattributed = neighbours::unattributed(case).filter(|_| cause != Cause::AllocatorLimit);
    let roots = owners::leak(case, scene).into_iter().chain(unattributed);
    advice.extend(strong_enough(roots.collect(), verdict));
    advice.extend(owners::optimizer_step(case, scene));
    let knows_the_root = !advice.is_empty();
    if cause == Cause::OtherProcess {
        advice.extend(neighbours::advice(verdict, case, scene));
    }
    let holds_most = |lever: &Lever| case.held().is_some_and(|held| lever.stake > held / 2);
    let (foremost, lesser) = recoverable::private_pools(case).into_iter().partition(holds_most);
    advice.extend(strong_enough(foremost, verdict));
    advice.extend(settings.leading);
    let owners = owners::levers(case, scene);
    let names_a_culprit = !occasion.is_empty() || !owners.is_empty();
    advice.extend(occasion);
    advice.extend(strong_enough(stores.into_iter().chain(lesser).chain(owners).collect(), verdict));
    // Leave room for the settings that a replay has tested, however many remedies come before them.
    advice.truncate(MOST_PIECES.saturating_sub(settings.narrow.len()));
    advice.extend(settings.narrow);
    let is_nearly_full = case.card().is_some_and(|card| case.idle().share_of(card) < LITTLE_IDLE);
    let is_full = cause == Cause::DeviceFull || (cause == Cause::Fragmentation && is_nearly_full);
    if advice.is_empty() || (is_full && !names_a_culprit && !knows_the_root) {
        advice.push(if case.is_rerunnable() { HOLD_LESS_IN_THE_LAB } else { HOLD_LESS }.into());
    }
    advice.extend(settings.trailing);
    advice.truncate(MOST_PIECES);
    if !knows_the_root && cause != Cause::OtherProcess {
        advice.extend(roles::to_find_the_size(case, scene));
    }
    advice
}

/// Gives a verdict its advice and warnings, and the evidence that they rest on.
pub fn advise(verdict: &mut Verdict, case: &Case, scene: &Scene, segments: &mut SegmentIndex) {
    let advice = match verdict.cause {
        Cause::OversizedRequest
        | Cause::DeviceFull
        | Cause::OtherProcess
        | Cause::Fragmentation
        | Cause::AllocatorLimit => for_the_device(verdict, case, scene, segments),
        Cause::AddressSpace => elsewhere::for_addresses(case),
        Cause::PinnedHost => elsewhere::for_pinned_memory(case),
        Cause::HostMemory => elsewhere::for_host_memory(case),
        Cause::Undetermined => elsewhere::for_undetermined(case),
        Cause::None => occasions::advice(Cause::None, case),
    };
    verdict.advice = advice.into_iter().unique().collect();
    verdict.warnings.extend(occasions::warning_about_settings(verdict.cause, case));
    verdict.warnings.extend(settings::against_the_message(verdict.cause, case));
}

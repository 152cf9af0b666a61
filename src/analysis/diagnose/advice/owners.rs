//! Remedies that change the program, chosen by what filled the GPU: leaks, garbage, temporaries and
//! undonated arguments.

use gpumem_core::model::{Bytes, EventId, FastMap, MemoryKind, ObjectKind, PoolKind, Role};
use gpumem_core::store::{LiveObject, Moment};

use super::remedy::{AdviceContext, NOTABLE_SHARE, Remedy, live_blocks};
use super::roles;
use crate::diagnose::growth::growth_up_to;
use crate::oom::OomCase;
use crate::query::{StackPurpose, has_stack, stack_purpose};

/// Donation is advised only if this many results match older arrays in size. One match may be
/// chance.
const MIN_DONATED: usize = 2;

/// Builds a remedy, or returns `None` if `stake` is too small a share of the memory in use.
fn if_notable(moment: Moment, stake: Bytes, advice: String) -> Option<Remedy> {
    (stake.fraction_of(moment.totals().used) >= NOTABLE_SHARE).then_some(Remedy { stake, advice })
}

fn garbage(moment: Moment) -> Option<Remedy> {
    let is_garbage =
        |it: &LiveObject| moment.track.annotation(it.object.id).is_some_and(|it| it.is_garbage());
    let stake: Bytes = live_blocks(moment).filter(is_garbage).map(|block| block.object.size).sum();
    let advice = format!(
        "Call gc.collect() in the loop, or break the reference cycle: {stake} is garbage that \
         Python has not yet collected."
    );
    if_notable(moment, stake, advice)
}

/// Returns a remedy for uncollected garbage, or else for memory that accumulates across iterations.
pub fn leak(case: &OomCase, context: &AdviceContext) -> Option<Remedy> {
    let moment = case.moment.filter(|_| !case.is_rerunnable())?;
    garbage(moment).or_else(|| {
        let findings = growth_up_to(moment, context.analysis, Some(context.event));
        let finding = findings.into_iter().find(|it| it.memory == MemoryKind::Device)?;
        let stake = finding.bytes;
        if_notable(moment, stake, format!("{} {stake} is at stake.", finding.advice?))
    })
}

/// Advises on an OOM in a foreach optimizer step. Such a step ends up holding a temporary copy of
/// every parameter, so it would go on to need more than this request.
pub fn optimizer_step(case: &OomCase, context: &AdviceContext) -> Option<String> {
    let moment = case.moment?;
    let track = moment.track;
    let StackPurpose::ForeachStep { can_fuse } = stack_purpose(&track.names, case.origin)? else {
        return None;
    };
    let option = if can_fuse { "fused=True" } else { "foreach=False" };
    let temporaries =
        live_blocks(moment).filter(|&it| context.analysis.role(track, it) == Some(Role::Temporary));
    let held: Bytes = temporaries.map(|block| block.object.requested).chain(case.requested).sum();
    Some(format!(
        "Give the optimizer {option}. Its step makes temporary copies of all the parameters at \
         once, and had so far asked for {held} of them."
    ))
}

/// Returns a remedy if the request was for the temporaries of one compiled function.
pub fn temporaries(case: &OomCase) -> Option<Remedy> {
    let stake = case.requested.filter(|_| case.temporaries.len() > 1)?;
    let advice = format!(
        "The compiled function's temporaries take {stake}. Work through its input in chunks \
         (jax.lax.map with batch_size), or under grad, recompute them with jax.checkpoint."
    );
    Some(Remedy { stake, advice })
}

/// Advises buffer donation if a jitted call was creating results of the same sizes as live arrays,
/// as a training step does with its state. Donating those arrays would have avoided the requests.
fn donation(case: &OomCase, moment: Moment, at: EventId) -> Option<Remedy> {
    let track = moment.track;
    let is_this_calls = |&at: &EventId| match track.versions(at) {
        (None, Some(new)) => new.kind != ObjectKind::Block || new.origin == case.origin,
        (old, _) => old.is_none_or(|old| old.kind != ObjectKind::Block),
    };
    let start = track.ids(EventId::FIRST..at).rev().take_while(is_this_calls).last().unwrap_or(at);
    let mut older = FastMap::<Bytes, usize>::default();
    let mut results = Vec::from_iter(case.requested);
    for block in live_blocks(moment).filter(|block| block.object.pool == case.pool.pool) {
        if block.born < start {
            *older.entry(block.object.requested).or_default() += 1;
        } else {
            results.push(block.object.requested);
        }
    }
    results.retain(|size| {
        let unmatched = older.get_mut(size).filter(|count| **count > 0);
        unmatched.map(|count| *count -= 1).is_some()
    });
    let stake: Bytes = results.iter().copied().sum();
    let advice = format!(
        "The call holds its arguments and results of the same sizes at once. If the results replace \
         them, donate them with jax.jit(donate_argnums=…): at least {stake} is at stake."
    );
    if_notable(moment, stake, advice).filter(|_| results.len() >= MIN_DONATED)
}

pub fn remedies(case: &OomCase, context: &AdviceContext) -> Vec<Remedy> {
    let Some(moment) = case.moment.filter(|_| !case.is_rerunnable()) else { return Vec::new() };
    let mut remedies = vec![temporaries(case)];
    if case.is(PoolKind::Xla) && has_stack(&moment.track.names, case.origin) {
        remedies.push(donation(case, moment, context.event));
    }
    remedies.extend(roles::remedies(case, context));
    remedies.into_iter().flatten().collect()
}

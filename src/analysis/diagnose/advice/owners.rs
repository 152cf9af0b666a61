//! Remedies that change the program, chosen by what filled the GPU: leaks, garbage, temporaries and
//! undonated arguments.

use gpumem_core::model::{Bytes, EventId, FastMap, MemoryKind, ObjectKind, PoolKind, Role};
use gpumem_core::store::{Alive, Moment};

use super::remedy::{AdviceContext, NOTABLE_SHARE, Remedy, live_blocks};
use super::roles;
use crate::diagnose::growth::growth_up_to;
use crate::oom::OomCase;
use crate::query::{StackPurpose, stack_purpose};

/// Donation is advised only if this many results match older arrays in size. One match may be
/// chance.
const MIN_DONATED: usize = 2;

fn garbage(moment: Moment) -> Option<Remedy> {
    let is_garbage = |block: &Alive| {
        moment.track.annotation(block.object.id).is_some_and(|note| note.is_garbage)
    };
    let stake: Bytes = live_blocks(moment).filter(is_garbage).map(|block| block.object.size).sum();
    let advice = format!(
        "Call gc.collect() in the loop, or break the reference cycle: {stake} is garbage that \
         Python has not yet collected."
    );
    (stake.fraction_of(moment.totals().used) >= NOTABLE_SHARE)
        .then_some(Remedy { bytes_at_stake: stake, advice })
}

/// Returns a remedy for uncollected garbage, or else for memory that accumulates across iterations.
pub fn leak(case: &OomCase, context: &AdviceContext) -> Option<Remedy> {
    let moment = case.moment.filter(|_| !case.is_rerunnable())?;
    garbage(moment).or_else(|| {
        let findings = growth_up_to(moment, context.analysis, context.event);
        let finding = findings.into_iter().find(|it| it.memory == MemoryKind::Device)?;
        let stake = finding.bytes;
        let advice = format!("{} {stake} is at stake.", finding.advice?);
        (stake.fraction_of(moment.totals().used) >= NOTABLE_SHARE)
            .then_some(Remedy { bytes_at_stake: stake, advice })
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
fn temporaries(case: &OomCase) -> Option<Remedy> {
    let stake = case.requested.filter(|_| case.temporaries.len() > 1)?;
    let advice = format!(
        "The compiled function's temporaries take {stake}. Work through its input in chunks \
         (jax.lax.map with batch_size), or under grad, recompute them with jax.checkpoint."
    );
    Some(Remedy { bytes_at_stake: stake, advice })
}

pub fn for_one_request(case: &OomCase) -> Option<String> {
    temporaries(case).map(|remedy| remedy.advice)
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
    let has_a_twin = |size: &Bytes| match older.get_mut(size) {
        Some(count @ 1..) => {
            *count -= 1;
            true
        }
        _ => false,
    };
    results.retain(has_a_twin);
    let stake: Bytes = results.iter().copied().sum();
    let advice = format!(
        "The call holds its arguments and results of the same sizes at once. If the results replace \
         them, donate them with jax.jit(donate_argnums=…): at least {stake} is at stake."
    );
    let is_notable = stake.fraction_of(moment.totals().used) >= NOTABLE_SHARE;
    (results.len() >= MIN_DONATED && is_notable).then_some(Remedy { bytes_at_stake: stake, advice })
}

pub fn remedies(case: &OomCase, context: &AdviceContext) -> Vec<Remedy> {
    let Some(moment) = case.moment.filter(|_| !case.is_rerunnable()) else { return Vec::new() };
    let mut remedies = vec![temporaries(case)];
    if case.is(PoolKind::Xla) && moment.track.names.frames(case.origin).next().is_some() {
        remedies.push(donation(case, moment, context.event));
    }
    remedies.extend(roles::remedies(case, moment, context));
    remedies.into_iter().flatten().collect()
}

//! Device memory that the program was not using at a failure, and how to get it back.

use std::cmp::Reverse;

use gpumem_core::model::{
    Bytes, FixSearch, Framework, GIB, OomBasis, OomCause, Pool, PoolKind, Verdict,
};
use itertools::Itertools;

use super::remedy::{AdviceContext, Remedy};
use crate::oom::{OomCase, SIGNIFICANT_SHARE};

/// An amount below this is ordinary slack and is not mentioned, unless it would have served the
/// request.
const MIN_NOTABLE: Bytes = Bytes::mib(64);
/// A context and the usual libraries take less than this.
const MAX_OVERHEAD: Bytes = Bytes(3 * GIB.0);

fn pending_frees(size: Bytes) -> Remedy {
    let advice = "Synchronise that stream first, or allocate on it: a stream may reuse its own \
                  pending frees.";
    let fact =
        format!("{size} of what counts as used was freed on a stream that has not got there yet.");
    Remedy { stake: size, fact, advice: advice.into() }
}

fn idle_in(
    case: &OomCase,
    pool: &Pool,
    size: Bytes,
    context: &mut AdviceContext,
) -> Option<Remedy> {
    let moment = case.moment?;
    let name = moment.track.names.text(pool.name);
    let (reason, stake, advice) = match pool.kind {
        PoolKind::Cuda if !pool.destroyed => {
            let how = if case.is_rerunnable() { "`sync`" } else { "cudaDeviceSynchronize" };
            let advice = format!("Synchronise first, with {how}.");
            ("which it releases only at a synchronisation", size, advice)
        }
        PoolKind::Torch => {
            let stake = context.holders.segments.releasable(moment, pool.name);
            let how = match case.is_rerunnable() {
                true => format!("`trim {name}`"),
                false => "torch.cuda.empty_cache()".into(),
            };
            let advice =
                format!("Empty PyTorch's cache first, with {how}: that releases up to {stake}.");
            ("which only PyTorch can use", stake, advice)
        }
        PoolKind::Xla if !case.is_rerunnable() && !pool.tuning.grows_on_demand => {
            let advice = "Set XLA_PYTHON_CLIENT_PREALLOCATE=false before JAX starts, so that it takes \
                          only what it needs.";
            ("which JAX preallocated and never releases", size, advice.into())
        }
        PoolKind::Xla => {
            let variable = case.fraction_variable().unwrap_or_default();
            let advice = format!("Give XLA less, with a lower {variable}.");
            // A script's settings for XLA are tested by replay instead.
            let is_tested = case.is_rerunnable() && *context.trial != FixSearch::NoHistory;
            ("which XLA never releases", if is_tested { Bytes::ZERO } else { size }, advice)
        }
        _ => return None,
    };
    let fact = format!("Pool {name} holds {size} idle, {reason}.");
    Some(Remedy { stake, fact, advice })
}

/// Returns a remedy if an error message shows that the process holds far more than its allocator
/// does.
pub fn other_library(case: &OomCase) -> Option<Remedy> {
    // Under vLLM the difference is the KV cache, which vLLM's own flags size.
    if case.server() == Some(Framework::Vllm) {
        return None;
    }
    let stake = case.own?.saturating_sub(case.held()?);
    let is_large = stake > MAX_OVERHEAD && stake.fraction_of(case.gpu_size()?) >= SIGNIFICANT_SHARE;
    let advice = format!(
        "Find what else in this process uses the GPU: {stake} is at stake. TensorFlow and JAX take \
         most of the GPU as they start, unless TF_FORCE_GPU_ALLOW_GROWTH=true or \
         XLA_PYTHON_CLIENT_PREALLOCATE=false is set."
    );
    let fact = format!("{stake} of this process is outside the allocator.");
    (is_large && case.basis != OomBasis::Exact).then_some(Remedy { stake, fact, advice })
}

/// Returns the remedies that recover unused memory. It also cites each amount in the verdict, even
/// one that is too small to help.
pub fn remedies(verdict: &mut Verdict, case: &OomCase, context: &mut AdviceContext) -> Vec<Remedy> {
    let mut remedies = Vec::from_iter(other_library(case));
    let is_full = verdict.cause == OomCause::DeviceFull
        || (verdict.cause == OomCause::Fragmentation && !case.is_rerunnable());
    let applies = is_full || verdict.cause == OomCause::AllocatorLimit;
    let Some(moment) = case.moment.filter(|_| applies) else { return remedies };
    let asked = case.allocator.as_ref().map(|state| state.pool);
    let would_serve = |size: Bytes| !size.is_zero() && Some(size) >= case.requested;
    let matters = |size: Bytes| size >= MIN_NOTABLE || would_serve(size);
    let pending = asked.map(|pool| moment.pending_in(pool)).filter(|&size| matters(size));
    let mut found = Vec::from_iter(pending.map(pending_frees));
    if is_full {
        for (pool, totals) in moment.pool_totals() {
            if Some(pool.name) != asked && matters(totals.idle()) {
                found.extend(idle_in(case, pool, totals.idle(), context));
            }
        }
    }
    for remedy in found.into_iter().sorted_by_key(|remedy| Reverse(remedy.stake)) {
        verdict.add_evidence([remedy.fact.clone()]);
        remedies.push(remedy);
    }
    remedies
}

pub fn private_pools(case: &OomCase) -> Option<Remedy> {
    let stake = case.unavailable.private_committed;
    if stake.fraction_of(case.gpu_size()?) < SIGNIFICANT_SHARE {
        return None;
    }
    let how = match case.server() {
        Some(Framework::Vllm) => "Capture fewer CUDA graphs, or none with --enforce-eager",
        Some(Framework::Sglang) => "Capture fewer CUDA graphs, by lowering their largest batch",
        _ => {
            "Delete the CUDA graphs or MemPools that are done with, let graphs share one pool, or \
             compile without mode=\"reduce-overhead\""
        }
    };
    let advice = format!("{how}. Their private pools hold {stake}, which nothing else may use.");
    let fact = format!("{stake} is in the private pools of CUDA graphs or MemPools.");
    Some(Remedy { stake, fact, advice })
}

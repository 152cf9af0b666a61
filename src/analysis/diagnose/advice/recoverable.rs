//! Device memory that the program was not using at a failure, and how to get it back.

use std::cmp::Reverse;

use gpumem_core::model::{Basis, Bytes, Cause, Framework, GIB, Pool, PoolKind, Trial, Verdict};
use gpumem_core::store::Moment;

use super::lever::{Lever, Scene};
use super::occasions;
use crate::oom::{Case, REAL_SHARE};
use crate::query::SegmentIndex;

/// An amount below this is ordinary slack and is not mentioned, unless it would have served the
/// request.
const WORTH_A_WORD: Bytes = Bytes::mib(64);
/// A context and the usual libraries take less than this.
const MOST_OVERHEAD: Bytes = Bytes(3 * GIB.0);

/// Device memory that was held but not in use at an OOM, such as pending frees or another pool's
/// idle memory.
struct Store {
    size: Bytes,
    /// The sentence that the verdict cites as evidence.
    fact: String,
    lever: Option<Lever>,
}

fn pending_frees(size: Bytes) -> Store {
    let advice = "Synchronise that stream first, or allocate on it: a stream may reuse its own \
                  pending frees.";
    Store {
        size,
        fact: format!(
            "{size} of what counts as used was freed on a stream that has not got there yet."
        ),
        lever: Some(Lever { stake: size, advice: advice.into() }),
    }
}

fn idle_in(
    case: &Case,
    moment: Moment,
    pool: &Pool,
    size: Bytes,
    scene: &Scene,
    segments: &mut SegmentIndex,
) -> Option<Store> {
    let name = moment.track.names.text(pool.name);
    let lever = |stake, advice: String| Some(Lever { stake, advice });
    let (reason, lever) = match pool.kind {
        PoolKind::Cuda if !pool.destroyed => {
            let how = if case.is_rerunnable() { "`sync`" } else { "cudaDeviceSynchronize" };
            let advice = format!("Synchronise first, with {how}.");
            ("whose frees count only after a synchronise", lever(size, advice))
        }
        PoolKind::Torch => {
            let stake = segments.releasable(moment, pool.name);
            let how = match case.is_rerunnable() {
                true => format!("`trim {name}`"),
                false => "torch.cuda.empty_cache()".into(),
            };
            let advice =
                format!("Empty PyTorch's cache first, with {how}: that releases up to {stake}.");
            ("which only PyTorch can use", lever(stake, advice))
        }
        PoolKind::Xla => {
            let variable = case.fraction_variable().unwrap_or_default();
            let advice = format!("Give XLA less, with a lower {variable}.");
            // If there is a history, XLA's settings are tested by replay instead.
            (
                "which XLA never releases",
                lever(size, advice).filter(|_| *scene.trial == Trial::NoHistory),
            )
        }
        _ => return None,
    };
    Some(Store { size, fact: format!("Pool {name} holds {size} idle, {reason}."), lever })
}

fn stores(
    case: &Case,
    moment: Moment,
    cause: Cause,
    scene: &Scene,
    segments: &mut SegmentIndex,
) -> Vec<Store> {
    let asked = case.allocator.as_ref().map(|state| state.pool);
    let would_serve = |size: Bytes| !size.is_zero() && Some(size) >= case.requested;
    let matters = |size: Bytes| size >= WORTH_A_WORD || would_serve(size);
    let pending = asked.map(|pool| moment.pending_in(pool)).filter(|&size| matters(size));
    let mut stores = Vec::from_iter(pending.map(pending_frees));
    if cause == Cause::DeviceFull {
        for (pool, totals) in moment.pool_totals() {
            if Some(pool.name) != asked && matters(totals.idle()) {
                stores.extend(idle_in(case, moment, pool, totals.idle(), scene, segments));
            }
        }
    }
    stores.sort_by_key(|store| Reverse(store.size));
    stores
}

/// Returns a remedy if an error message shows that the process holds far more than its allocator
/// does.
fn other_library(case: &Case) -> Option<Lever> {
    // Under vLLM the difference is the KV cache, which vLLM's own flags size.
    if occasions::server(case) == Some(Framework::Vllm) {
        return None;
    }
    let stake = case.own?.beyond(case.held()?);
    let is_large = stake > MOST_OVERHEAD && stake.share_of(case.card()?) >= REAL_SHARE;
    let advice = format!(
        "Find what else in this process uses the GPU: {stake} is at stake. TensorFlow and JAX take \
         most of the card as they start, unless TF_FORCE_GPU_ALLOW_GROWTH=true or \
         XLA_PYTHON_CLIENT_PREALLOCATE=false is set."
    );
    (is_large && case.basis != Basis::Exact).then_some(Lever { stake, advice })
}

/// Returns the remedies that recover unused memory. It also cites each amount in the verdict, even
/// one that is too small to help.
pub fn levers(
    verdict: &mut Verdict,
    case: &Case,
    scene: &Scene,
    segments: &mut SegmentIndex,
) -> Vec<Lever> {
    let mut levers = Vec::from_iter(other_library(case));
    if let Some(moment) = case.moment
        && matches!(verdict.cause, Cause::DeviceFull | Cause::AllocatorLimit)
    {
        for store in stores(case, moment, verdict.cause, scene, segments) {
            verdict.cite([store.fact]);
            levers.extend(store.lever);
        }
    }
    levers
}

pub fn private_pools(case: &Case) -> Option<Lever> {
    let stake = case.apart.private_held;
    if stake.share_of(case.card()?) < REAL_SHARE {
        return None;
    }
    let how = match occasions::server(case) {
        Some(Framework::Vllm) => "Capture fewer CUDA graphs, or none with --enforce-eager",
        Some(Framework::Sglang) => "Capture fewer CUDA graphs, by lowering their largest batch",
        _ => {
            "Delete the CUDA graphs or MemPools that are done with, let graphs share one pool, or \
             compile without mode=\"reduce-overhead\""
        }
    };
    let advice = format!("{how}. Their private pools hold {stake}, which nothing else may use.");
    Some(Lever { stake, advice })
}

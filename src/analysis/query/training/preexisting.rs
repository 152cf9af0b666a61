//! Classifies blocks that were allocated before the history begins, by their stacks or else by
//! their sizes alone.

use gpumem_core::model::{Bytes, FastMap};

use super::clues::{AllocatingCode, StackPhase};
use super::evidence::RoleEvidence;
use super::inference::{EvidenceTable, TrainingRun};
use super::optimizer;
use super::requests::TensorRequest;
use super::sizes::{SizeCounts, is_blas_workspace};

/// PyTorch's optimizers keep at most three tensors for a weight (AMSGrad, centred RMSprop). More
/// blocks of a size than that are frozen layers of the same shape.
const MOST_STATES: usize = 3;
/// The program's own thread and autograd's each have a workspace.
const BLAS_THREADS: usize = 2;

/// Returns the number of optimizer states per weight: how many retained blocks, beside the weight
/// itself, match each gradient's size. Sizes vote in proportion to their bytes.
fn states_for_each_weight(kept: &SizeCounts, gradients: &SizeCounts) -> usize {
    let mut votes = FastMap::<usize, Bytes>::default();
    for (size, count) in gradients.iter() {
        *votes.entry(kept.count(size) / count).or_default() += size * count as u64;
    }
    let copies = votes.into_iter().max_by_key(|&(copies, bytes)| (bytes, copies));
    match copies {
        Some((copies, _)) if (1..=MOST_STATES + 1).contains(&copies) => copies - 1,
        _ => 0,
    }
}

/// Classifies blocks by the gradients' sizes, for a recording that was turned on mid-run, so that
/// no earlier block has a stack. Blocks of one size cannot be told apart, but each role gets the
/// right number of them.
fn classify_by_gradients(
    run: TrainingRun,
    blocks: &[&TensorRequest],
    gradients: &SizeCounts,
    evidence: &mut EvidenceTable,
) {
    let kept = SizeCounts::of(blocks.iter().copied().filter(|block| run.keeps(block)));
    let states = states_for_each_weight(&kept, gradients);
    let mut met = FastMap::<Bytes, usize>::default();
    let mut old_gradients = gradients.clone();
    for block in blocks {
        if !run.keeps(block) {
            if old_gradients.take(block.size) {
                evidence.set(block, RoleEvidence::GradientBySize);
            }
            continue;
        }
        let weights = gradients.count(block.size);
        let rank = met.entry(block.size).or_default();
        *rank += 1;
        if *rank <= weights {
            evidence.set(block, RoleEvidence::WeightBySize);
        } else if *rank <= weights * (1 + states) {
            evidence.set(block, RoleEvidence::OptimizerStateBySize);
        } else if is_blas_workspace(block.size) && *rank <= weights * (1 + states) + BLAS_THREADS {
            evidence.set(block, RoleEvidence::BlasWorkspace);
        }
    }
}

/// Classifies blocks by the weights' sizes, for a recording whose start was dropped. Recording was
/// on, so a block without a stack came from a backward pass.
fn classify_by_weights(
    run: TrainingRun,
    blocks: &[&TensorRequest],
    weights: &SizeCounts,
    evidence: &mut EvidenceTable,
) {
    let mut without_gradient = weights.clone();
    for block in blocks {
        if without_gradient.take(block.size) {
            evidence.set(block, RoleEvidence::GradientBySize);
        } else if run.keeps(block) && is_blas_workspace(block.size) {
            evidence.set(block, RoleEvidence::BlasWorkspace);
        }
    }
}

fn classify_by_stack(
    run: TrainingRun,
    block: &TensorRequest,
    evidence: &EvidenceTable,
) -> RoleEvidence {
    let outlasts_iterations =
        run.keeps(block) && run.passes.last().is_some_and(|p| p.iteration > 1);
    match (block.clue.phase, block.clue.code) {
        (_, AllocatingCode::Buckets) => RoleEvidence::Buckets,
        (_, AllocatingCode::Gather) => RoleEvidence::Gathered,
        (_, AllocatingCode::OptimizerState) => RoleEvidence::OptimizerState,
        (StackPhase::Optimizer, _) if outlasts_iterations => RoleEvidence::OptimizerState,
        (StackPhase::Optimizer, _) => optimizer::guess(block, evidence),
        (StackPhase::Forward, _) if outlasts_iterations && is_blas_workspace(block.size) => {
            RoleEvidence::BlasWorkspace
        }
        // The block was allocated in a part of the loop whose events were not kept.
        (StackPhase::Forward | StackPhase::Loop, _)
            if outlasts_iterations && block.born > run.requests[0].born =>
        {
            RoleEvidence::Kept
        }
        (StackPhase::Forward, _) => {
            evidence.precedent(block).unwrap_or(RoleEvidence::ForwardResult)
        }
        (StackPhase::Recompute, _) => RoleEvidence::Recomputed,
        (StackPhase::Seed, _) => RoleEvidence::ShortLived,
        (StackPhase::Loop, _) => evidence.precedent(block).unwrap_or(RoleEvidence::BeforeHistory),
        (StackPhase::NoStack | StackPhase::Backward, _) => RoleEvidence::BeforeHistory,
    }
}

/// Classifies `earlier`, the blocks that one baseline restates. It must not be empty.
pub fn classify(
    run: TrainingRun,
    earlier: &[TensorRequest],
    weights: &SizeCounts,
    gradients: &SizeCounts,
    evidence: &mut EvidenceTable,
) {
    for block in earlier {
        evidence.set(block, classify_by_stack(run, block, evidence));
    }
    let is_untold = |block: &&TensorRequest| {
        matches!(block.clue.phase, StackPhase::NoStack | StackPhase::Backward)
    };
    let untold: Vec<_> = earlier.iter().filter(is_untold).collect();
    let is_layer = |block: &TensorRequest| block.clue.code == AllocatingCode::Layer;
    let seen_before = run.requests.iter().take_while(|it| it.born < earlier[0].born);
    if earlier.iter().chain(seen_before).any(is_layer) {
        classify_by_weights(run, &untold, weights, evidence);
    } else {
        classify_by_gradients(run, &untold, gradients, evidence);
    }
}

//! Classifies blocks that were allocated before the history begins, by their stacks or else by
//! their sizes alone.

use gpumem_core::model::{Bytes, FastMap};

use super::clues::{AllocatingCode, StackPhase};
use super::evidence::RoleEvidence;
use super::inference::RoleInference;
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
fn by_gradients(run: &mut RoleInference, blocks: &[&TensorRequest], gradients: &SizeCounts) {
    let kept = SizeCounts::of(blocks.iter().copied().filter(|block| run.keeps(block)));
    let states = states_for_each_weight(&kept, gradients);
    let mut met = FastMap::<Bytes, usize>::default();
    let mut old_gradients = gradients.clone();
    for block in blocks {
        if !run.keeps(block) {
            if old_gradients.take(block.size) {
                run.set(block, RoleEvidence::GradientBySize);
            }
            continue;
        }
        let weights = gradients.count(block.size);
        let rank = met.entry(block.size).or_default();
        *rank += 1;
        if *rank <= weights {
            run.set(block, RoleEvidence::WeightBySize);
        } else if *rank <= weights * (1 + states) {
            run.set(block, RoleEvidence::OptimizerStateBySize);
        } else if is_blas_workspace(block.size) && *rank <= weights * (1 + states) + BLAS_THREADS {
            run.set(block, RoleEvidence::BlasWorkspace);
        }
    }
}

/// Classifies blocks by the weights' sizes, for a recording whose start was dropped. Recording was
/// on, so a block without a stack came from a backward pass.
fn by_weights(run: &mut RoleInference, blocks: &[&TensorRequest], weights: &SizeCounts) {
    let mut without_gradient = weights.clone();
    for block in blocks {
        if without_gradient.take(block.size) {
            run.set(block, RoleEvidence::GradientBySize);
        } else if run.keeps(block) && is_blas_workspace(block.size) {
            run.set(block, RoleEvidence::BlasWorkspace);
        }
    }
}

fn by_stack(run: &RoleInference, block: &TensorRequest) -> RoleEvidence {
    let lasts = run.keeps(block) && run.passes.last().is_some_and(|last| last.iteration > 1);
    match block.clue.phase {
        _ if let Some(evidence) = RoleEvidence::of_code(block.clue.code) => evidence,
        StackPhase::Optimizer if lasts => RoleEvidence::OptimizerState,
        StackPhase::Optimizer => optimizer::guess(run, block),
        StackPhase::Forward if lasts && is_blas_workspace(block.size) => {
            RoleEvidence::BlasWorkspace
        }
        // The block was allocated in a part of the loop whose events were not kept.
        StackPhase::Forward | StackPhase::Loop if lasts && block.born > run.requests[0].born => {
            RoleEvidence::Kept
        }
        StackPhase::Forward => run.precedent(block).unwrap_or(RoleEvidence::ForwardResult),
        StackPhase::Recompute => RoleEvidence::Recomputed,
        StackPhase::Seed => RoleEvidence::ShortLived,
        StackPhase::Loop => run.precedent(block).unwrap_or(RoleEvidence::BeforeHistory),
        StackPhase::NoStack | StackPhase::Backward => RoleEvidence::BeforeHistory,
    }
}

/// Classifies `earlier`, the blocks that one baseline restates. It must not be empty.
pub fn classify(
    run: &mut RoleInference,
    earlier: &[TensorRequest],
    weights: &SizeCounts,
    gradients: &SizeCounts,
) {
    for block in earlier {
        run.set(block, by_stack(run, block));
    }
    let untold = [StackPhase::NoStack, StackPhase::Backward];
    let untold: Vec<_> = earlier.iter().filter(|it| untold.contains(&it.clue.phase)).collect();
    let is_layer = |block: &TensorRequest| block.clue.code == AllocatingCode::Layer;
    let seen_before = run.requests.iter().take_while(|it| it.born < earlier[0].born);
    if earlier.iter().chain(seen_before).any(is_layer) {
        by_weights(run, &untold, weights);
    } else {
        by_gradients(run, &untold, gradients);
    }
}

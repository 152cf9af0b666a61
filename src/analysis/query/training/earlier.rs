//! Classifies blocks that were allocated before the history begins, by their stacks or else by
//! their sizes alone.

use gpumem_core::model::{Bytes, FastMap};

use super::clues::{Maker, Work};
use super::ground::Ground;
use super::judge::{Grounds, Run};
use super::optimizer;
use super::requests::Request;
use super::sizes::{Sizes, is_blas_workspace};

/// PyTorch's optimizers keep at most three tensors for a weight (AMSGrad, centred RMSprop). More
/// blocks of a size than that are frozen layers of the same shape.
const MOST_STATES: usize = 3;
/// The program's own thread and autograd's each have a workspace.
const BLAS_THREADS: usize = 2;

/// Returns the number of optimizer states per weight: how many retained blocks, beside the weight
/// itself, match each gradient's size. Sizes vote in proportion to their bytes.
fn states_for_each_weight(kept: &Sizes, gradients: &Sizes) -> usize {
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
fn judge_by_gradients(run: Run, blocks: &[&Request], gradients: &Sizes, grounds: &mut Grounds) {
    let kept = Sizes::of(blocks.iter().copied().filter(|block| run.keeps(block)));
    let states = states_for_each_weight(&kept, gradients);
    let mut met = FastMap::<Bytes, usize>::default();
    let mut old_gradients = gradients.clone();
    for block in blocks {
        if !run.keeps(block) {
            if old_gradients.take(block.size) {
                grounds.set(block, Ground::GradientBySize);
            }
            continue;
        }
        let weights = gradients.count(block.size);
        let rank = met.entry(block.size).or_default();
        *rank += 1;
        if *rank <= weights {
            grounds.set(block, Ground::WeightBySize);
        } else if *rank <= weights * (1 + states) {
            grounds.set(block, Ground::StateBySize);
        } else if is_blas_workspace(block.size) && *rank <= weights * (1 + states) + BLAS_THREADS {
            grounds.set(block, Ground::Blas);
        }
    }
}

/// Classifies blocks by the weights' sizes, for a recording whose start was dropped. Recording was
/// on, so a block without a stack came from a backward pass.
fn judge_by_weights(run: Run, blocks: &[&Request], weights: &Sizes, grounds: &mut Grounds) {
    let mut without_gradient = weights.clone();
    for block in blocks {
        if without_gradient.take(block.size) {
            grounds.set(block, Ground::GradientBySize);
        } else if run.keeps(block) && is_blas_workspace(block.size) {
            grounds.set(block, Ground::Blas);
        }
    }
}

fn judge_by_stack(run: Run, block: &Request, grounds: &Grounds) -> Ground {
    let outlasts_iterations =
        run.keeps(block) && run.passes.last().is_some_and(|p| p.iteration > 1);
    match (block.clue.work, block.clue.maker) {
        (_, Maker::Buckets) => Ground::Buckets,
        (_, Maker::Gather) => Ground::Gathered,
        (_, Maker::OptimizerState) => Ground::State,
        (Work::Optimizer, _) if outlasts_iterations => Ground::State,
        (Work::Optimizer, _) => optimizer::guess(block, grounds),
        (Work::Forward, _) if outlasts_iterations && is_blas_workspace(block.size) => Ground::Blas,
        // The block was allocated in a part of the loop whose events were not kept.
        (Work::Forward | Work::Loop, _)
            if outlasts_iterations && block.born > run.requests[0].born =>
        {
            Ground::Kept
        }
        (Work::Forward, _) => grounds.precedent(block).unwrap_or(Ground::ForwardResult),
        (Work::Recompute, _) => Ground::Recomputed,
        (Work::Seed, _) => Ground::ShortLived,
        (Work::Loop, _) => grounds.precedent(block).unwrap_or(Ground::BeforeHistory),
        (Work::NoStack | Work::Backward, _) => Ground::BeforeHistory,
    }
}

/// Classifies `earlier`, the blocks that one baseline restates. It must not be empty.
pub fn judge(
    run: Run,
    earlier: &[Request],
    weights: &Sizes,
    gradients: &Sizes,
    grounds: &mut Grounds,
) {
    for block in earlier {
        grounds.set(block, judge_by_stack(run, block, grounds));
    }
    let is_untold = |block: &&Request| matches!(block.clue.work, Work::NoStack | Work::Backward);
    let untold: Vec<_> = earlier.iter().filter(is_untold).collect();
    let is_layer = |block: &Request| block.clue.maker == Maker::Layer;
    let seen_before = run.requests.iter().take_while(|it| it.born < earlier[0].born);
    if earlier.iter().chain(seen_before).any(is_layer) {
        judge_by_weights(run, &untold, weights, grounds);
    } else {
        judge_by_gradients(run, &untold, gradients, grounds);
    }
}

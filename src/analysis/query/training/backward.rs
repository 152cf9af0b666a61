//! Classifies the blocks that backward passes allocate: gradients, recomputed activations and
//! temporaries.

use gpumem_core::model::{Bytes, EventId, Phase};

use super::clues::{Maker, Work};
use super::ground::Ground;
use super::judge::{Grounds, Run};
use super::requests::Request;
use super::sizes::{Sizes, is_blas_workspace};

/// The event by which `backward()` had returned, if that is known.
fn return_of(run: Run, pass: usize, knows_weights: bool) -> Option<EventId> {
    let last = run.last_of(pass);
    let seed = run.members(pass).iter().rfind(|request| request.clue.work == Work::Seed);
    match seed {
        _ if last.was_refused() => None,
        Some(seed) if seed.outlives(last.born) => seed.is_ever_freed().then_some(seed.died),
        // The gradients may be gone before the next pass, so their sizes are the better evidence.
        _ if knows_weights => None,
        _ => run.start_of(pass + 1),
    }
}

/// Gives every block of a pass the evidence that applies unless it turns out to be a gradient.
fn judge_short_lived(members: &[Request], grounds: &mut Grounds) {
    let mut next_use = members.last().map_or(EventId::FIRST, |last| last.born);
    for block in members.iter().rev() {
        let ground = match block.clue.work {
            _ if block.clue.maker == Maker::Gather => Ground::Gathered,
            Work::Recompute if block.outlives(next_use) => Ground::Recomputed,
            _ => Ground::ShortLived,
        };
        grounds.set(block, ground);
        if block.clue.work != Work::Recompute {
            next_use = block.born;
        }
    }
}

/// Classifies the blocks that a finished pass left live as gradients or as cuBLAS's workspace.
fn judge_finished(run: Run, left: &[&Request], mut weights: Sizes, grounds: &mut Grounds) {
    let kept = left.iter().filter(|block| run.keeps(block)).count();
    let gradients_get_freed = kept < left.len() - kept;
    let knows_weights = !weights.is_empty();
    // The workspace is allocated at the first matrix product, so later blocks have first claim on a
    // weight's size.
    for block in left.iter().rev() {
        let may_be_workspace = run.keeps(block) && is_blas_workspace(block.size);
        let is_workspace = may_be_workspace
            && (gradients_get_freed || (knows_weights && !weights.take(block.size)));
        grounds.set(block, if is_workspace { Ground::Blas } else { Ground::Gradient });
    }
}

/// Classifies the blocks of a pass that was cut short. A block is a gradient if it has the size of
/// a weight that has no gradient yet.
fn judge_unfinished(left: &[&Request], mut weights: Sizes, grounds: &mut Grounds) {
    for block in left {
        let ground =
            if weights.take(block.size) { Ground::GradientBySize } else { Ground::Unfinished };
        grounds.set(block, ground);
    }
}

/// Classifies the blocks of all backward passes, and returns the sizes of the largest set of
/// gradients that a finished pass left.
pub fn judge(run: Run, weights: &Sizes, grounds: &mut Grounds) -> Sizes {
    let mut gradients: Vec<&Request> = Vec::new();
    let mut fullest = Sizes::default();
    for (pass, members) in run.passes_of(Phase::Backward) {
        judge_short_lived(members, grounds);
        let returned = return_of(run, pass, !weights.is_empty());
        let end = returned.unwrap_or(run.last_of(pass).born);
        let is_left = |block: &&Request| {
            block.outlives(end) && grounds.by_birth[block.born] == Ground::ShortLived
        };
        let left: Vec<_> = members.iter().filter(is_left).collect();

        // With gradient accumulation, the gradients of earlier passes are still live.
        gradients.retain(|gradient| gradient.outlives(end));
        let mut without_gradient = weights.clone();
        for gradient in &gradients {
            without_gradient.take(gradient.size);
        }
        match returned {
            Some(_) => judge_finished(run, &left, without_gradient, grounds),
            None => judge_unfinished(&left, without_gradient, grounds),
        }
        let is_gradient = |block: &&Request| {
            matches!(grounds.by_birth[block.born], Ground::Gradient | Ground::GradientBySize)
        };
        gradients.extend(left.into_iter().filter(is_gradient));
        let total: Bytes = gradients.iter().map(|gradient| gradient.size).sum();
        if !run.last_of(pass).was_refused() && total > fullest.total() {
            fullest = Sizes::of(gradients.iter().copied());
        }
    }
    fullest
}

//! Classifies the blocks that backward passes allocate: gradients, recomputed activations and
//! temporaries.

use gpumem_core::model::{Bytes, EventId, Phase, Role};

use super::clues::{AllocatingCode, StackPhase};
use super::evidence::RoleEvidence::{
    BlasWorkspace, Gathered, Gradient, GradientBySize, Recomputed, ShortLived, Unfinished,
};
use super::inference::RoleInference;
use super::requests::TensorRequest;
use super::sizes::{SizeCounts, is_blas_workspace};

/// The event by which `backward()` had returned, if that is known.
fn return_of(run: &RoleInference, pass: usize, knows_weights: bool) -> Option<EventId> {
    let last = run.last_of(pass);
    let seed = run.members(pass).iter().rfind(|request| request.clue.phase == StackPhase::Seed);
    match seed {
        _ if last.is_oom() => None,
        Some(seed) if seed.outlives(last.born) => seed.is_ever_freed().then_some(seed.died),
        // The gradients may be gone before the next pass, so their sizes are the better evidence.
        _ if knows_weights => None,
        _ => run.start_of(pass + 1),
    }
}

/// Gives every block of a pass the evidence that applies unless it turns out to be a gradient.
fn classify_short_lived(run: &mut RoleInference, members: &[TensorRequest]) {
    let mut next_use = members.last().map_or(EventId::FIRST, |last| last.born);
    for block in members.iter().rev() {
        let reason = match block.clue.phase {
            _ if block.clue.code == AllocatingCode::Gather => Gathered,
            StackPhase::Recompute if block.outlives(next_use) => Recomputed,
            _ => ShortLived,
        };
        run.set(block, reason);
        if block.clue.phase != StackPhase::Recompute {
            next_use = block.born;
        }
    }
}

/// Classifies the blocks that a finished pass left live as gradients or as cuBLAS's workspace.
fn classify_finished(run: &mut RoleInference, left: &[&TensorRequest], mut weights: SizeCounts) {
    let kept = left.iter().filter(|block| run.keeps(block)).count();
    let gradients_get_freed = kept < left.len() - kept;
    let knows_weights = !weights.is_empty();
    // The workspace is allocated at the first matrix product, so later blocks have first claim on a
    // weight's size.
    for block in left.iter().rev() {
        let may_be_workspace = run.keeps(block) && is_blas_workspace(block.size);
        let is_workspace = may_be_workspace
            && (gradients_get_freed || (knows_weights && !weights.take(block.size)));
        run.set(block, if is_workspace { BlasWorkspace } else { Gradient });
    }
}

/// Classifies the blocks of all backward passes, and returns the sizes of the largest set of
/// gradients that a finished pass left.
pub fn classify(run: &mut RoleInference, weights: &SizeCounts) -> SizeCounts {
    let mut gradients: Vec<&TensorRequest> = Vec::new();
    let mut fullest = SizeCounts::default();
    for (pass, members) in run.passes_of(Phase::Backward) {
        classify_short_lived(run, members);
        let returned = return_of(run, pass, !weights.is_empty());
        let end = returned.unwrap_or(run.last_of(pass).born);
        let is_left = |it: &&TensorRequest| it.outlives(end) && run.evidence(it) == ShortLived;
        let left: Vec<_> = members.iter().filter(is_left).collect();

        // With gradient accumulation, the gradients of earlier passes are still live.
        gradients.retain(|gradient| gradient.outlives(end));
        let mut without_gradient = weights.clone();
        for gradient in &gradients {
            without_gradient.take(gradient.size);
        }
        if returned.is_some() {
            classify_finished(run, &left, without_gradient);
        } else {
            // In a pass that was cut short, a block is a gradient if it has the size of a weight
            // that has no gradient yet.
            for block in &left {
                let is_gradient = without_gradient.take(block.size);
                run.set(block, if is_gradient { GradientBySize } else { Unfinished });
            }
        }
        gradients.extend(left.iter().filter(|it| run.evidence(it).role() == Role::Gradient));
        let total: Bytes = gradients.iter().map(|gradient| gradient.size).sum();
        if !run.last_of(pass).is_oom() && total > fullest.total() {
            fullest = SizeCounts::of(gradients.iter().copied());
        }
    }
    fullest
}

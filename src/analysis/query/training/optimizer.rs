//! Classifies the blocks that an optimizer step allocates as optimizer state or temporaries.

use gpumem_core::model::Phase;

use super::clues::AllocatingCode;
use super::evidence::RoleEvidence;
use super::inference::RoleInference;
use super::requests::TensorRequest;

/// Guesses the evidence for a block whose lifetime is inconclusive, because its step failed or no
/// request followed.
pub fn guess(run: &RoleInference, block: &TensorRequest) -> RoleEvidence {
    match (block.clue.code, run.precedent(block)) {
        (AllocatingCode::OptimizerState, _) => RoleEvidence::OptimizerState,
        (_, Some(precedent)) => precedent,
        (AllocatingCode::OptimizerUpdate, None) => RoleEvidence::Unfinished,
        (_, None) => RoleEvidence::OptimizerState,
    }
}

pub fn classify(run: &mut RoleInference) {
    for (pass, members) in run.passes_of(Phase::Optimizer) {
        let last = run.last_of(pass);
        let next_start = run.start_of(pass + 1).filter(|_| !last.is_oom());
        // If some block is never freed, the program did not exit, so its frees are real evidence.
        let frees_count = !last.is_oom() && !members.iter().all(TensorRequest::is_ever_freed);
        for block in members {
            match next_start {
                Some(start) if block.outlives(start) => {
                    run.set_precedent(block, RoleEvidence::OptimizerState)
                }
                Some(_) => run.set_precedent(block, RoleEvidence::ShortLived),
                None if !block.outlives(last.born) || (frees_count && block.is_ever_freed()) => {
                    run.set(block, RoleEvidence::ShortLived);
                }
                None => run.set(block, guess(run, block)),
            }
        }
    }
}

//! Classifies the blocks that forward passes allocate: activations, temporaries, and a few that are
//! never freed.

use gpumem_core::model::{Bytes, FastMap, OriginId, Phase};

use super::clues::{AllocatingCode, StackPhase};
use super::evidence::RoleEvidence;
use super::inference::{EvidenceTable, TrainingRun};
use super::requests::TensorRequest;
use super::sizes::is_blas_workspace;

/// Tracks the forward-pass blocks that outlive their iteration. One that is allocated once is a
/// workspace or a cache; those allocated in every iteration are activations that the program
/// retains.
struct LongLivedBlocks {
    /// For each origin, the first and the last pass in which it allocated such a block.
    passes: FastMap<OriginId, (usize, usize)>,
    /// The cuBLAS workspace sizes that have already been matched to a block.
    workspaces: Vec<Bytes>,
}

impl LongLivedBlocks {
    fn of(run: TrainingRun) -> Self {
        let mut passes = FastMap::default();
        for (pass, members) in run.passes_of(Phase::Forward) {
            if run.is_in_last_iteration(pass) {
                continue;
            }
            for block in members.iter().filter(|block| run.keeps(block)) {
                passes.entry(block.origin).or_insert((pass, pass)).1 = pass;
            }
        }
        Self { passes, workspaces: Vec::new() }
    }

    fn classify(
        &mut self,
        run: TrainingRun,
        pass: usize,
        block: &TensorRequest,
    ) -> Option<RoleEvidence> {
        // In the last iteration, outliving the backward pass is all the evidence that there can be.
        let is_last = run.is_in_last_iteration(pass);
        if !run.keeps(block) || (is_last && run.start_of(pass + 2).is_none()) {
            return None;
        }
        let is_first = run.passes[pass].iteration == 1;
        if is_first && is_blas_workspace(block.size) && !self.workspaces.contains(&block.size) {
            self.workspaces.push(block.size);
            return Some(RoleEvidence::BlasWorkspace);
        }
        let was_made_once = self.passes.get(&block.origin) == Some(&(pass, pass));
        // The second iteration is the first that could repeat the allocation, and only a third
        // shows whether that block was kept.
        let could_recur =
            run.next_forward(pass).is_some_and(|next| !run.is_in_last_iteration(next));
        (was_made_once && could_recur).then_some(RoleEvidence::Kept)
    }
}

pub fn classify(run: TrainingRun, evidence: &mut EvidenceTable) {
    let mut survivors = LongLivedBlocks::of(run);
    for (pass, members) in run.passes_of(Phase::Forward) {
        let is_trained = run.passes.get(pass + 1).is_some_and(|next| next.phase == Phase::Backward);
        let backward_start = run.start_of(pass + 1).filter(|_| is_trained);
        let last = run.last_of(pass).born;
        let mut next_failure = None;
        for block in members.iter().rev() {
            if block.is_oom() {
                next_failure = Some(block.born);
            }
            let met_failure = next_failure.is_some_and(|failure| block.outlives(failure));
            let is_batch = block.clue.phase == StackPhase::Loop
                && evidence.precedent(block) == Some(RoleEvidence::Batch);
            match backward_start {
                _ if is_batch => evidence.set(block, RoleEvidence::Batch),
                Some(start) if block.outlives(start) => {
                    evidence.set_with_precedent(block, RoleEvidence::SavedForBackward)
                }
                Some(_) if !met_failure => {
                    evidence.set_with_precedent(block, RoleEvidence::ShortLived)
                }
                _ if met_failure || block.outlives(last) => {
                    let reason = evidence.precedent(block).unwrap_or(RoleEvidence::ForwardResult);
                    evidence.set(block, reason);
                }
                _ => evidence.set(block, RoleEvidence::ShortLived),
            }
        }
        for block in members {
            let special = match block.clue.code {
                AllocatingCode::Buckets => Some(RoleEvidence::Buckets),
                AllocatingCode::Gather => Some(RoleEvidence::Gathered),
                AllocatingCode::OptimizerState => Some(RoleEvidence::OptimizerState),
                _ => survivors.classify(run, pass, block),
            };
            if let Some(reason) = special {
                evidence.set(block, reason);
            }
        }
    }
}

//! Classifies the blocks that forward passes allocate: activations, temporaries, and a few that are
//! never freed.

use gpumem_core::model::{Bytes, FastMap, OriginId, Phase};

use super::clues::StackPhase;
use super::evidence::RoleEvidence;
use super::evidence::RoleEvidence::{Batch, ForwardResult, SavedForBackward, ShortLived};
use super::inference::RoleInference;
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
    fn of(run: &RoleInference) -> Self {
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
        run: &RoleInference,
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
        let could_recur = run.next_forward(pass).is_some_and(|it| !run.is_in_last_iteration(it));
        (was_made_once && could_recur).then_some(RoleEvidence::Kept)
    }
}

pub fn classify(run: &mut RoleInference) {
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
            let precedent = || run.precedent(block);
            let is_batch = block.clue.phase == StackPhase::Loop && precedent() == Some(Batch);
            match backward_start {
                _ if is_batch => run.set(block, Batch),
                Some(start) if block.outlives(start) => run.set_precedent(block, SavedForBackward),
                Some(_) if !met_failure => run.set_precedent(block, ShortLived),
                _ if met_failure || block.outlives(last) => {
                    run.set(block, precedent().unwrap_or(ForwardResult));
                }
                _ => run.set(block, ShortLived),
            }
        }
        for block in members {
            let by_code = RoleEvidence::of_code(block.clue.code);
            if let Some(reason) = by_code.or_else(|| survivors.classify(run, pass, block)) {
                run.set(block, reason);
            }
        }
    }
}

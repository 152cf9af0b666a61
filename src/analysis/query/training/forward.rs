//! Classifies the blocks that forward passes allocate: activations, temporaries, and a few that are
//! never freed.

use gpumem_core::model::{Bytes, FastMap, OriginId, Phase};

use super::clues::{Maker, Work};
use super::ground::Ground;
use super::judge::{Grounds, Run};
use super::requests::Request;
use super::sizes::is_blas_workspace;

/// Tracks the forward-pass blocks that outlive their iteration. One that is allocated once is a
/// workspace or a cache; those allocated in every iteration are activations that the program
/// retains.
struct Survivors {
    /// For each origin, the first and the last pass in which it allocated such a block.
    passes: FastMap<OriginId, (usize, usize)>,
    /// The cuBLAS workspace sizes that have already been matched to a block.
    workspaces: Vec<Bytes>,
}

impl Survivors {
    fn of(run: Run) -> Self {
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

    fn judge(&mut self, run: Run, pass: usize, block: &Request) -> Option<Ground> {
        // In the last iteration, outliving the backward pass is all the evidence that there can be.
        let is_last = run.is_in_last_iteration(pass);
        if !run.keeps(block) || (is_last && run.start_of(pass + 2).is_none()) {
            return None;
        }
        let is_first = run.passes[pass].iteration == 1;
        if is_first && is_blas_workspace(block.size) && !self.workspaces.contains(&block.size) {
            self.workspaces.push(block.size);
            return Some(Ground::Blas);
        }
        let was_made_once = self.passes.get(&block.origin) == Some(&(pass, pass));
        // The second iteration is the first that could repeat the allocation, and only a third
        // shows whether that block was kept.
        let could_recur =
            run.next_forward(pass).is_some_and(|next| !run.is_in_last_iteration(next));
        (was_made_once && could_recur).then_some(Ground::Kept)
    }
}

pub fn judge(run: Run, grounds: &mut Grounds) {
    let mut survivors = Survivors::of(run);
    for (pass, members) in run.passes_of(Phase::Forward) {
        let is_trained = run.passes.get(pass + 1).is_some_and(|next| next.phase == Phase::Backward);
        let backward_start = run.start_of(pass + 1).filter(|_| is_trained);
        let last = run.last_of(pass).born;
        let mut next_failure = None;
        for block in members.iter().rev() {
            if block.was_refused() {
                next_failure = Some(block.born);
            }
            let met_failure = next_failure.is_some_and(|failure| block.outlives(failure));
            let is_batch =
                block.clue.work == Work::Loop && grounds.precedent(block) == Some(Ground::Batch);
            match backward_start {
                _ if is_batch => grounds.set(block, Ground::Batch),
                Some(start) if block.outlives(start) => grounds.establish(block, Ground::Saved),
                Some(_) if !met_failure => grounds.establish(block, Ground::ShortLived),
                _ if met_failure || block.outlives(last) => {
                    let ground = grounds.precedent(block).unwrap_or(Ground::ForwardResult);
                    grounds.set(block, ground);
                }
                _ => grounds.set(block, Ground::ShortLived),
            }
        }
        for block in members {
            let special = match block.clue.maker {
                Maker::Buckets => Some(Ground::Buckets),
                Maker::Gather => Some(Ground::Gathered),
                Maker::OptimizerState => Some(Ground::State),
                _ => survivors.judge(run, pass, block),
            };
            if let Some(ground) = special {
                grounds.set(block, ground);
            }
        }
    }
}

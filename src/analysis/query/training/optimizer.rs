//! Classifies the blocks that an optimizer step allocates as optimizer state or temporaries.

use gpumem_core::model::Phase;

use super::clues::Maker;
use super::ground::Ground;
use super::judge::{Grounds, Run};
use super::requests::Request;

/// Guesses the evidence for a block whose lifetime is inconclusive, because its step failed or no
/// request followed.
pub fn guess(block: &Request, grounds: &Grounds) -> Ground {
    match (block.clue.maker, grounds.precedent(block)) {
        (Maker::OptimizerState, _) => Ground::State,
        (_, Some(precedent)) => precedent,
        (Maker::OptimizerUpdate, None) => Ground::Unfinished,
        (_, None) => Ground::State,
    }
}

pub fn judge(run: Run, grounds: &mut Grounds) {
    for (pass, members) in run.passes_of(Phase::Optimizer) {
        let last = run.last_of(pass);
        let next_start = run.start_of(pass + 1).filter(|_| !last.was_refused());
        // If some block is never freed, the program did not exit, so its frees are real evidence.
        let frees_count = !last.was_refused() && !members.iter().all(Request::is_ever_freed);
        for block in members {
            match next_start {
                Some(start) if block.outlives(start) => grounds.establish(block, Ground::State),
                Some(_) => grounds.establish(block, Ground::ShortLived),
                None if !block.outlives(last.born) || (frees_count && block.is_ever_freed()) => {
                    grounds.set(block, Ground::ShortLived);
                }
                None => grounds.set(block, guess(block, grounds)),
            }
        }
    }
}

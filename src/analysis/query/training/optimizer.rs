//! What an optimizer's step makes: its state, and temporaries.

use gpumem_core::model::Phase;

use super::clues::Maker;
use super::ground::Ground;
use super::judge::{Grounds, Run};
use super::requests::Request;

/// For a block of a step that failed, or after which nothing more was asked for.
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
        // If something stays to the very end, the program did not exit, and so its frees count.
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

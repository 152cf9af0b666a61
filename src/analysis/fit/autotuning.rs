//! Leaves out the blocks that compilers allocate to autotune their kernels. They differ from run to
//! run, even at the same size, so they cannot be paired.

use gpumem_core::model::{Bytes, Role};

use super::block::{RecordedBlock, Round};
use crate::query::OwnerKey;

/// A first iteration was autotuning if it has this many times the second's requests or scratch
/// memory. Libraries that only initialise themselves add a handful.
const TUNING: f64 = 1.25;

/// Removes XLA's autotuning blocks, and returns whether there were any. XLA autotunes on its own
/// threads, which have no stacks.
pub fn drop_xla_trials(blocks: &mut Vec<RecordedBlock>) -> bool {
    let all = blocks.len();
    if blocks.iter().any(|block| block.stack != OwnerKey::default()) {
        blocks.retain(|block| block.stack != OwnerKey::default() || block.freed.is_none());
    }
    blocks.len() < all
}

/// Returns the blocks of an iteration's forward and backward passes.
fn passes<'a>(blocks: &'a [RecordedBlock], round: &Round) -> &'a [RecordedBlock] {
    let blocks = &blocks[round.blocks.clone()];
    &blocks[..blocks.iter().take_while(|block| block.is_in_pass()).count()]
}

/// Replaces the first iteration's passes with the second's if the first was autotuning, and returns
/// whether it did. Long-lived blocks of the first are kept.
///
/// torch.compile and `cudnn.benchmark` autotune in the middle of the first passes, under their
/// stacks, so those blocks cannot be picked out.
pub fn replace_first_passes(blocks: &mut Vec<RecordedBlock>, rounds: &mut [Round]) -> bool {
    let Some(number) = rounds.iter().position(|round| round.is_iteration) else { return false };
    let [first, second, ..] = &rounds[number..] else { return false };
    let compiling = passes(blocks, first);
    let steady = passes(blocks, second);
    let [start, ..] = compiling else { return false };
    let Some((like_start, like_end)) = steady.first().zip(steady.last()) else { return false };
    let scratch = |blocks: &[RecordedBlock]| -> Bytes {
        blocks.iter().filter(|block| block.is_scratch).map(|block| block.size).sum()
    };
    let has_compiled = compiling.len() as f64 > steady.len() as f64 * TUNING;
    let has_benchmarked =
        compiling.len() > steady.len() && scratch(compiling) > scratch(steady).scaled(TUNING);
    if first.trains != second.trains || !(has_compiled || has_benchmarked) {
        return false;
    }
    let shift = like_start.made - start.made;
    let after_passes = blocks[first.blocks.start + compiling.len()].made;
    let mut replacement = Vec::new();
    for block in steady {
        // The gradients last through the first step of the optimizer, however long that is.
        let outlives = |freed| freed > like_end.made && block.role == Some(Role::Gradient);
        let moved = |freed: usize| {
            if outlives(freed) { like_start.made - 1 } else { (freed - shift).min(after_passes) }
        };
        if let Some(freed) = block.freed {
            let made = block.made - shift;
            replacement.push(RecordedBlock { made, freed: Some(moved(freed)), ..*block });
        }
    }
    let lasts = |block: &&RecordedBlock| block.freed.is_none_or(|freed| freed > like_end.made);
    replacement.extend(compiling.iter().filter(lasts));
    replacement.sort_by_key(|block| block.made);

    let replaced = first.blocks.start..first.blocks.start + compiling.len();
    let renumbered =
        |at: usize| if at > replaced.start { at + replacement.len() - replaced.len() } else { at };
    for round in rounds {
        round.blocks = renumbered(round.blocks.start)..renumbered(round.blocks.end);
    }
    blocks.splice(replaced, replacement);
    true
}

//! Predicts the one block into which XLA packs all the temporaries of a compiled function.
//!
//! XLA lays it out anew for each size. While gradients dominate it, activations fit between them,
//! so it may not grow at all at small sizes, and then grow in full proportion.

use super::block::{RecordedBlock, SizeSample};
use super::growth::{BlockGrowth, GrowthCurve};
use super::run::RecordedRun;

/// Three runs whose sizes are within this factor are taken to have been chosen to reveal a curve.
const CLOSE_SIZES: f64 = 4.0;

/// Returns whether block `number` holds a function's temporaries. A call allocates its results and
/// then this block, which is the only one freed before the next call.
pub fn is_temporaries_block(run: &RecordedRun, number: usize) -> bool {
    let block = &run.blocks[number];
    let mut later = run.blocks[number + 1..].iter();
    let is_last_of_call = |next: &RecordedBlock| next.origin != block.origin || block.is_scratch;
    run.is_xla()
        && number > 0
        && run.blocks[number - 1].origin == block.origin
        && later.next().is_none_or(is_last_of_call)
        && block.freed.is_some_and(|freed| {
            later.take_while(|next| next.made < freed).all(|next| next.origin != block.origin)
        })
}

/// Extrapolates the block from `seen`, which is in order of size. Only the largest runs show how it
/// continues.
pub fn growth(seen: &[SizeSample]) -> BlockGrowth {
    let in_proportion = GrowthCurve::in_proportion(seen[seen.len() - 1], 1);
    let [.., smaller, larger] = *seen else { return BlockGrowth::doubtful(in_proportion) };
    let as_tensor = GrowthCurve::of_tensor(&[smaller, larger]);
    if let Some(curve) = as_tensor.filter(|curve| curve.power() == 1) {
        return BlockGrowth::certain(curve);
    }
    let parabola = match *seen {
        [.., first, _, _] if larger.size <= first.size * CLOSE_SIZES => {
            GrowthCurve::parabola([first, smaller, larger])
        }
        _ => None,
    };
    let line = Some(GrowthCurve::through(smaller, larger, 1)).filter(GrowthCurve::is_plausible);
    let flat = (larger.bytes < smaller.bytes).then_some(GrowthCurve::flat(larger.bytes));
    let likely = parabola.or(line).or(flat).unwrap_or(in_proportion);
    BlockGrowth::doubtful(likely).or_between([likely, in_proportion])
}

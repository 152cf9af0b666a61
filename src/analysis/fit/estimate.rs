//! Estimates each block's growth from its role when there is only one run, and adds the blocks that
//! a failed run did not reach.

use gpumem_core::model::{Phase, Role};
use itertools::Itertools;

use super::block::{RecordedBlock, SizeSample};
use super::error::FitError;
use super::growth::{BlockGrowth, GrowthCurve};
use super::plan::ScalableBlock;
use super::reduction::{self, ReductionBuffer};
use super::run::{RecordedRun, WeightSizes};

/// How much more a failed pass would have held at its peak than at the failure, as a share: the
/// likely value and the maximum. A backward pass begins near its peak, but a forward pass may fail
/// anywhere.
const REST_OF_FORWARD: (f64, f64) = (0.3, 1.0);
const REST_OF_BACKWARD: (f64, f64) = (0.0, 0.25);
/// The most weight-sized copies in a backward pass. Recomputation makes a cast of the weight, and
/// the gradient exists at two precisions.
const COPIES_IN_BACKWARD: f64 = 3.0;
/// Adam keeps two averages of each parameter.
const STATES: f64 = 2.0;

fn may_grow(block: &RecordedBlock) -> bool {
    match block.role {
        Some(Role::Activation | Role::Input | Role::Output) => true,
        Some(Role::Temporary | Role::Other) => block.is_in_pass(),
        _ => false,
    }
}

pub fn growths(run: &RecordedRun) -> Result<Vec<BlockGrowth>, FitError> {
    if let Some(reason) = run.analysis.why_no_roles() {
        return Err(FitError::NoRoles(reason.to_string()));
    }
    if !run.blocks.iter().any(may_grow) {
        return Err(FitError::NoActivations(run.size));
    }
    let weights = WeightSizes::of(run);
    let mut growths = Vec::new();
    for pass in run.blocks.chunk_by(|a, b| a.phase == b.phase) {
        let counts = pass.iter().filter(|block| may_grow(block)).counts_by(|block| block.size);
        for (number, block) in pass.iter().enumerate() {
            let seen = SizeSample::new(run.size, block.size);
            let flat = GrowthCurve::flat(seen.bytes);
            let growing = GrowthCurve::in_proportion(seen, 1);
            let columns = reduction::columns(block, pass.get(number + 1));
            let reduction = columns.and_then(|columns| ReductionBuffer::of(&[seen], columns, 1));
            let is_multiple = block.size.0.is_multiple_of(run.size);
            growths.push(match (reduction, weights.count_matching(block.size)) {
                _ if !may_grow(block) => BlockGrowth::certain(flat),
                (Some(reduction), _) => BlockGrowth::of_reduction(reduction),
                (_, 1..) if !is_multiple => BlockGrowth::certain(flat),
                // Mixed precision casts each weight once per pass. Any further blocks of that size
                // scale with the batch.
                (_, like @ 1..) => {
                    let copied = like as f64 / counts[&block.size] as f64;
                    let is_backward = block.phase == Some(Phase::Backward);
                    let most_copied = copied * if is_backward { COPIES_IN_BACKWARD } else { 1.0 };
                    let likely = if copied >= 1.0 { flat } else { growing };
                    let extremes = [GrowthCurve::partly_fixed(seen, most_copied.min(1.0)), growing];
                    BlockGrowth::certain(likely).or_between(extremes)
                }
                (_, 0) if is_multiple && !block.is_scratch => BlockGrowth::certain(growing),
                (_, 0) if block.is_scratch => {
                    BlockGrowth::doubtful(growing).or_between([flat, growing])
                }
                (_, 0) => BlockGrowth::certain(flat).or_between([flat, growing]),
            });
        }
    }
    Ok(growths)
}

/// Guesses the blocks that a run would have gone on to allocate, had it not failed in its first
/// iteration or in new work. `planned` holds the run's own blocks.
pub fn unreached(run: &RecordedRun, planned: &[ScalableBlock]) -> Vec<ScalableBlock> {
    let is_cut_short = run.unfinished.is_some() || (run.ends_in_new_work && run.has_failed());
    let Some(last) = planned.last().filter(|_| is_cut_short) else { return Vec::new() };
    let alive = || planned.iter().filter(|it| it.block.freed.is_none());
    let held_by = |role| -> f64 {
        alive().filter(|it| it.block.role == Some(role)).map(|it| it.block.size.0 as f64).sum()
    };
    let mut added = Vec::new();
    let mut add = |role, likely: GrowthCurve, most: GrowthCurve| {
        let made = last.block.made + 1 + added.len();
        let block =
            RecordedBlock { role: Some(role), made, freed: None, is_scratch: false, ..last.block };
        let growth = BlockGrowth::certain(likely).or_between([GrowthCurve::flat(0.0), most]);
        added.push(ScalableBlock { block, growth, is_guess: true });
    };
    if run.unfinished.is_some() {
        let weights = held_by(Role::Parameter);
        let states = GrowthCurve::flat(weights * STATES - held_by(Role::Optimizer));
        add(Role::Optimizer, states, states);
        // Gradients mostly take the place of activations, unless they are accumulated.
        let missing = GrowthCurve::flat(weights - held_by(Role::Gradient));
        add(Role::Gradient, GrowthCurve::flat(0.0), missing);
    }
    let growing = alive().filter(|it| it.growth.power() > 0).map(|it| it.block.size).sum();
    let growing = GrowthCurve::in_proportion(SizeSample::new(run.size, growing), 1);
    let (likely, most) = match last.block.phase {
        Some(Phase::Backward) => REST_OF_BACKWARD,
        Some(Phase::Optimizer) => (0.0, 0.0),
        _ => REST_OF_FORWARD,
    };
    add(Role::Activation, growing.scaled(likely), growing.scaled(most));
    added
}

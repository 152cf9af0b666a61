//! Predicts a program's memory use at other sizes, such as a larger batch size or sequence length.
//! It pairs the blocks of small runs, extrapolates each block's bytes, and replays the requests
//! through the allocator.

mod answer;
mod autotuning;
mod block;
mod breakdown;
mod budget;
mod error;
mod estimate;
mod extrapolation;
mod growth;
mod leak;
mod loops;
mod pairing;
mod plan;
mod predicted;
mod real_runs;
mod reduction;
mod remarks;
mod run;
mod search;
mod trimming;
mod xla_temporaries;

use gpumem_core::model::DryRunNotes;
use gpumem_core::store::History;
use itertools::Itertools;

use self::budget::MemoryBudget;
pub use self::error::FitError;
use self::extrapolation::Extrapolation;
pub use self::loops::{LoopProgress, loop_progress};
use self::plan::{ScalableBlock, ScalableWorkload};
pub use self::real_runs::{ProgramRunner, SizedRunResult, run_and_predict, verify};
use self::run::RecordedRun;
pub use self::search::{MAX_SIZE, parse_size};
use super::whatif::WhatIfQuestion;
use crate::diagnose::dry_run_notes;

/// Where iterations cannot be identified, runs whose lengths differ by more than this factor had
/// different numbers of them.
const LIKE_LENGTH: f64 = 1.1;

/// A model of a program's memory use, built from recorded runs, that predicts whether it fits at
/// any other size, such as a larger batch.
pub struct SizePredictor {
    /// The recorded runs, in order of size.
    runs: Vec<RecordedRun>,
    /// The index of the run whose requests are replayed.
    main: usize,
    plan: ScalableWorkload,
    budget: MemoryBudget,
    /// How much more the largest forward pass allocated than the smallest, as a share, if input
    /// shapes vary between iterations.
    shape_variation: Option<f64>,
    /// Whether some tensors grow with a higher power of the size.
    is_superlinear: bool,
    /// The warning about a run whose used memory keeps rising.
    leak: Option<String>,
    dry_run: Option<DryRunNotes>,
}

/// Chooses the run to replay. The largest has seen most of what libraries do only at larger sizes,
/// but the first iteration is atypical, so a run with several iterations is preferred.
fn main_run(runs: &[RecordedRun]) -> Option<usize> {
    runs.iter().position_max_by_key(|run| (run.iterations > 1, run.size))
}

fn cut_to_like_lengths(runs: &mut [RecordedRun]) {
    let lengths = || runs.iter().map(|run| run.blocks.len());
    let Some((shortest, longest)) = lengths().minmax().into_option() else { return };
    let was_stopped = runs.iter().any(|run| run.interruption().is_some());
    let are_unlike = was_stopped || longest as f64 > shortest as f64 * LIKE_LENGTH;
    if are_unlike && runs.iter().all(|run| run.iterations == 0) {
        for run in runs {
            run.cut_to(shortest);
        }
    }
}

impl SizePredictor {
    /// Builds the predictor from recorded histories, each with the size that it was run at.
    pub fn new(
        histories: Vec<(u64, History)>,
        question: &WhatIfQuestion,
    ) -> Result<Self, FitError> {
        if let Some(size) = histories.iter().map(|(size, _)| *size).duplicates().next() {
            return Err(FitError::SameSize(size));
        }
        let dry_run = dry_run_notes(histories.iter().flat_map(|(_, history)| &history.tracks));
        let runs = histories.into_iter().map(|(size, history)| RecordedRun::of(size, history));
        let mut runs: Vec<_> = runs.try_collect()?;
        runs.sort_by_key(|run| run.size);
        // If two complete runs are available, one that failed early only shows how much memory is
        // available.
        let is_mere_witness = |run: &mut RecordedRun| run.has_failed() && run.unfinished.is_some();
        let has_two_whole = runs.iter().filter(|run| run.unfinished.is_none()).count() > 1;
        let witnesses: Vec<_> =
            runs.extract_if(.., |run| has_two_whole && is_mere_witness(run)).collect();
        // Some users have only a failed run, so that is accepted by itself.
        let is_alone = runs.len() == 1;
        for run in runs.iter().filter(|run| !(is_alone && run.has_failed())) {
            if let Some(reason) = run.unfinished {
                return Err(FitError::NoWholeIteration { size: run.size, reason });
            }
        }
        cut_to_like_lengths(&mut runs);
        let main = main_run(&runs).ok_or(FitError::NoRuns)?;
        let run = &runs[main];
        let Extrapolation { growths, shape_variation, is_superlinear } = if is_alone {
            Extrapolation {
                growths: estimate::growths(run)?,
                shape_variation: extrapolation::shape_variation(run),
                is_superlinear: false,
            }
        } else {
            extrapolation::extrapolate(run, &runs)?
        };
        let planned = |(&block, growth)| ScalableBlock { block, growth, is_guess: false };
        let mut blocks: Vec<_> = run.blocks.iter().zip(growths).map(planned).collect();
        blocks.extend(estimate::unreached(run, &blocks));
        let mut plan = ScalableWorkload::of(run, blocks);
        // The peak comes in the second iteration, on top of the optimizer's state.
        if run.iterations == 1 && !run.ends_in_new_work {
            plan = plan.prolonged(run, 2).unwrap_or(plan);
        }
        let failed = runs.iter().chain(&witnesses).filter(|run| run.has_failed());
        let reference = failed.min_by_key(|run| run.size).unwrap_or(run);
        if witnesses.iter().any(|it| it.size == reference.size) {
            pairing::check_failed_run(reference, &runs)?;
        }
        let budget = MemoryBudget::of(reference, question)?;
        let leak = runs.iter().chain(&witnesses).find_map(leak::warning);
        Ok(Self { runs, main, plan, budget, shape_variation, is_superlinear, leak, dry_run })
    }

    /// Takes the memory budget from a run that ran out of memory, which shows the budget however
    /// incomplete it is.
    pub fn learn_from_failure(
        &mut self,
        size: u64,
        history: History,
        question: &WhatIfQuestion,
    ) -> Result<(), FitError> {
        let run = RecordedRun::of(size, history)?;
        self.budget = MemoryBudget::of(&run, question)?;
        self.leak = self.leak.take().or_else(|| leak::warning(&run));
        Ok(())
    }

    /// Returns whether a real run on the recorded GPU could have the memory budget that is asked
    /// about.
    pub fn is_within_recorded_gpu(&self) -> bool {
        self.budget.bounds.gpu.is_some()
    }

    /// Returns the environment variable and value that a real run needs to match `question`.
    pub fn settings_for(&self, question: &WhatIfQuestion) -> Option<(String, String)> {
        let is_changed =
            question.asked.is_some() || question.limit.is_some() || question.share.is_some();
        self.budget.assignment(self.run().workload.caches[0].xla).filter(|_| is_changed)
    }

    fn run(&self) -> &RecordedRun {
        &self.runs[self.main]
    }
}

#[cfg(test)]
mod tests;

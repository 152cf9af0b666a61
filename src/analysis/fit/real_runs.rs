//! Chooses the sizes at which to run the real program: first to build a prediction, and then to
//! verify it.

use anyhow::{Result, bail};
use gpumem_core::model::{FitReport, VerificationRun};
use gpumem_core::store::History;
use itertools::Itertools;

use super::SizePredictor;
use crate::query::figures;
use crate::whatif::WhatIfQuestion;

/// The default sizes, which are small enough for nearly any GPU. At 1 and 2, libraries take code
/// paths that they take at no other size.
const USUAL_SIZES: [u64; 2] = [4, 8];
/// The most runs that are made for a prediction. A JAX program may need them all, since its
/// temporaries grow steadily only at larger sizes.
const MOST_RUNS: usize = 6;
/// The most verification runs. After this many failures, the prediction is of no use.
const MOST_CHECKS: usize = 3;
/// Once the safe size has failed too, each further check is lower by one part in this many.
const STEP_DOWN: u64 = 10;

/// The result of running the user's program at one problem size, such as a batch size: its recorded
/// history, and whether it fitted in memory.
pub struct SizedRunResult {
    pub history: History,
    pub fits: bool,
}

/// Runs the user's program at the problem sizes that the `fit` command chooses.
pub trait ProgramRunner {
    /// Runs the program once. `settings` is an environment variable and its value.
    fn run(&mut self, size: u64, settings: Option<(&str, &str)>) -> Result<SizedRunResult>;
    /// Tells the user that a run failed and is skipped, or returns the problem if it must end the
    /// whole search.
    fn go_on_after(&self, problem: anyhow::Error) -> Result<()>;
}

/// The histories of the real runs that `fit` has made so far, each with its problem size.
#[derive(Default)]
struct CollectedRuns {
    fitting: Vec<(u64, History)>,
    /// The smallest run that ran out of memory.
    failed: Option<(u64, History)>,
}

impl CollectedRuns {
    /// Runs the program at `size`, and returns whether it fitted.
    fn add(&mut self, runner: &mut dyn ProgramRunner, size: u64) -> Result<bool> {
        let SizedRunResult { history, fits } = runner.run(size, None)?;
        if fits {
            self.fitting.push((size, history));
        } else {
            self.failed = Some((size, history));
        }
        Ok(fits)
    }

    fn predictor(&self, question: &WhatIfQuestion) -> Result<SizePredictor> {
        let mut predictor = SizePredictor::new(self.fitting.clone(), question)?;
        if let Some((size, history)) = self.failed.clone() {
            predictor.learn_from_failure(size, history, question)?;
        }
        Ok(predictor)
    }
}

/// Runs the program at the sizes `asked` for, and builds a predictor. If there are none, it starts
/// with the default sizes, goes lower if they fail, and goes higher if they leave the growth
/// uncertain.
pub fn run_and_predict(
    runner: &mut dyn ProgramRunner,
    asked: &[u64],
    question: &WhatIfQuestion,
) -> Result<SizePredictor> {
    let sizes = if asked.is_empty() { &USUAL_SIZES } else { asked };
    let sizes: Vec<_> = sizes.iter().copied().sorted().dedup().collect();
    let mut runs = CollectedRuns::default();
    for &size in &sizes {
        if !runs.add(runner, size)? {
            break;
        }
    }
    let mut lowest = sizes[0];
    while asked.is_empty() && runs.fitting.len() < USUAL_SIZES.len() && lowest > 1 {
        lowest /= 2;
        runs.add(runner, lowest)?;
    }
    if runs.fitting.is_empty() {
        bail!(
            "the program ran out of memory even at size {lowest}; `gpumem-tui run` says what \
             filled the GPU"
        );
    }
    let mut predictor = runs.predictor(question)?;
    if !asked.is_empty() {
        return Ok(predictor);
    }
    for _ in USUAL_SIZES.len()..MOST_RUNS {
        let may_fit = |&size: &u64| runs.failed.as_ref().is_none_or(|(failed, _)| size < *failed);
        let Some(size) = predictor.size_that_would_settle_doubt().filter(may_fit) else { break };
        match runs.add(runner, size).and_then(|_| runs.predictor(question)) {
            Ok(better) => predictor = better,
            // The program may not allow that size, which is no reason to lose the answer.
            Err(problem) => {
                runner.go_on_after(problem)?;
                break;
            }
        }
    }
    Ok(predictor)
}

/// Checks the prediction by running the largest predicted size. If that fits, the next size is run
/// too; if not, smaller sizes are run until one fits.
///
/// `fit.verified` must start empty, and keeps the runs that were made before an error.
pub fn verify(
    runner: &mut dyn ProgramRunner,
    predictor: &SizePredictor,
    question: &WhatIfQuestion,
    fit: &mut FitReport,
) -> Result<()> {
    if !predictor.is_within_recorded_gpu() {
        bail!("the answer is not for a GPU of this one's size, so it cannot be verified");
    }
    let settings = predictor.settings_for(question);
    let settings = settings.as_ref().map(|(variable, value)| (variable.as_str(), value.as_str()));
    let mut check = |size| -> Result<VerificationRun> {
        let SizedRunResult { history, fits } = runner.run(size, settings)?;
        Ok(VerificationRun { size, fits, peak_committed: figures(&history).peak_committed })
    };
    let Some(largest) = fit.largest else {
        bail!("the GPU's capacity was not seen, so there is no answer to verify; pass --limit");
    };
    let safe = fit.safe;
    let verified = &mut fit.verified;
    verified.push(check(largest.max(1))?);
    if verified[0].fits {
        verified.push(check(verified[0].size + 1)?);
    }
    while let Some(&VerificationRun { size, fits: false, .. }) = verified.last() {
        let lower = safe.filter(|&safe| safe < size).unwrap_or(size - size.div_ceil(STEP_DOWN));
        if verified[0].fits || verified.len() == MOST_CHECKS || lower == 0 {
            break;
        }
        verified.push(check(lower)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests;

//! Writes a prediction's warnings and notes: what it cannot promise, and what it left out.

use gpumem_core::model::{Phase, Role, SizePrediction, text};
use itertools::Itertools;

use super::SizePredictor;
use super::run::RecordedRun;
use crate::whatif::WorkloadDetail;

/// If the growth of at least this share of the peak is uncertain, the user is warned, since the
/// answer may be off by as much.
pub const NOTABLE_DOUBT: f64 = 0.05;
const MOST_NAMED: usize = 6;

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn about_lone_run(run: &RecordedRun) -> Vec<String> {
    let mut warnings = vec![
        "One run cannot show how anything grows. Activations, inputs and temporaries are taken to \
         grow in proportion, as with a batch but not with a length or a resolution. Two small runs \
         do far better: gpumem-tui fit -- PROGRAM {}"
            .to_owned(),
    ];
    if run.ends_in_new_work && run.has_failed() {
        let warning = "The run failed in a pass that was unlike the earlier ones. The low end supposes \
                       that it was half way; if it was less, so is the answer.";
        warnings.push(warning.into());
    }
    let last_phase = run.blocks.last().and_then(|block| block.phase);
    let guess = match last_phase.filter(|_| run.unfinished.is_some()) {
        None => return warnings,
        Some(Phase::Backward | Phase::Optimizer) => "The run failed in its first iteration.",
        Some(_) => {
            "The run failed in its first forward pass. The low end supposes that it was half way; \
             if it was less, so is the answer."
        }
    };
    warnings.push(format!("{guess} The optimizer's state is taken to be Adam's at most."));
    warnings
}

impl SizePredictor {
    fn about_growth(&self, size: u64) -> Option<String> {
        let doubtful = self.doubtful_share(size);
        let share = percent(doubtful);
        let packing = match self.run().is_xla() {
            true => " XLA lays out a function's temporaries anew for each size.",
            false => "",
        };
        match self.runs.len() {
            1 => None,
            _ if self.shape_variation.is_some() => None,
            2 if self.is_superlinear => Some(
                "Two runs cannot show whether growth is linear, and here it seems not: some \
                 tensors grew with a higher power of the size, and are taken to go on so. A third \
                 run would confirm it."
                    .into(),
            ),
            _ if doubtful < NOTABLE_DOUBT => None,
            2 => Some(format!(
                "Two runs cannot show whether growth is linear: up to {share} of the peak did not \
                 grow in proportion to the size.{packing} Add a third run, nearer the answer."
            )),
            _ => Some(format!(
                "Up to {share} of the peak follows no line or power through all the runs.{packing} \
                 The nearer a run is to the answer, the better that is."
            )),
        }
    }

    pub(super) fn warnings(&self, size: u64, unlucky: &[u64]) -> Vec<String> {
        let run = self.run();
        let mut warnings = if self.runs.len() == 1 { about_lone_run(run) } else { Vec::new() };
        warnings.extend(self.shape_variation.map(|spread| {
            format!(
                "Shapes vary between iterations: one forward pass kept {} more than another. The \
                 answer holds for the largest inputs that were seen, so put the largest of all \
                 first, or pad to it.",
                percent(spread)
            )
        }));
        warnings.extend(self.about_growth(size));
        warnings.extend(self.leak.clone());
        let mut warn = |applies: bool, words: &str| warnings.extend(applies.then(|| words.into()));
        warn(
            self.budget.is_lower_bound,
            "The failed run hit a limit that is not recorded, so more may fit. --limit sets the \
             real one.",
        );
        warn(
            run.trains() && !run.analysis.stages().any(|(it, _)| it.phase == Phase::Optimizer),
            "No step of an optimizer was seen, so its state is not counted. Record a longer run.",
        );
        let sizes = text::list(unlucky.iter().map(u64::to_string), MOST_NAMED);
        warn(
            !unlucky.is_empty(),
            &format!("Some smaller sizes fail in a replay, by an unlucky layout: {sizes}."),
        );
        let growing = self.plan.blocks.iter().filter(|it| it.growth.power() > 0);
        warn(
            growing.map(|it| it.block.role).contains(&Some(Role::Parameter)),
            "The parameters differ between the runs, and are taken to grow with the size. If they \
             should not, the runs are of different models.",
        );
        if let Some(run) = self.runs.iter().find(|it| it.has_replay_mismatch && !it.has_autotuned) {
            warnings.push(format!(
                "A replay of the run at size {} does not match its recording, so the replays of \
                 other sizes may be off too.",
                run.size
            ));
        }
        if self.runs.iter().any(|run| run.track().gaps > 0) {
            warnings
                .push("Events are missing from a run, so its requests are not all there.".into());
        }
        warnings
    }

    pub(super) fn notes(&self, predictions: &[SizePrediction]) -> Vec<String> {
        let run = self.run();
        let mut notes = self.budget.notes.clone();
        let kept = run.whole_iterations().count();
        if run.iterations == 1 {
            notes.push("Only one iteration is whole, so the replay repeats it.".into());
        } else if kept < run.iterations {
            let all = text::count(run.iterations, "iteration");
            notes.push(format!("The replay has the first {kept} of the run's {all}."));
        }
        let mut note = |applies: bool, words: &str| notes.extend(applies.then(|| words.into()));
        note(
            kept > 0 && !run.trains(),
            "No backward pass was seen, so this is the size for inference.",
        );
        note(
            run.workload.detail == WorkloadDetail::PlainRequests,
            "No framework's allocator served these requests. Expandable segments stand in for the \
             driver.",
        );
        note(
            run.is_xla(),
            "Near its limit XLA recomputes values to save memory, so a larger size may still run, \
             more slowly.",
        );
        note(
            run.begins_late(),
            "The history begins late, so the replay starts from the cache as that run had left it.",
        );
        note(
            run.has_autotuned,
            "What a compiler or cuDNN allocates to time its kernels is left out.",
        );
        let goes_without = |it: &SizePrediction| {
            it.fits == Some(true) && Some(it.peak_requested) > it.peak_committed
        };
        note(
            run.uses_convolutions() && predictions.iter().any(goes_without),
            "Where a size fits with more requested than committed, a convolution could not get its \
             workspace. cuDNN then takes another algorithm, which may be slower.",
        );
        note(run.has_other_tracks(), "Of several devices or processes, this is the fullest.");
        notes
    }
}

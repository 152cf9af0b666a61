//! Predicts a run at other sizes: pairs the blocks of small runs, extends each, and replays them
//! through the allocator.

mod answer;
mod block;
mod breakdown;
mod campaign;
mod error;
mod estimate;
mod extension;
mod growth;
mod leak;
mod loops;
mod pairing;
mod plan;
mod predicted;
mod reduction;
mod remarks;
mod room;
mod run;
mod search;
mod temporaries;
mod trimming;
mod tuning;
mod weights;

use gpumem_core::store::History;
use itertools::Itertools;

pub use self::campaign::{Ran, Runner, survey, verify};
pub use self::error::FitError;
use self::extension::Extension;
use self::growth::Outlook;
pub use self::loops::{Headway, headway};
use self::plan::{Plan, Planned};
use self::room::Room;
use self::run::Run;
pub use self::search::{MOST_SIZE, parse_size};
use super::whatif::{LARGEST_REQUEST, Outcome, Question, Served, Stage};

/// Where iterations cannot be told, runs that differ in length by more than this had different
/// numbers of them.
const LIKE_LENGTH: f64 = 1.1;

/// All that is needed to predict any size.
pub struct Forecast {
    /// In order of size.
    runs: Vec<Run>,
    /// The position of the one whose requests are replayed.
    main: usize,
    plan: Plan,
    room: Room,
    spread: Option<f64>,
    bends: bool,
    /// The warning about a run whose used memory keeps rising.
    leak: Option<String>,
}

/// The largest has met most of what libraries do only at larger sizes. But the first iteration is
/// not like the others, so a run that has more comes first.
fn main_run(runs: &[Run]) -> Option<usize> {
    runs.iter().position_max_by_key(|run| (run.iterations > 1, run.size))
}

fn cut_to_like_lengths(runs: &mut [Run]) {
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

impl Forecast {
    /// Each history comes with the size that it was run at.
    pub fn new(histories: Vec<(u64, History)>, question: &Question) -> Result<Self, FitError> {
        if let Some(size) = histories.iter().map(|(size, _)| *size).duplicates().next() {
            return Err(FitError::SameSize(size));
        }
        let runs = histories.into_iter().map(|(size, history)| Run::of(size, history));
        let mut runs: Vec<_> = runs.try_collect()?;
        runs.sort_by_key(|run| run.size);
        // Beside runs that are enough by themselves, a failed one only says how much room there is.
        let is_mere_witness = |run: &mut Run| run.has_failed() && run.unfinished.is_some();
        let has_two_whole = runs.iter().filter(|run| run.unfinished.is_none()).count() > 1;
        let witnesses: Vec<_> =
            runs.extract_if(.., |run| has_two_whole && is_mere_witness(run)).collect();
        // A failure is all that some users have, so by itself it will do.
        let is_alone = runs.len() == 1;
        for run in runs.iter().filter(|run| !(is_alone && run.has_failed())) {
            if let Some(reason) = run.unfinished {
                return Err(FitError::NoWholeIteration { size: run.size, reason });
            }
        }
        cut_to_like_lengths(&mut runs);
        let main = main_run(&runs).ok_or(FitError::NoRuns)?;
        let run = &runs[main];
        let Extension { growths, spread, bends } = if is_alone {
            Extension {
                growths: estimate::growths(run)?,
                spread: extension::spread(run),
                bends: false,
            }
        } else {
            extension::extend(run, &runs)?
        };
        let planned = |(&block, growth)| Planned { block, growth, is_guess: false };
        let mut blocks: Vec<_> = run.blocks.iter().zip(growths).map(planned).collect();
        blocks.extend(estimate::unreached(run, &blocks));
        let mut plan = Plan::of(run, blocks);
        // The peak comes in the second iteration, on top of the optimizer's state.
        if run.iterations == 1 && !run.ends_in_new_work {
            plan = plan.prolonged(run, 2).unwrap_or(plan);
        }
        let witness = runs
            .iter()
            .chain(&witnesses)
            .filter(|run| run.has_failed())
            .min_by_key(|run| run.size)
            .unwrap_or(run);
        if witnesses.iter().any(|it| it.size == witness.size) {
            pairing::check_witness(witness, &runs)?;
        }
        let room = Room::of(witness, question)?;
        let leak = runs.iter().chain(&witnesses).find_map(leak::warning);
        Ok(Self { runs, main, plan, room, spread, bends, leak })
    }

    /// A run that failed shows how much room there is, whatever else it lacks.
    pub fn learn_from_failure(
        &mut self,
        size: u64,
        history: History,
        question: &Question,
    ) -> Result<(), FitError> {
        let run = Run::of(size, history)?;
        self.room = Room::of(&run, question)?;
        self.leak = self.leak.take().or_else(|| leak::warning(&run));
        Ok(())
    }

    /// Whether a real run on the recorded card could have the room that is asked about.
    pub fn is_within_card(&self) -> bool {
        self.room.bounds.card.is_some()
    }

    /// The variable and its value that a real run needs, to be the one that is asked about.
    pub fn settings_for(&self, question: &Question) -> Option<(String, String)> {
        let is_changed =
            question.asked.is_some() || question.limit.is_some() || question.share.is_some();
        self.room.assignment(self.run().workload.caches[0].xla).filter(|_| is_changed)
    }

    fn run(&self) -> &Run {
        &self.runs[self.main]
    }

    /// `None` for a size that is beyond any card.
    fn replay(&self, plan: &Plan, room: &Room, size: u64, outlook: Outlook) -> Option<Outcome> {
        self.replay_watched(plan, room, size, outlook, |_| {})
    }

    fn replay_watched(
        &self,
        plan: &Plan,
        room: &Room,
        size: u64,
        outlook: Outlook,
        watch: impl FnMut(Served),
    ) -> Option<Outcome> {
        if plan.peak_at(size, outlook).bytes > LARGEST_REQUEST {
            return None;
        }
        let workload = plan.workload_at(size, outlook);
        let stage = Stage {
            workload: &workload,
            bounds: room.bounds,
            tie_break: self.run().tie_break,
            keeps_limits: room.keeps_limits,
        };
        let outcome = stage.replay_watched(0, &room.setup, watch);
        let has_failed = room.fails_from.is_some_and(|failed| failed <= size);
        Some(Outcome { fits: outcome.fits && !has_failed, ..outcome })
    }
}

#[cfg(test)]
mod tests;

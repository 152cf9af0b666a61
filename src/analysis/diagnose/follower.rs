//! The diagnosis of a lab's run while it goes on. It keeps what it has worked out, so that a step's
//! verdict and findings do not go through everything that is alive.

use gpumem_core::model::{EventId, Finding, Trial, Verdict};
use gpumem_core::store::{History, Track};

use super::advice::Scene;
use super::blame::HolderIndex;
use super::failure::full_verdict;
use super::growth::GrowthIndex;
use crate::oom::with_case;
use crate::query::Study;
use crate::whatif;

/// Keeps, from step to step of one run, the indexes that a file's diagnosis builds and drops.
#[derive(Default)]
pub struct Follower {
    growth: GrowthIndex,
    holders: HolderIndex,
}

impl Follower {
    /// Each trial replays the whole script, so one that fails again and again gets only so many.
    pub const MOST_TRIALS: usize = 32;

    /// At the track's end.
    pub fn findings(&mut self, track: &Track) -> Vec<Finding> {
        self.growth.findings(track.latest())
    }

    /// The diagnosis of the last command's OOM, if it had one.
    pub fn verdict(&mut self, history: &History) -> Option<Verdict> {
        let track = history.tracks.last()?;
        let last_step = track.step_events(track.step_count().checked_sub(1)?);
        let (event, _) = track.failures(last_step).next()?;
        let is_early = track.failures(EventId::FIRST..event).nth(Self::MOST_TRIALS - 1).is_none();
        let trial = &if is_early { whatif::trial(track, event) } else { Trial::NotMade };
        let scene = Scene { history, study: &Study::of(track), event, trial };
        with_case(track, event, |case| full_verdict(track, &case, &scene, &mut self.holders))
    }
}

//! The diagnosis of a lab's run while it goes on. It keeps what it has worked out, so that a step's
//! verdict and findings do not go through everything that is alive.

use gpumem_core::model::{Finding, Kind, Symbol, Trial, Verdict};
use gpumem_core::store::{History, Moment, Track};

use super::advice::Scene;
use super::blame::{HOLDERS_NAMED, Suspects, holders_then, named_pins, windows_holding};
use super::failure::{Judged, state_at};
use super::failure_at;
use super::growth::{RunningGrowth, growth_so_far};
use super::homes::Homes;
use crate::query::{Ranking, Study};
use crate::whatif;

/// One serves one run. Thinning moves the positions that it remembers, so from then on it works
/// everything out afresh.
pub struct Follower {
    growth: RunningGrowth,
    homes: Homes,
    blocks: Ranking,
    blocks_by_pool: Ranking,
    pinned: Ranking,
}

impl Default for Follower {
    fn default() -> Self {
        Self {
            growth: RunningGrowth::default(),
            homes: Homes::default(),
            blocks: Ranking::new(Kind::Block),
            blocks_by_pool: Ranking::by_pool(Kind::Block),
            pinned: Ranking::new(Kind::Pinned),
        }
    }
}

impl Follower {
    /// Each trial replays the whole script, so one that fails again and again gets only so many.
    pub const MOST_TRIALS: usize = 32;

    /// At the track's end.
    pub fn findings(&mut self, track: &Track) -> Vec<Finding> {
        if track.thinned > 0 { growth_so_far(track) } else { self.growth.findings(track) }
    }

    /// On what the last step of the last run was refused, if anything.
    pub fn verdict(&mut self, history: &History) -> Option<Verdict> {
        let track = history.tracks.last()?;
        let last_step = track.step_events(track.step_count().checked_sub(1)?);
        let (index, _) = track.failures(last_step).next()?;
        let is_early = track.failures(0..index).nth(Self::MOST_TRIALS - 1).is_none();
        let trial = &if is_early { whatif::trial(track, index) } else { Trial::NotMade };
        let study = &Study::of(track);
        if track.thinned > 0 {
            let run = history.tracks.len() - 1;
            return Some(failure_at(history, run, study, index, trial)?.verdict);
        }

        self.homes.catch_up(track);
        let homes = &self.homes;
        let name = |moment: Moment, suspects: Suspects| {
            let (ranking, pool) = match suspects {
                Suspects::Blocks => (&mut self.blocks, Symbol::default()),
                Suspects::BlocksOf(pool) => (&mut self.blocks_by_pool, pool),
                Suspects::Pinned => (&mut self.pinned, Symbol::default()),
                Suspects::Pins(pool) => return named_pins(moment, study, pool, homes),
                Suspects::Windows => {
                    return windows_holding(moment, homes.window_count, homes.window_size);
                }
            };
            let ranked = ranking.at_end(track, 0, pool);
            let first: Vec<_> = ranked.all().take(HOLDERS_NAMED).collect();
            holders_then(moment, suspects, &first, ranked.count())
        };
        let ledger = state_at(track, index);
        let judged = Judged::new(track, index, ledger.as_deref())?;
        let scene = Scene { history, study, index, trial, homes: Some(homes) };
        Some(judged.verdict(&judged.case(), &scene, name))
    }
}

//! The diagnosis of a lab's run while it goes on. It keeps what it has worked out, so that a step's
//! verdict and findings do not go through everything that is alive.

use super::blame::{HOLDERS_NAMED, Suspects, holders_then, pins};
use super::failure::{Judged, state_at};
use super::growth::{RunningGrowth, growth_so_far};
use super::whatif;
use crate::model::{Evidence, Finding, Kind, Symbol, Trial, Verdict};
use crate::query::{Ranking, Study};
use crate::store::{History, Moment, Track};

/// The blocks that pinned a pool's segments after `position` events.
struct Pinning {
    pool: Symbol,
    position: usize,
    evidence: Option<Evidence>,
}

/// One serves one run.
pub struct Follower {
    growth: RunningGrowth,
    blocks: Ranking,
    blocks_by_pool: Ranking,
    pinned: Ranking,
    pinning: Option<Pinning>,
}

impl Default for Follower {
    fn default() -> Self {
        Self {
            growth: RunningGrowth::default(),
            blocks: Ranking::new(Kind::Block),
            blocks_by_pool: Ranking::by_pool(Kind::Block),
            pinned: Ranking::new(Kind::Pinned),
            pinning: None,
        }
    }
}

impl Follower {
    /// Each trial replays the whole script, so one that fails again and again gets only so many.
    pub const MOST_TRIALS: usize = 32;

    /// At the track's end.
    pub fn findings(&mut self, track: &Track) -> Vec<Finding> {
        // Thinning moves the positions that it remembers.
        if track.thinned > 0 { growth_so_far(track) } else { self.growth.findings(track) }
    }

    /// On what the last step of the last run was refused, if anything.
    pub fn verdict(&mut self, history: &History) -> Option<Verdict> {
        let track = history.tracks.last()?;
        let last_step = track.step_events(track.step_count().checked_sub(1)?);
        let (index, _) = track.failures(last_step).next()?;
        let is_early = track.failures(0..index).nth(Self::MOST_TRIALS - 1).is_none();
        let trial = if is_early { whatif::trial(track, index) } else { Trial::NotMade };
        let study = Study::of(track);
        let ledger = state_at(track, index);
        let judged = Judged::new(track, index, ledger.as_deref())?;
        let name = |moment, suspects: Suspects| match track.thinned {
            0 => self.name(moment, &study, suspects),
            _ => suspects.name(moment, &study),
        };
        Some(judged.verdict(&judged.case(), history, &study, &trial, name))
    }

    fn name(&mut self, moment: Moment, study: &Study, suspects: Suspects) -> Option<Evidence> {
        let (ranking, pool) = match suspects {
            Suspects::Blocks => (&mut self.blocks, Symbol::default()),
            Suspects::BlocksOf(pool) => (&mut self.blocks_by_pool, pool),
            Suspects::Pinned => (&mut self.pinned, Symbol::default()),
            Suspects::Pins(pool) => return self.pins(moment, study, pool),
            Suspects::Windows => return suspects.name(moment, study),
        };
        let ranked = ranking.at_end(moment.track, 0, pool);
        let first: Vec<_> = ranked.all().take(HOLDERS_NAMED).collect();
        holders_then(moment, suspects, &first, ranked.count())
    }

    /// Refusals that follow each other find the same blocks in the way.
    fn pins(&mut self, moment: Moment, study: &Study, pool: Symbol) -> Option<Evidence> {
        let position = moment.position();
        let still_holds = |known: &Pinning| {
            let is_quiet = |index| moment.track.versions(index) == (None, None);
            known.pool == pool && (known.position..position).all(is_quiet)
        };
        let evidence = match self.pinning.take().filter(still_holds) {
            Some(known) => known.evidence,
            None => pins(moment, study, pool),
        };
        self.pinning.insert(Pinning { pool, position, evidence }).evidence.clone()
    }
}

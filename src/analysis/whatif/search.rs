//! Replays a workload under the usual allocator settings. Both an OOM's advice and `whatif` use the
//! results.

use gpumem_core::model::{Bytes, TorchSettings, Trial};

use super::check::Check;
use super::replay::Stage;
use super::row::Row;
use super::workload::{Detail, Setup};
use super::{torch, xla};

/// The settings are varied for the cache that ran out and the other one with the most idle memory.
/// More would seldom help, and each costs as much.
const MOST_CACHES_VARIED: usize = 2;

/// The results of replaying a workload under the usual allocator settings.
#[derive(Default)]
pub struct Search {
    pub rows: Vec<Row>,
    /// The best rows of each kind that get past the OOM, first choice first.
    pub cures: Vec<Row>,
}

fn gets_past(row: &Row) -> bool {
    row.outcome.spare.is_some()
}

impl Search {
    /// Runs the search. `first` is the setup to start from for the first cache.
    pub fn on(stage: Stage, first: &Setup) -> Self {
        let workload = stage.workload;
        let mut search = Self::default();
        for (number, cache) in workload.caches.iter().enumerate().take(MOST_CACHES_VARIED) {
            match if number == 0 { first } else { &cache.setup } {
                Setup::Torch { conf, limit } => search.try_torch(stage, number, conf, *limit),
                own @ Setup::Xla { .. } => {
                    let Some(card) = stage.bounds.card else { continue };
                    search.try_xla(xla::Shares { stage, cache: number, card, own });
                }
            }
            if workload.failure.is_none() || !search.cures.is_empty() {
                break;
            }
        }
        search
    }

    fn try_torch(&mut self, stage: Stage, cache: usize, conf: &str, limit: Option<Bytes>) {
        if stage.workload.detail == Detail::FinalState {
            return;
        }
        let placings = torch::placings(stage, cache, conf, limit);
        // Prefer expandable segments, which also serve later requests. Other settings get past one
        // request by a lucky layout.
        let is_expandable =
            |row: &Row| row.conf().is_some_and(|conf| TorchSettings::recorded(conf).0.expandable);
        let passing = placings.iter().filter(|row| gets_past(row));
        let best = passing.min_by_key(|row| (!is_expandable(row), row.rank()));
        let unlimited =
            stage.workload.failure.and_then(|_| torch::unlimited(stage, cache, conf, limit));
        let mut cures: Vec<_> = best.into_iter().chain(&unlimited).cloned().collect();
        cures.retain(gets_past);
        cures.sort_by_key(Row::rank);
        self.cures.extend(cures);
        self.rows.extend(placings.into_iter().chain(unlimited));
    }

    fn try_xla(&mut self, shares: xla::Shares) {
        let workload = shares.stage.workload;
        let smallest = shares.smallest();
        if workload.failure.is_some() && workload.detail == Detail::History {
            let roomiest = smallest.as_ref().and_then(|smallest| shares.roomiest(smallest));
            let toggled = shares.other_preallocation();
            // A fraction that is only just enough is the last resort.
            let choices = match &roomiest {
                Some(roomiest) => [Some(roomiest), Some(&toggled)],
                None => [Some(&toggled), smallest.as_ref()],
            };
            // A lower cap can get past a failure of the pool's own only by a lucky layout.
            let is_own = workload.failed_cache() == Some(shares.cache);
            let helps =
                |row: &&Row| gets_past(row) && !(is_own && row.limit() < shares.own.limit());
            self.cures.extend(choices.into_iter().flatten().filter(helps).cloned());
            self.rows.extend(roomiest.into_iter().chain([toggled]));
        }
        self.rows.extend(smallest);
    }

    pub fn trial(&self, check: Check) -> Trial {
        let cures =
            || self.cures.iter().filter_map(|row| row.cure(check.stage, &self.rows)).collect();
        Self::obstacle(check).unwrap_or_else(|| Trial::Made(cures()))
    }

    /// Returns the result to report if replays cannot be trusted, because there is no history or it
    /// is not reproduced.
    pub fn obstacle(check: Check) -> Option<Trial> {
        let workload = check.stage.workload;
        if workload.detail != Detail::History || workload.failure.is_none() {
            return Some(Trial::NoHistory);
        }
        (!check.reproduces()).then_some(Trial::NotReproduced)
    }
}

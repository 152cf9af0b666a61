//! Tries the usual settings. Advice and `whatif` both come from what this finds.

use gpumem_core::model::{Bytes, TorchSettings, Trial};

use super::check::Check;
use super::replay::Stage;
use super::row::Row;
use super::workload::{Detail, Setup};
use super::{torch, xla};

/// The cache that was asked and the idlest other one. More would seldom help, and each costs as much.
const MOST_CACHES_VARIED: usize = 2;

/// The rows that get past a failure are the best of their kinds, the first choice first.
#[derive(Default)]
pub struct Search {
    pub rows: Vec<Row>,
    pub cures: Vec<Row>,
}

fn gets_past(row: &Row) -> bool {
    row.outcome.spare.is_some()
}

impl Search {
    /// `first` is the setup to start from for the first cache.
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
        // The others get past one request by a lucky layout. Expandable segments also serve the next.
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
            // A share that is only just enough is the last resort.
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

    /// Why no search can be believed, if none can.
    pub fn obstacle(check: Check) -> Option<Trial> {
        let workload = check.stage.workload;
        if workload.detail != Detail::History || workload.failure.is_none() {
            return Some(Trial::NoHistory);
        }
        (!check.reproduces()).then_some(Trial::NotReproduced)
    }
}

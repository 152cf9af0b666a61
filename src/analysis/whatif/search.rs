//! Replays a workload under the usual allocator settings. Both an OOM's advice and `whatif` use the
//! results.

use gpumem_core::model::FixSearch;

use super::check::ReplayCheck;
use super::replay::ReplayEnvironment;
use super::row::WhatIfRow;
use super::workload::{AllocatorSetup, WorkloadDetail};
use super::{torch, xla};

/// The settings are varied for the cache that ran out and the other one with the most idle memory.
/// More would seldom help, and each costs as much.
const MAX_CACHES_VARIED: usize = 2;

/// The results of replaying a workload under the usual allocator settings.
#[derive(Default)]
pub struct SettingsSearch<'a> {
    pub rows: Vec<WhatIfRow<'a>>,
    /// The best rows of each kind that get past the OOM, first choice first.
    pub fixes: Vec<WhatIfRow<'a>>,
}

fn gets_past(row: &WhatIfRow) -> bool {
    row.outcome.spare.is_some()
}

impl<'a> SettingsSearch<'a> {
    /// Runs the search. `first` is the setup to start from for the first cache.
    pub fn on(environment: ReplayEnvironment<'a>, first: &AllocatorSetup) -> Self {
        let workload = environment.workload;
        let mut search = Self::default();
        for (cache, recorded) in workload.caches.iter().enumerate().take(MAX_CACHES_VARIED) {
            let baseline = if cache == 0 { first } else { &recorded.setup };
            if baseline.is_xla() {
                let Some(gpu) = environment.bounds.gpu else { continue };
                search.try_xla(xla::FractionSearch { environment, cache, gpu, baseline });
            } else if workload.detail != WorkloadDetail::FinalState {
                search.try_torch(environment, cache, baseline);
            }
            if workload.failure.is_none() || !search.fixes.is_empty() {
                break;
            }
        }
        search
    }

    fn try_torch(
        &mut self,
        environment: ReplayEnvironment<'a>,
        cache: usize,
        own: &AllocatorSetup,
    ) {
        let replay = |setup| WhatIfRow::of(environment, cache, setup);
        let placings: Vec<_> = torch::placements(own).map(replay).collect();
        // Prefer expandable segments, which also serve later requests. Other settings get past one
        // request by a lucky layout.
        let passing = placings.iter().filter(|row| gets_past(row));
        let best = passing.min_by_key(|row| (!row.setup.is_expandable(), row.rank()));
        // Lifting the limit can be tried only against an OOM, and if the GPU's room is known.
        let can_lift = environment.workload.failure.and(environment.bounds.room);
        let unlimited = can_lift.and_then(|_| torch::unlimited(own)).map(replay);
        let mut fixes: Vec<_> = best.into_iter().chain(&unlimited).cloned().collect();
        fixes.retain(gets_past);
        fixes.sort_by_key(WhatIfRow::rank);
        self.fixes.extend(fixes);
        self.rows.extend(placings.into_iter().chain(unlimited));
    }

    fn try_xla(&mut self, search: xla::FractionSearch<'a, '_>) {
        let workload = search.environment.workload;
        let smallest = search.smallest();
        if workload.failure.is_some() && workload.detail == WorkloadDetail::History {
            let roomiest = smallest.as_ref().and_then(|smallest| search.roomiest(smallest));
            let toggled = search.other_preallocation();
            // A fraction that is only just enough is the last resort.
            let choices = match &roomiest {
                Some(roomiest) => [Some(roomiest), Some(&toggled)],
                None => [Some(&toggled), smallest.as_ref()],
            };
            // A lower cap can get past a failure of the pool's own only by a lucky layout.
            let is_own = workload.failed_cache() == Some(search.cache);
            let helps = |row: &&WhatIfRow| {
                gets_past(row) && !(is_own && row.limit() < search.baseline.limit())
            };
            self.fixes.extend(choices.into_iter().flatten().filter(helps).cloned());
            self.rows.extend(roomiest.into_iter().chain([toggled]));
        }
        self.rows.extend(smallest);
    }

    pub fn trial(&self, check: ReplayCheck) -> FixSearch {
        let fixes = || self.fixes.iter().filter_map(|row| row.as_fix(&self.rows)).collect();
        Self::untrusted_trial(check).unwrap_or_else(|| FixSearch::Completed(fixes()))
    }

    /// Returns the result to report if replays cannot be trusted, because there is no history or it
    /// is not reproduced.
    pub fn untrusted_trial(check: ReplayCheck) -> Option<FixSearch> {
        let workload = check.environment.workload;
        if workload.detail != WorkloadDetail::History || workload.failure.is_none() {
            return Some(FixSearch::NoHistory);
        }
        (!check.reproduces()).then_some(FixSearch::NotReproduced)
    }
}

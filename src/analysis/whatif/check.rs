//! Checks that a replay under the recorded settings reproduces the recording.

use gpumem_core::model::Bytes;
use gpumem_driver::allocators::TieBreak;

use super::replay::{ReplayEnvironment, ReplayOutcome};
use super::workload::{Workload, WorkloadDetail};

/// A replay does not reproduce the run if its peak differs from the recorded one by more than this
/// share.
const MAX_ERROR: f64 = 0.05;

/// A replay under the recorded settings, compared with the recording to show whether replays of
/// other settings can be trusted.
#[derive(Clone, Copy)]
pub struct ReplayCheck<'a> {
    pub environment: ReplayEnvironment<'a>,
    /// The outcome under the recorded settings.
    pub baseline: ReplayOutcome,
}

impl<'a> ReplayCheck<'a> {
    /// Replays the recorded settings. Files do not say which PyTorch version wrote them, so both
    /// ways of breaking ties are tried, and the closer one is kept.
    pub fn of(workload: &'a Workload) -> Self {
        let setup = &workload.caches[0].setup;
        let bounds = workload.bounds;
        let with = |tie_break| {
            let environment = ReplayEnvironment { workload, bounds, tie_break, keeps_limits: true };
            Self { environment, baseline: environment.replay(0, setup) }
        };
        let older = with(TieBreak::LowestAddress);
        let has_ties = setup.conf().is_some() && !setup.is_expandable();
        let is_exact = older.baseline.has_recorded_addresses && older.reproduces();
        if is_exact || !has_ties || workload.detail != WorkloadDetail::History {
            return older;
        }
        let newer = with(TieBreak::OldestSegment);
        let distance =
            |it: &Self| (!it.ends_alike(), it.error(), !it.baseline.has_recorded_addresses);
        if distance(&newer) < distance(&older) { newer } else { older }
    }

    fn recorded_peak(&self) -> Option<Bytes> {
        let workload = self.environment.workload;
        workload.caches[0].recorded_peak.filter(|_| workload.detail == WorkloadDetail::History)
    }

    /// How far the replay's peak is from the recorded one.
    pub fn error(&self) -> Bytes {
        let replayed = self.baseline.peak_committed;
        self.recorded_peak().unwrap_or(replayed).abs_diff(replayed)
    }

    fn ends_alike(&self) -> bool {
        let has_failed = self.environment.workload.failure.is_some();
        if has_failed { self.baseline.repeats_failure } else { self.baseline.fits }
    }

    /// Whether the replay ends as the run did and nearly matches its peak, so that replays of other
    /// settings can be trusted.
    pub fn reproduces(&self) -> bool {
        let is_near = |recorded: Bytes| self.error() <= recorded.scaled(MAX_ERROR);
        self.ends_alike() && self.recorded_peak().is_some_and(is_near)
    }

    pub fn in_words(&self) -> String {
        let Some(recorded) = self.recorded_peak() else {
            return "No allocator's own history is recorded here, so the replay cannot be checked \
                against one."
                .into();
        };
        let ending = match (self.baseline.fits, self.environment.workload.failure) {
            _ if self.baseline.repeats_failure => " It fails at the same request.",
            (true, Some(_)) => " It does not reproduce the failure.",
            (true, None) => "",
            (false, _) => " It fails where the run did not.",
        };
        let (mine, theirs) = self.baseline.peak_committed.format_distinct(recorded);
        let result = if self.error().is_zero() {
            format!("matches the recorded peak to the byte ({mine})")
        } else {
            format!("peaks at {mine}, against {theirs} recorded")
        };
        format!("Under the recorded settings the replay {result}.{ending}")
    }
}

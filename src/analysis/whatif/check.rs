//! Checks that a replay under the recorded settings reproduces the recording.

use gpumem_core::model::{Bytes, TorchSettings};
use gpumem_driver::allocators::TieBreak;

use super::replay::{Outcome, Stage};
use super::workload::{Detail, Setup, Workload};

/// A replay does not reproduce the run if its peak differs from the recorded one by more than this
/// share.
const GREATEST_ERROR: f64 = 0.05;

/// A replay under the recorded settings, compared with the recording to show whether replays of
/// other settings can be trusted.
#[derive(Clone, Copy)]
pub struct Check<'a> {
    pub stage: Stage<'a>,
    /// The outcome under the recorded settings.
    pub own: Outcome,
}

impl<'a> Check<'a> {
    /// Replays the recorded settings. Files do not say which PyTorch version wrote them, so both
    /// ways of breaking ties are tried, and the closer one is kept.
    pub fn of(workload: &'a Workload) -> Self {
        let setup = &workload.caches[0].setup;
        let with = |tie_break| {
            let stage = Stage { workload, bounds: workload.bounds, tie_break, keeps_limits: true };
            Self { stage, own: stage.replay(0, setup) }
        };
        let older = with(TieBreak::LowestAddress);
        let has_ties = matches!(setup, Setup::Torch { conf, .. }
            if !TorchSettings::recorded(conf).0.expandable);
        let is_exact = older.own.is_placed_alike && older.reproduces();
        if is_exact || !has_ties || workload.detail != Detail::History {
            return older;
        }
        let newer = with(TieBreak::OldestSegment);
        let distance = |it: &Self| (!it.ends_alike(), it.error(), !it.own.is_placed_alike);
        if distance(&newer) < distance(&older) { newer } else { older }
    }

    fn recorded_peak(&self) -> Option<Bytes> {
        let workload = self.stage.workload;
        workload.caches[0].recorded_peak.filter(|_| workload.detail == Detail::History)
    }

    /// How far the replay's peak is from the recorded one.
    pub fn error(&self) -> Bytes {
        let replayed = self.own.peak_committed;
        self.recorded_peak().unwrap_or(replayed).distance(replayed)
    }

    fn ends_alike(&self) -> bool {
        if self.stage.workload.failure.is_some() { self.own.repeats_failure } else { self.own.fits }
    }

    /// Whether the replay ends as the run did and nearly matches its peak, so that replays of other
    /// settings can be trusted.
    pub fn reproduces(&self) -> bool {
        let is_near = |recorded: Bytes| self.error() <= recorded.scaled(GREATEST_ERROR);
        self.ends_alike() && self.recorded_peak().is_some_and(is_near)
    }

    pub fn in_words(&self) -> String {
        let Some(recorded) = self.recorded_peak() else {
            return "No allocator's own history is recorded here, so the replay cannot be checked \
                against one."
                .into();
        };
        let ending = match (self.own.fits, self.stage.workload.failure) {
            _ if self.own.repeats_failure => " It fails at the same request.",
            (true, Some(_)) => " It does not reproduce the failure.",
            (true, None) => "",
            (false, _) => " It fails where the run did not.",
        };
        let (mine, theirs) = self.own.peak_committed.apart(recorded);
        if self.error().is_zero() {
            format!(
                "Under the recorded settings the replay matches the recorded peak to the byte \
                 ({mine}).{ending}"
            )
        } else {
            format!(
                "Under the recorded settings the replay peaks at {mine}, against {theirs} \
                 recorded.{ending}"
            )
        }
    }
}

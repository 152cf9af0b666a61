//! Holds a replay under the recorded settings against the recording.

use gpumem_core::model::{Bytes, TorchSettings};
use gpumem_driver::allocators::TieBreak;

use super::replay::{Outcome, Stage};
use super::workload::{Detail, Setup, Workload};

/// A replay whose peak is further than this share from the recorded one is of some other run.
const GREATEST_ERROR: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Check<'a> {
    pub stage: Stage<'a>,
    pub own: Outcome,
}

impl<'a> Check<'a> {
    /// Files do not say which PyTorch wrote them, so each way of breaking ties gets its chance.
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

    /// Whether what the replay says of other settings can be believed.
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

//! The predictions of the What-if view: the current track replayed under other allocator settings
//! and with changes to the program, or the result of `fit` with the run at a chosen size. Both are
//! computed in the background.

use std::sync::Arc;

use gpumem_analysis::fit::{MAX_SIZE, SizePredictor};
use gpumem_analysis::whatif::{WhatIfError, WhatIfQuestion};
use gpumem_core::model::{FitCurvePoint, FitReport, ProgramFixes, WhatIfReport};
use gpumem_core::store::History;

use super::job::JobSlot;
use super::message::AppOutbox;

/// The state of the What-if view: the settings to try, the background replay and its result.
#[derive(Default)]
pub struct WhatIfState {
    pub question: WhatIfQuestion,
    /// The result, which is `None` until a replay has finished.
    pub result: Option<Result<WhatIfReport, WhatIfError>>,
    /// The index of the change to the program that the keys act on.
    pub chosen_fix: usize,
    pub(super) replay: JobSlot<(), Result<WhatIfReport, WhatIfError>>,
}

impl WhatIfState {
    pub fn answer(&self) -> Option<&WhatIfReport> {
        self.result.as_ref()?.as_ref().ok()
    }

    pub fn fixes(&self) -> Option<&ProgramFixes> {
        self.answer()?.program.as_ref()
    }

    pub(super) fn choose_fix(&mut self, by: isize) {
        let last = self.fixes().map_or(0, |fixes| fixes.each.len().saturating_sub(1));
        self.chosen_fix = self.chosen_fix.saturating_add_signed(by).min(last);
    }

    /// Adds the chosen change to the combination that is asked for, or takes it out.
    pub(super) fn toggle_fix(&mut self) {
        let Some(fixes) = self.fixes() else { return };
        let Some(&kind) = fixes.each.get(self.chosen_fix).and_then(|fix| fix.kinds.first()) else {
            return;
        };
        let shown = fixes.combined.as_ref().map(|it| it.kinds.clone()).unwrap_or_default();
        let kinds = self.question.fixes.get_or_insert(shown);
        match kinds.iter().position(|&it| it == kind) {
            Some(index) => _ = kinds.remove(index),
            None => kinds.push(kind),
        }
        // The replay that is under way is of an older choice.
        self.replay = JobSlot::default();
    }

    pub fn is_not_started(&self) -> bool {
        self.result.is_none() && !self.replay.is_busy()
    }

    pub(super) fn forget_answer(&mut self) {
        self.result = None;
        self.replay.cancel();
    }
}

/// A jump changes the size by the largest size divided by this.
const JUMP_DIVISOR: u64 = 10;

/// The state of the screen for `fit`: its result, the problem size that the user has selected, and
/// the predicted run that is shown.
pub struct FitState {
    pub forecast: Arc<SizePredictor>,
    pub fit: FitReport,
    /// The size that the user has chosen.
    size: u64,
    /// The prediction that is shown. It lags behind `size` while the next one is computed.
    pub shown: Option<FitCurvePoint>,
    /// The job that predicts a run, keyed by size. A size too large for any GPU gets no history.
    pub(super) prediction: JobSlot<u64, (FitCurvePoint, Option<History>)>,
}

impl FitState {
    pub(super) fn new(forecast: Arc<SizePredictor>, fit: FitReport) -> Self {
        Self { forecast, size: fit.detailed, fit, shown: None, prediction: JobSlot::default() }
    }

    /// Starts predicting the selected size, unless it is already shown.
    pub(super) fn predict(&mut self, outbox: &mut AppOutbox) {
        let (forecast, size) = (Arc::clone(&self.forecast), self.size);
        if self.shown.as_ref().is_none_or(|point| point.prediction.size != size) {
            let work = move |_: &_| (forecast.point(size), forecast.history_at(size));
            self.prediction.start(size, outbox, work);
        }
    }

    pub(super) fn step(&mut self, by: i64) {
        self.size = self.size.saturating_add_signed(by).clamp(1, MAX_SIZE);
    }

    pub(super) fn jump(&mut self, by: i64) {
        self.step(by * self.fit.detailed.div_ceil(JUMP_DIVISOR) as i64);
    }
}

//! The result of `fit`, and the size whose predicted run is shown.

use std::sync::Arc;

use gpumem_analysis::fit::{Forecast, MOST_SIZE};
use gpumem_core::model::{Fit, Point};
use gpumem_core::store::History;

use super::job::JobSlot;
use super::outbox::Outbox;

/// A jump changes the size by the largest size divided by this.
const LEAP: u64 = 10;

/// The state of the screen for `fit`: its result, the size that the user has selected, and the
/// predicted run that is shown.
pub struct Sizing {
    pub forecast: Arc<Forecast>,
    pub fit: Fit,
    /// The size that the user has chosen.
    size: u64,
    /// The prediction that is shown. It lags behind `size` while the next one is computed.
    pub shown: Option<Point>,
    /// The job that predicts a run, keyed by size. A size too large for any GPU gets no history.
    pub(super) prediction: JobSlot<u64, (Point, Option<History>)>,
}

impl Sizing {
    pub(super) fn new(forecast: Arc<Forecast>, fit: Fit) -> Self {
        Self { forecast, size: fit.detailed, fit, shown: None, prediction: JobSlot::default() }
    }

    /// Starts predicting the selected size, unless it is already shown.
    pub(super) fn predict(&mut self, outbox: &mut Outbox) {
        let (forecast, size) = (Arc::clone(&self.forecast), self.size);
        if self.shown.as_ref().is_none_or(|point| point.prediction.size != size) {
            let work = move |_: &_| (forecast.point(size), forecast.history_at(size));
            self.prediction.start(size, outbox, work);
        }
    }

    pub(super) fn step(&mut self, by: i64) {
        self.size = self.size.saturating_add_signed(by).clamp(1, MOST_SIZE);
    }

    pub(super) fn leap(&mut self, by: i64) {
        self.step(by * self.fit.detailed.div_ceil(LEAP) as i64);
    }
}

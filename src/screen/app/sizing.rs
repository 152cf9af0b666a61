//! An answer of `fit`, and the size whose predicted run is on show.

use std::sync::Arc;

use gpumem_analysis::fit::{Forecast, MOST_SIZE};
use gpumem_core::model::{Fit, Point};
use gpumem_core::store::History;

use super::job::JobSlot;
use super::outbox::Outbox;

/// A leap changes the size by one part in this many of the largest.
const LEAP: u64 = 10;

pub struct Sizing {
    pub forecast: Arc<Forecast>,
    pub fit: Fit,
    /// The size that the user has chosen.
    size: u64,
    /// The run on show, which is of another size while the next is being predicted.
    pub shown: Option<Point>,
    /// The key is the size. One that is beyond any GPU has no run.
    pub(super) prediction: JobSlot<u64, (Point, Option<History>)>,
}

impl Sizing {
    pub(super) fn new(forecast: Arc<Forecast>, fit: Fit) -> Self {
        Self { forecast, size: fit.detailed, fit, shown: None, prediction: JobSlot::default() }
    }

    /// Starts to predict the chosen size, unless it is on show.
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

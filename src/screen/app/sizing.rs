//! An answer of `fit`, and the size whose predicted run is on show.

use std::sync::Arc;

use gpumem_analysis::fit::{Forecast, MOST_SIZE};
use gpumem_core::model::{Fit, Point};

use super::message::Effect;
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
    is_predicting: bool,
}

impl Sizing {
    pub(super) fn begin(forecast: Arc<Forecast>, fit: Fit, outbox: &mut Outbox) -> Self {
        let mut sizing =
            Self { forecast, size: fit.detailed, fit, shown: None, is_predicting: false };
        sizing.ask(outbox);
        sizing
    }

    /// One prediction is under way at a time, so keys that come faster skip sizes.
    fn ask(&mut self, outbox: &mut Outbox) {
        let is_shown = self.shown.as_ref().is_some_and(|point| point.prediction.size == self.size);
        if !is_shown && !self.is_predicting {
            self.is_predicting = true;
            outbox.push(Effect::Predict(self.size));
        }
    }

    pub(super) fn step(&mut self, by: i64, outbox: &mut Outbox) {
        self.size = self.size.saturating_add_signed(by).clamp(1, MOST_SIZE);
        self.ask(outbox);
    }

    pub(super) fn leap(&mut self, by: i64, outbox: &mut Outbox) {
        self.step(by * self.fit.detailed.div_ceil(LEAP) as i64, outbox);
    }

    pub(super) fn receive(&mut self, point: Point, outbox: &mut Outbox) {
        self.shown = Some(point);
        self.is_predicting = false;
        self.ask(outbox);
    }
}

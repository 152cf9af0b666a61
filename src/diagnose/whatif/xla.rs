//! The shares of the card that are worth trying for XLA's pool.

use super::replay::Stage;
use super::row::Row;
use super::workload::{Detail, Setup};
use crate::driver::PAGE;
use crate::model::Bytes;

/// A larger share of what there is leaves too little for the context and the libraries.
const ROOMIEST_PERCENT: u32 = 95;
/// Each try is a whole replay, so after this many single steps the search takes long ones.
const FINE_STEPS: u32 = 10;
const LONG_STEP: u32 = 5;

pub fn with_fraction(card: Bytes, fraction: f64, preallocates: bool) -> Setup {
    Setup::Xla { limit: Some(card.scaled(fraction).round_up(PAGE)), preallocates }
}

/// The cache with this limit and preallocation, on a card of this size.
#[derive(Clone, Copy)]
pub struct Shares<'a> {
    pub stage: Stage<'a>,
    pub cache: usize,
    pub card: Bytes,
    pub limit: Option<Bytes>,
    pub preallocates: bool,
}

impl Shares<'_> {
    fn row(&self, percent: u32) -> Row {
        let setup = with_fraction(self.card, f64::from(percent) / 100.0, self.preallocates);
        Row::of(self.stage, self.cache, setup)
    }

    fn percent_of(&self, size: Bytes) -> u32 {
        (size.share_of(self.card) * 100.0) as u32
    }

    pub fn smallest(&self) -> Option<Row> {
        let workload = self.stage.workload;
        let mut least = self.percent_of(workload.caches[self.cache].peak_requested).max(1);
        // Totals hide fragmentation, but the limit that failed is known to be too small.
        if let Some(failed) = workload.failure.and(self.limit)
            && workload.detail == Detail::Sizes
        {
            least = least.max(self.percent_of(failed + PAGE) + 1);
        }
        let is_tried =
            |percent: &u32| percent - least < FINE_STEPS || percent.is_multiple_of(LONG_STEP);
        let row = (least..=100).filter(is_tried).map(|percent| self.row(percent));
        let mut row = row.into_iter().find(|row| row.outcome.fits)?;
        row.smallest_limit = row.limit();
        Some(row)
    }

    /// After a failure the next request is unknown, so a limit that must rise should rise far.
    pub fn roomiest(&self, smallest: &Row) -> Option<Row> {
        let most = self.stage.bounds.room?.scaled(f64::from(ROOMIEST_PERCENT) / 100.0);
        let least = self.percent_of(smallest.limit().filter(|&it| Some(it) > self.limit)?);
        let percents = (least + 1..=self.percent_of(most)).rev().step_by(LONG_STEP as usize);
        percents.map(|percent| self.row(percent)).find(|row| row.outcome.fits)
    }

    pub fn other_preallocation(&self) -> Row {
        let setup = Setup::Xla { limit: self.limit, preallocates: !self.preallocates };
        Row::of(self.stage, self.cache, setup)
    }
}

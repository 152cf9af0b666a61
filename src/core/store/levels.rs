//! Minima and maxima of the totals at two resolutions, so that a timeline costs what is visible.

use crate::model::{Totals, TotalsRange};

/// Events in a run. A span folds at most two fine runs' events, and reads the rest from the levels.
pub(super) const FINE: usize = 64;
pub(super) const COARSE: usize = 64 * FINE;

/// The range of a track's totals over each aligned run of its slots.
#[derive(Clone, Debug, Default)]
pub(super) struct Levels {
    /// The totals before each run of `FINE` events.
    pub starts: Vec<Totals>,
    pub fine: Vec<Option<TotalsRange>>,
    /// Whole runs of `COARSE` events only.
    pub coarse: Vec<Option<TotalsRange>>,
}

impl Levels {
    #[inline]
    pub fn push(&mut self, index: usize, before: &Totals, span: Option<TotalsRange>) {
        match self.fine.last_mut() {
            Some(last) if !index.is_multiple_of(FINE) => TotalsRange::widen(last, span),
            _ => {
                self.starts.push(*before);
                self.fine.push(span);
            }
        }
        if (index + 1).is_multiple_of(COARSE) {
            let parts = &self.fine[self.fine.len() - COARSE / FINE..];
            self.coarse.push(TotalsRange::union(parts.iter().copied()));
        }
    }
}

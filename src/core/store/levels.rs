//! Minima and maxima of the totals at two resolutions, so that a timeline costs what is visible.

use crate::model::{Totals, TotalsRange};

/// The number of slots in a fine run. A query folds the events of at most two fine runs, and reads
/// the rest from the pyramid.
pub(super) const FINE: usize = 64;
/// The number of slots in a coarse run.
pub(super) const COARSE: usize = 64 * FINE;

/// The lowest and highest memory totals over aligned groups of events, at two resolutions, so that
/// drawing a timeline does not visit every event.
#[derive(Clone, Debug, Default)]
pub(super) struct TotalsPyramid {
    /// The totals before each run of `FINE` events.
    pub starts: Vec<Totals>,
    pub fine: Vec<Option<TotalsRange>>,
    /// The range over each complete run of `COARSE` slots.
    pub coarse: Vec<Option<TotalsRange>>,
}

impl TotalsPyramid {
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

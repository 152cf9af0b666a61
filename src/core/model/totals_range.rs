//! The lowest and highest memory totals over a run of events.

use super::Totals;

/// The lowest and highest value of each memory total over consecutive events.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TotalsRange {
    pub low: Totals,
    pub high: Totals,
    /// Whether any of the events was a memory copy.
    pub transfer: bool,
}

/// The summary that remains of consecutive events after they are evicted from memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PageSummary {
    pub span: TotalsRange,
    /// How many events were dropped, or 0 if the file does not say.
    pub events: u64,
}

impl TotalsRange {
    /// Returns the range of totals that did not change.
    pub fn flat(totals: Totals) -> Self {
        Self { low: totals, high: totals, transfer: false }
    }

    /// Returns the smallest range that covers all the given ones.
    #[inline]
    pub fn union(spans: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let mut whole = None;
        for span in spans {
            Self::widen(&mut whole, span);
        }
        whole
    }

    /// Extends `span` to cover `other`.
    #[inline]
    pub fn widen(span: &mut Option<Self>, other: Option<Self>) {
        match (span.as_mut(), other) {
            (Some(span), Some(other)) => {
                span.low = span.low.zip(other.low, Ord::min);
                span.high = span.high.zip(other.high, Ord::max);
                span.transfer |= other.transfer;
            }
            (None, other) => *span = other,
            (Some(_), None) => {}
        }
    }
}

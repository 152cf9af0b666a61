//! The range that the totals took over some events.

use super::Totals;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub low: Totals,
    pub high: Totals,
    pub transfer: bool,
}

/// The summary of an evicted page: all that is left of events that are not in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outline {
    pub span: Span,
    /// How many they were. It is 0 where a file does not say.
    pub events: u64,
}

impl Span {
    pub fn flat(totals: Totals) -> Self {
        Self { low: totals, high: totals, transfer: false }
    }

    /// The one that covers them all.
    #[inline]
    pub fn over(spans: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let mut whole = None;
        for span in spans {
            Self::widen(&mut whole, span);
        }
        whole
    }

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

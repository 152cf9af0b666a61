//! The input and the output that all kinds of advice share: `AdviceContext` and `Remedy`.

use gpumem_core::model::{Bytes, EventId, FixSearch, IterationPeak};
use gpumem_core::store::History;

use crate::diagnose::holder_index::HolderIndex;
use crate::query::TrackAnalysis;

/// What advice needs to know beyond the OOM itself: the history around it, and the result of
/// replaying it under other allocator settings.
pub struct AdviceContext<'a> {
    pub history: &'a History,
    pub analysis: &'a TrackAnalysis,
    /// The failure's event.
    pub event: EventId,
    pub trial: &'a FixSearch,
    pub holders: &'a mut HolderIndex,
    /// The search for reasons leaves the loop's iterations here, for the report.
    pub iterations: Vec<IterationPeak>,
}

/// One piece of advice for an OOM, with an estimate of the bytes that it could save, by which
/// advice is filtered and ranked.
pub struct Remedy {
    pub stake: Bytes,
    /// A sentence that says what holds those bytes.
    pub fact: String,
    pub advice: String,
}

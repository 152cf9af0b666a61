//! The input and the output that all kinds of advice share: `AdviceContext` and `Remedy`.

use gpumem_core::model::{Bytes, EventId, FixSearch, ObjectKind, ObjectState};
use gpumem_core::store::{History, LiveObject, Moment};

use crate::diagnose::holder_index::HolderIndex;
use crate::query::TrackAnalysis;

/// An owner that holds less than this share of the program's memory is too small to have caused the
/// OOM.
pub const NOTABLE_SHARE: f64 = 0.10;

/// What advice needs to know beyond the OOM itself: the history around it, and the result of
/// replaying it under other allocator settings.
pub struct AdviceContext<'a> {
    pub history: &'a History,
    pub analysis: &'a TrackAnalysis,
    /// The failure's event.
    pub event: EventId,
    pub trial: &'a FixSearch,
    pub holders: &'a mut HolderIndex,
}

/// One piece of advice for an OOM, with an estimate of the bytes that it could save, by which
/// advice is filtered and ranked.
pub struct Remedy {
    pub stake: Bytes,
    pub advice: String,
}

/// Returns the device blocks that the program has not freed.
pub fn live_blocks(moment: Moment<'_>) -> impl Iterator<Item = LiveObject<'_>> {
    let blocks = moment.objects().filter(|it| it.object.kind == ObjectKind::Block);
    blocks.filter(|block| block.object.state != ObjectState::Pending)
}

//! The input and the output that all kinds of advice share: `AdviceContext` and `Remedy`.

use gpumem_core::model::{Bytes, EventId, Kind, State, Trial};
use gpumem_core::store::{Alive, History, Moment};

use crate::query::Study;

/// An owner that holds less than this share of the program's memory is too small to have caused the
/// OOM.
pub const NOTABLE_SHARE: f64 = 0.10;

/// What advice needs to know beyond the OOM itself: the history around it, and the result of
/// replaying it under other allocator settings.
pub struct Scene<'a> {
    pub history: &'a History,
    pub study: &'a Study,
    /// The failure's event.
    pub event: EventId,
    pub trial: &'a Trial,
}

/// A suggested change, with the most memory that it could free.
pub struct Lever {
    pub stake: Bytes,
    pub advice: String,
}

/// Returns the device blocks that the program has not freed.
pub fn blocks(moment: Moment<'_>) -> impl Iterator<Item = Alive<'_>> {
    moment.objects().filter(|it| it.object.kind == Kind::Block && it.object.state != State::Pending)
}

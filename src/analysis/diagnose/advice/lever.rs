//! What every kind of advice works from, and the remedy that it gives.

use gpumem_core::model::{Bytes, EventId, Kind, State, Trial};
use gpumem_core::store::{Alive, History, Moment};

use crate::query::Study;

/// An owner that holds less than this share of what the program has is not what filled the card.
pub const NOTABLE_SHARE: f64 = 0.10;

/// What surrounds a failure.
pub struct Scene<'a> {
    pub history: &'a History,
    pub study: &'a Study,
    /// The failure's event.
    pub event: EventId,
    pub trial: &'a Trial,
}

/// A remedy, with the most that it can win.
pub struct Lever {
    pub stake: Bytes,
    pub advice: String,
}

/// The device blocks that the program has not freed.
pub fn blocks(moment: Moment<'_>) -> impl Iterator<Item = Alive<'_>> {
    moment.objects().filter(|it| it.object.kind == Kind::Block && it.object.state != State::Pending)
}

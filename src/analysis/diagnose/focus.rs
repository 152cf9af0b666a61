//! The moment that a report is about.

use gpumem_core::model::{Account, Cause, EventId};
use gpumem_core::store::{Moment, Track};

use crate::query::Study;

pub struct Focus<'a> {
    pub track: &'a Track,
    pub study: &'a Study,
    /// The failure, or the event that made the peak.
    pub event: EventId,
    /// `None` where the state then has been evicted.
    pub moment: Option<Moment<'a>>,
    pub account: Account,
    /// `None` at the peak.
    pub failure: Option<Cause>,
    pub has_siblings: bool,
}

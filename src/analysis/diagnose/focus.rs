//! The moment that a report is about.

use gpumem_core::model::{Account, Cause, EventId};
use gpumem_core::store::{Moment, Track};

use crate::query::Study;

/// The moment that a report describes: an OOM, or else the track's peak.
pub struct Focus<'a> {
    pub track: &'a Track,
    pub study: &'a Study,
    /// The OOM's event, or the event that reached the peak.
    pub event: EventId,
    /// `None` where the state then has been evicted.
    pub moment: Option<Moment<'a>>,
    pub account: Account,
    /// The OOM's cause, or `None` if the report is about the peak.
    pub failure: Option<Cause>,
    /// Whether the history has other tracks, so that the report must name this one.
    pub has_siblings: bool,
}

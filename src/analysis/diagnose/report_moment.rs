//! The moment that a report is about.

use gpumem_core::model::{EventId, MemoryAccount, OomCause};
use gpumem_core::store::{Moment, Track};

use crate::query::TrackAnalysis;

/// The moment that a report describes: an OOM, or else the track's peak.
pub struct ReportMoment<'a> {
    pub track: &'a Track,
    pub analysis: &'a TrackAnalysis,
    /// The OOM's event, or the event that reached the peak.
    pub event: EventId,
    /// `None` where the state then has been evicted.
    pub moment: Option<Moment<'a>>,
    pub account: MemoryAccount,
    /// The OOM's cause, or `None` if the report is about the peak.
    pub failure: Option<OomCause>,
    /// Whether the history has other tracks, so that the report must name this one.
    pub has_siblings: bool,
}

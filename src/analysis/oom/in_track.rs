//! Diagnoses an OOM event of a track, using the track's state at that moment.

use gpumem_core::model::{EventId, Oom, OomCause, Verdict};
use gpumem_core::store::{Moment, Track};

use super::case::{OomCase, position_of_state};
use super::rules::decide;
use crate::query::attribute_oom_memory;

/// Fills in the GPU's size and who held its memory, which the track may know better than the OOM's
/// own record does.
fn with_track_figures(track: &Track, moment: Option<Moment>, oom: &Oom) -> Oom {
    let device_total = oom.device_total.or(track.info.device_total);
    let oom = Oom { device_total, ..oom.clone() };
    match moment {
        Some(moment) => attribute_oom_memory(moment, oom),
        None => oom,
    }
}

/// What `read` makes of the event at `id`, or `None` if that is no failure.
pub fn with_case<T>(track: &Track, id: EventId, read: impl FnOnce(OomCase) -> T) -> Option<T> {
    let oom = track.failure(id)?;
    let live_set = track.has_detail(id).then(|| track.live_set_at(position_of_state(track, id)));
    let moment = live_set.as_deref().map(|live_set| track.moment(live_set));
    Some(read(OomCase::new(&with_track_figures(track, moment, oom), moment)))
}

/// `None` unless the event at `id` is a failure.
pub fn verdict_without_advice(track: &Track, id: EventId) -> Option<Verdict> {
    with_case(track, id, |case| decide(&case))
}

pub fn cause_at(track: &Track, id: EventId) -> Option<OomCause> {
    Some(verdict_without_advice(track, id)?.cause)
}

/// Returns the cause from the OOM's own figures alone, which avoids rebuilding the track's state.
pub fn cause_without_history(track: &Track, oom: &Oom) -> OomCause {
    decide(&OomCase::new(&with_track_figures(track, None, oom), None)).cause
}

/// Returns the cause of a track's first OOM, if it has one.
pub fn first_cause(track: &Track) -> Option<OomCause> {
    cause_at(track, track.first_failure()?.0)
}

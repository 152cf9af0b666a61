//! Diagnoses an OOM event of a track, using the track's state at that moment.

use gpumem_core::model::{Cause, EventId, Refusal, Verdict};
use gpumem_core::store::{Moment, Track};

use super::case::{Case, position_of_state};
use super::rules::decide;
use crate::query::attributed;

/// Fills in the GPU's size and who held its memory, which the track may know better than the OOM's
/// own record does.
fn completed(track: &Track, moment: Option<Moment>, refusal: &Refusal) -> Refusal {
    let device_total = refusal.device_total.or(track.info.device_total);
    let refusal = Refusal { device_total, ..refusal.clone() };
    match moment {
        Some(moment) => attributed(moment, refusal),
        None => refusal,
    }
}

/// What `read` makes of the event at `id`, or `None` if that is no failure.
pub fn with_case<T>(track: &Track, id: EventId, read: impl FnOnce(Case) -> T) -> Option<T> {
    let refusal = track.failure(id)?;
    let ledger = track.has_detail(id).then(|| track.ledger_at(position_of_state(track, id)));
    let moment = ledger.as_deref().map(|ledger| track.moment(ledger));
    Some(read(Case::new(&completed(track, moment, refusal), moment)))
}

/// `None` unless the event at `id` is a failure.
pub fn verdict_without_advice(track: &Track, id: EventId) -> Option<Verdict> {
    with_case(track, id, |case| decide(&case))
}

pub fn cause_at(track: &Track, id: EventId) -> Option<Cause> {
    Some(verdict_without_advice(track, id)?.cause)
}

/// Returns the cause from the OOM's own figures alone, which avoids rebuilding the track's state.
pub fn cause_without_history(track: &Track, refusal: &Refusal) -> Cause {
    decide(&Case::new(&completed(track, None, refusal), None)).cause
}

/// Returns the cause of a track's first OOM, if it has one.
pub fn first_cause(track: &Track) -> Option<Cause> {
    cause_at(track, track.first_failure()?.0)
}

//! Turns an OOM into a `Verdict` by an ordered list of rules, using the track's state at that
//! moment.

use gpumem_core::model::{EventId, Oom, OomCause, Verdict};
use gpumem_core::store::Track;

use super::case::{OomCase, position_of_state};
use super::gpu_table::GpuTable;
use super::{device_rules, non_device_rules, sharing_rules};
use crate::query::attribute_oom_memory;

/// The rules in order of priority. The first one that returns a verdict decides.
const RULES: [fn(&OomCase) -> Option<Verdict>; 18] = [
    non_device_rules::lookalike,
    device_rules::at_unified_limit,
    sharing_rules::left_a_tiny_limit,
    device_rules::oversized_request,
    non_device_rules::address_space,
    non_device_rules::host_memory,
    non_device_rules::pinned_host,
    device_rules::too_much_at_once,
    device_rules::at_allocator_limit,
    sharing_rules::at_process_limit,
    device_rules::unrecorded_limit,
    sharing_rules::other_process,
    sharing_rules::unknown_owner,
    device_rules::fragmentation,
    device_rules::fragmentation_by_totals,
    device_rules::device_full,
    device_rules::local_memory,
    sharing_rules::full_in_a_table,
];

/// Returns the cause of an OOM and its evidence, without advice.
pub fn decide(case: &OomCase) -> Verdict {
    let by_rule = RULES.iter().find_map(|rule| rule(case));
    let mut verdict = by_rule.unwrap_or_else(|| device_rules::undetermined(case));
    verdict.requested_bytes = case.requested;
    let is_about_others = matches!(verdict.cause, OomCause::OtherProcess)
        || verdict.possible.contains(&OomCause::OtherProcess);
    let table = GpuTable::of(&case.log).filter(|_| is_about_others);
    verdict.add_evidence(table.map(|table| table.describe()));
    verdict.add_evidence(case.spill_note());
    verdict.add_evidence(case.notes.iter().cloned());
    if case.imposed {
        verdict
            .add_evidence(["That ceiling is imposed by `limit`, to simulate a smaller machine."]);
    }
    if case.sampled && case.device_free.is_some() {
        verdict.add_evidence(["Free device memory is inferred from samples around the failure."]);
    }
    verdict
}

/// Fills in the GPU's size, which the track may know although the OOM's own record does not.
fn with_track_figures(track: &Track, oom: &Oom) -> Oom {
    Oom { device_total: oom.device_total.or(track.info.device_total), ..oom.clone() }
}

/// Calls `read` with the case of the OOM at `id`. Returns `None` if that event is not an OOM.
pub fn with_case<T>(track: &Track, id: EventId, read: impl FnOnce(OomCase) -> T) -> Option<T> {
    let oom = track.failure(id)?;
    let live_set = track.has_detail(id).then(|| track.live_set_at(position_of_state(track, id)));
    let moment = live_set.as_deref().map(|live_set| track.moment(live_set));
    let mut oom = with_track_figures(track, oom);
    if let Some(moment) = moment {
        oom = attribute_oom_memory(moment, oom);
    }
    Some(read(OomCase::new(&oom, moment).in_track(track)))
}

/// Returns the verdict on the OOM at `id`, or `None` if that event is not an OOM.
pub fn verdict_without_advice(track: &Track, id: EventId) -> Option<Verdict> {
    with_case(track, id, |case| decide(&case))
}

pub fn cause_at(track: &Track, id: EventId) -> Option<OomCause> {
    Some(verdict_without_advice(track, id)?.cause)
}

/// Returns the cause from the OOM's own figures alone, which avoids rebuilding the track's state.
pub fn cause_without_history(track: &Track, oom: &Oom) -> OomCause {
    decide(&OomCase::new(&with_track_figures(track, oom), None).in_track(track)).cause
}

/// Returns the cause of a track's first OOM, if it has one.
pub fn first_cause(track: &Track) -> Option<OomCause> {
    cause_at(track, track.first_failure()?.0)
}

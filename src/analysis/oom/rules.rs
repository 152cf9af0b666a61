//! The ordered list of OOM rules, which turns an `OomCase` into a `Verdict`.

use gpumem_core::model::Verdict;

use super::case::OomCase;
use super::{device_rules, non_device_rules, sharing_rules, unified_rules};

/// The rules in order of priority. The first one that returns a verdict decides.
const RULES: [fn(&OomCase) -> Option<Verdict>; 15] = [
    non_device_rules::lookalike,
    unified_rules::at_unified_limit,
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
];

/// Returns the cause of an OOM and its evidence, without advice.
pub fn decide(case: &OomCase) -> Verdict {
    let by_rule = RULES.iter().find_map(|rule| rule(case));
    let mut verdict = by_rule.unwrap_or_else(|| device_rules::undetermined(case));
    verdict.requested_bytes = case.requested;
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

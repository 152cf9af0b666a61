//! The rule for an XLA pool of unified memory, which the GPU's size does not bound.

use gpumem_core::model::{OomCause, Verdict};

use super::case::OomCase;

/// Applies if a unified-memory pool reached its own limit. The GPU's size does not matter, because
/// pages that do not fit migrate to the host.
pub fn at_unified_limit(case: &OomCase) -> Option<Verdict> {
    let request = case.requested.filter(|_| case.is_about_device() && case.is_unified())?;
    let name = &case.pool.name;
    let used = case.pool.used.unwrap_or_default();
    let mut verdict = match case.pool.limit.known() {
        Some(limit) if request > limit => {
            let (left, right) = request.format_distinct(limit);
            let summary =
                format!("One request of {left} is larger than {name}'s whole limit of {right}.");
            case.shortfall_verdict(
                OomCause::OversizedRequest,
                summary,
                (request, "asked"),
                (limit, "limit"),
            )
        }
        Some(limit) if used + request > limit => {
            let summary =
                format!("{} would take {name} past its limit of {limit}.", case.request_text());
            let want = format!("({used} used + {request} more)");
            case.shortfall_verdict(
                OomCause::AllocatorLimit,
                summary,
                (used + request, &want),
                (limit, "limit"),
            )
        }
        Some(limit) if case.pool.used.is_some() && case.is_at_limit() => {
            let idle = limit - used;
            let summary =
                format!("{name} has {idle} left of its limit, but not {request} in one piece.");
            Verdict::new(OomCause::Fragmentation, summary)
        }
        // Below the pool's limit it was the driver that failed, which the other rules explain.
        Some(_) if case.held().is_some() => return None,
        _ => {
            let summary = format!("{} must have met {name}'s limit.", case.request_text());
            Verdict { inferred: true, ..Verdict::new(OomCause::AllocatorLimit, summary) }
        }
    };
    verdict.add_evidence(["The pool is unified memory, so it may be larger than the GPU."]);
    Some(verdict)
}

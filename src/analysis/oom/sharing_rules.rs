//! Rules about a GPU that is shared: other processes, and the limits that divide it among them.

use gpumem_core::model::{Basis, Bytes, Cause, GIB, Share, Verdict};

use super::case::{Case, REAL_SHARE};
use super::device_rules::is_most_of;

/// About what a context and the usual libraries take outside an allocator.
const OVERHEAD: Bytes = GIB;
/// More than this outside an allocator is unlikely to belong to the process's own libraries.
const MOST_OVERHEAD: Bytes = Bytes(2 * OVERHEAD.0);

/// Applies if MPS or a cgroup limits the process to less than the GPU has, and the request crossed
/// that limit.
pub fn at_process_limit(case: &Case) -> Option<Verdict> {
    let limit = case.crossed_process_limit()?;
    let (held, needed) = (case.own? + limit.shared, case.needed()?);
    let summary = format!(
        "{} would take the process past the {} that {} allows.",
        case.request_text(),
        limit.size,
        limit.by
    );
    let want = format!("({held} held + {needed} more)");
    let wanted = (held + needed, want.as_str());
    let mut verdict = case.short(Cause::AllocatorLimit, summary, wanted, (limit.size, "limit"));
    if !limit.shared.is_zero() {
        verdict.cite([format!("Other processes under that limit hold {} of it.", limit.shared)]);
    }
    verdict.cite(case.device_line());
    Some(verdict)
}

/// Whether the request would have fitted if `holding` bytes had been free, and idle memory is not
/// the larger cause.
fn is_in_the_way(case: &Case, holding: Bytes) -> bool {
    let Some((free, needed)) = case.device_free.zip(case.needed()) else { return false };
    let idle_explains_it = case.idle() > holding && case.idle() + free >= needed;
    free + holding >= needed && !idle_explains_it
}

/// Returns what other processes hold, if that is enough to blame them.
fn large_holding_of_others(case: &Case, total: Bytes, free: Bytes) -> Option<Bytes> {
    let Some(others) = case.others else {
        // With no process list, all that is known is what lies outside the allocator.
        let outside = total.beyond(free + case.held()?);
        let exceeds_overhead = outside > MOST_OVERHEAD && outside > total.scaled(REAL_SHARE);
        return (exceeds_overhead || is_most_of(outside, total)).then_some(outside);
    };
    let is_real_share = others.share_of(total) >= REAL_SHARE;
    let is_large = if case.basis == Basis::Exact {
        others > OVERHEAD || is_real_share
    } else {
        others > OVERHEAD && (is_real_share || case.own.is_none_or(|own| others >= own))
    };
    is_large.then_some(others)
}

/// Applies if other processes hold much more than a context, and the request would fit without
/// them.
pub fn other_process(case: &Case) -> Option<Verdict> {
    if !case.is_about_device() || case.has_room()? {
        return None;
    }
    let total = case.device_total?;
    let free = case.device_free?;
    let needed = case.needed()?;
    let others = large_holding_of_others(case, total, free)?;
    if !is_in_the_way(case, others) {
        return None;
    }
    let summary = match case.others {
        Some(_) => format!(
            "Other processes hold {others} of the {total} card. Without them the request would fit."
        ),
        None => {
            format!(
                "{others} of the {total} card is held outside {}, by another process or by another \
                 library in this one.",
                case.pool.name
            )
        }
    };
    let mut verdict = case.short(Cause::OtherProcess, summary, (needed, "needed"), (free, "free"));
    verdict.cite(case.device_line());
    verdict.inferred = case.others.is_none();
    if verdict.inferred {
        verdict.cite(["With no list of processes, there is no telling which."]);
    }
    Some(verdict)
}

/// Applies to a trace in which NVML did not say which process held the memory, as under WSL2.
pub fn unknown_owner(case: &Case) -> Option<Verdict> {
    let is_sampled = case.moment?.track.info.covers.samples;
    let unknown = case.account.card.size_of(Share::Unknown);
    let is_large = unknown > OVERHEAD || unknown.share_of(case.device_total?) >= REAL_SHARE;
    let applies = is_sampled && case.is_about_device() && !case.has_room()?;
    if !applies || !is_large || !is_in_the_way(case, unknown + case.others.unwrap_or_default()) {
        return None;
    }
    let summary = format!(
        "The GPU is full, and NVML did not say whose {unknown} of it is: this process's, outside \
         its traced allocations, or another's."
    );
    let (needed, free) = ((case.needed()?, "needed"), (case.device_free?, "free"));
    let mut verdict = case.short(Cause::Undetermined, summary, needed, free);
    verdict.possible = vec![Cause::DeviceFull, Cause::OtherProcess];
    verdict.cite(case.device_line());
    Some(verdict)
}

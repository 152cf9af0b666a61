//! Rules about a GPU that is shared: other processes, and the limits that divide it among them.

use gpumem_core::model::OomCause::OtherProcess;
use gpumem_core::model::{
    Bytes, Framework, GIB, OomBasis, OomCause, PoolKind, ProcessLimit, ReasonKind,
    RequestedResource, UsageCategory, Verdict,
};

use super::case::{OomCase, SIGNIFICANT_SHARE, citing, inferred};
use super::device_rules::is_most_of;
use super::gpu_table::GpuTable;
use super::situations::blamed_by_traceback;

/// About what a context and the usual libraries take outside an allocator.
const OVERHEAD: Bytes = GIB;
/// More than this outside an allocator is unlikely to belong to the process's own libraries.
const MAX_OVERHEAD: Bytes = Bytes(2 * OVERHEAD.0);
/// TensorFlow's limit is above this on any GPU that it has to itself.
const TINY_LIMIT: Bytes = Bytes::mib(512);

/// Applies if MPS or a cgroup limits the process to less than the GPU has, and the request crossed
/// that limit.
pub fn at_process_limit(case: &OomCase) -> Option<Verdict> {
    let ProcessLimit { size, by, shared, .. } = case.crossed_process_limit()?;
    let subject = case.request_text();
    let summary = format!("{subject} would take the process past the {size} that {by} allows.");
    let mut verdict = case.past_limit(summary, case.own? + shared, case.needed()?, size);
    if !shared.is_zero() {
        verdict.add_evidence([format!("Other processes under that limit hold {shared} of it.")]);
    }
    Some(citing(verdict, case.device_line()))
}

/// Whether the request would have fitted if `holding` bytes had been free, and idle memory is not
/// the larger cause.
fn is_in_the_way(case: &OomCase, holding: Bytes) -> bool {
    let Some((free, needed)) = case.device_free.zip(case.needed()) else { return false };
    let idle_explains_it = case.idle() > holding && case.idle() + free >= needed;
    free + holding >= needed && !idle_explains_it
}

/// Returns what other processes hold, if that is enough to blame them.
fn large_holding_of_others(case: &OomCase, total: Bytes, free: Bytes) -> Option<Bytes> {
    let Some(others) = case.others else {
        // With no process list, all that is known is what lies outside the allocator.
        let outside = total.saturating_sub(free + case.held()?);
        let exceeds_overhead = outside > MAX_OVERHEAD && outside > total.scaled(SIGNIFICANT_SHARE);
        return (exceeds_overhead || is_most_of(outside, total)).then_some(outside);
    };
    let is_real_share = others.fraction_of(total) >= SIGNIFICANT_SHARE;
    let is_large = if case.basis == OomBasis::Exact {
        others > OVERHEAD || is_real_share
    } else {
        others > OVERHEAD && (is_real_share || case.own.is_none_or(|own| others >= own))
    };
    is_large.then_some(others)
}

/// Applies if other processes hold much more than a context, and the request would fit without
/// them.
pub fn other_process(case: &OomCase) -> Option<Verdict> {
    if !case.is_about_device() || case.has_room()? {
        return None;
    }
    let total = case.device_total?;
    let free = case.device_free?;
    let needed = case.needed()?;
    let others =
        large_holding_of_others(case, total, free).filter(|&it| is_in_the_way(case, it))?;
    let summary = match case.others {
        Some(_) => format!(
            "Other processes hold {others} of the {total} GPU. Without them the request would fit."
        ),
        None => format!(
            "{others} of the {total} GPU is held outside {}, by another process or by another \
             library in this one.",
            case.pool.name
        ),
    };
    let mut verdict = case.shortfall(OtherProcess, summary, (needed, "needed"), (free, "free"));
    verdict.add_evidence(case.device_line());
    let doubt = "With no list of processes, there is no telling which.";
    Some(if case.others.is_none() { inferred(citing(verdict, [doubt])) } else { verdict })
}

/// Applies to a trace in which NVML did not say which process held the memory, as under WSL2.
pub fn unknown_owner(case: &OomCase) -> Option<Verdict> {
    let is_sampled = case.moment?.track.info.covers.samples;
    let unknown = case.account.gpu.size_of(UsageCategory::Unknown);
    let is_large =
        unknown > OVERHEAD || unknown.fraction_of(case.device_total?) >= SIGNIFICANT_SHARE;
    let applies = is_sampled && case.is_about_device() && !case.has_room()?;
    if !applies || !is_large || !is_in_the_way(case, unknown + case.others.unwrap_or_default()) {
        return None;
    }
    let summary = format!(
        "The GPU is full, and NVML did not say whose {unknown} of it is: this process's, outside \
         its traced allocations, or another's."
    );
    let (needed, free) = ((case.needed()?, "needed"), (case.device_free?, "free"));
    let mut verdict = case.shortfall(OomCause::Undetermined, summary, needed, free);
    verdict.possible = vec![OomCause::DeviceFull, OtherProcess];
    Some(citing(verdict, case.device_line()))
}

/// Applies if TensorFlow, which takes its limit from the memory that is free as it starts, got
/// almost none.
pub fn left_a_tiny_limit(case: &OomCase) -> Option<Verdict> {
    let applies = case.is_from_a_message()
        && case.is_from(Framework::TensorFlow)
        && case.device_free.is_none();
    let limit = case.pool.limit.known().filter(|&limit| applies && limit < TINY_LIMIT)?;
    let summary = format!(
        "TensorFlow's limit is only {limit}. It takes what is free as it starts, so unless you set \
         that limit, another process already held the GPU."
    );
    Some(inferred(Verdict::new(OtherProcess, summary)))
}

/// Applies if a message has no figures for the GPU, and a table beside it shows the GPU as full.
/// The table more likely shows the program itself if that preallocates, or was well under way.
pub fn full_in_a_table(case: &OomCase) -> Option<Verdict> {
    let table = GpuTable::of(&case.log).filter(GpuTable::is_full)?;
    let may_be_the_gpu = case.is_about_device() || case.resource == RequestedResource::Unknown;
    let was_under_way = blamed_by_traceback(case).is_some_and(|kind| kind != ReasonKind::Weights);
    let may_be_its_own = case.is(PoolKind::Xla) || was_under_way;
    if !may_be_the_gpu || may_be_its_own || case.device_free.is_some() {
        return None;
    }
    let summary = format!("GPU {} is nearly full, probably with another process.", table.index);
    let doubt = "If the table was made while the program ran, that memory may be its own.";
    Some(inferred(citing(Verdict::new(OtherProcess, summary), [doubt])))
}

//! Rules about device memory and the allocators that hand it out.

use gpumem_core::model::AllocatorLimit::Unrecorded;
use gpumem_core::model::OomCause::{
    AddressSpace, AllocatorLimit, DeviceFull, Fragmentation, HostMemory, OtherProcess,
    OversizedRequest, PinnedHost,
};
use gpumem_core::model::{
    Bytes, GIB, OomBasis, OomCause, PoolKind, ReasonKind, RequestedResource, Verdict,
};

use super::case::{OomCase, SIGNIFICANT_SHARE, citing, inferred};
use super::situations::blamed_by_traceback;

/// More memory than any single GPU has.
const BEYOND_ANY_GPU: Bytes = Bytes(450 * GIB.0);
/// The least that a process holds outside its allocator: about a bare context.
const LEAST_OVERHEAD: Bytes = Bytes::mib(512);
/// Below this share of the GPU, idle memory is ordinary slack and the GPU is simply full.
const SIGNIFICANT_IDLE_SHARE: f64 = 0.04;
/// About what expandable segments lose to partly used pages, as a share of a full GPU.
const LEAST_WASTE_SHARE: f64 = 0.003;

/// Whether `part` is more than half of the GPU.
pub(super) fn is_most_of(part: Bytes, gpu: Bytes) -> bool {
    part > gpu.saturating_sub(part)
}

/// Applies if the request is larger than the whole GPU or the allocator's whole limit, so that
/// freeing memory cannot help.
pub fn oversized_request(case: &OomCase) -> Option<Verdict> {
    let request = case.requested.filter(|_| case.is_about_device())?;
    // The limit is what stood in the way only if the GPU itself could hold the request.
    let binds = |&limit: &Bytes| case.device_total.is_none_or(|gpu| limit < gpu && request <= gpu);
    let limit = case.pool.limit.known().filter(binds);
    let (bound, what) = match (limit, case.device_total) {
        (Some(limit), _) => (limit, format!("{}'s whole limit", case.pool.name)),
        (None, Some(total)) => (total, "the whole GPU".into()),
        (None, None) => return oversized_for_an_unknown_gpu(case, request),
    };
    // An allocator that sizes its limit from free memory gets a small limit when other processes
    // fill the GPU. They are then the cause.
    let is_crowded_out = case.others.zip(case.device_total).is_some_and(|(others, total)| {
        limit.is_some() && case.basis != OomBasis::Exact && is_most_of(others, total)
    });
    if request <= bound || is_crowded_out {
        return None;
    }
    let verdict =
        case.oversized(request, &what, (bound, if limit.is_some() { "limit" } else { "GPU" }));
    Some(citing(
        verdict,
        limit.and(case.device_total).map(|it| format!("The GPU itself has {it}.")),
    ))
}

fn oversized_for_an_unknown_gpu(case: &OomCase, request: Bytes) -> Option<Verdict> {
    let within_reach = case.device_free.zip(case.held()).map(|(free, held)| free + held);
    if let Some(reach) = within_reach.filter(|&reach| request > reach) {
        let summary =
            format!("One request of {request} is larger than all the memory within reach.");
        let reach = (reach, "free or already held");
        let verdict = case.shortfall(OversizedRequest, summary, (request, "asked"), reach);
        let doubt = "The GPU's size is not recorded. If it is larger, another process holds the \
                     rest; --sim names the GPU.";
        return Some(inferred(citing(verdict, [doubt])));
    }
    let summary = format!(
        "The request of {request} is larger than any GPU, so a shape or size is probably wrong."
    );
    (request > BEYOND_ANY_GPU).then(|| inferred(Verdict::new(OversizedRequest, summary)))
}

/// Compares the need with a compiler's memory budget, which is most of the GPU, when the GPU's size
/// is not given.
fn beyond_the_budget(case: &OomCase, needed: Bytes) -> Option<Verdict> {
    let budget = case.pool.limit.known().filter(|&it| case.requested.is_none() && needed > it)?;
    let summary = format!("{needed} must be alive at once, against a budget of {budget}.");
    Some(inferred(case.shortfall(DeviceFull, summary, (needed, "at once"), (budget, "budget"))))
}

/// Applies if the error message totals what must be alive at once, and that is more than the GPU
/// has.
pub fn too_much_at_once(case: &OomCase) -> Option<Verdict> {
    let needed = case.needed_at_once?;
    let Some(gpu) = case.device_total else { return beyond_the_budget(case, needed) };
    let summary = format!("{needed} must be alive at once, which is more than the whole GPU.");
    (needed > gpu).then(|| case.shortfall(DeviceFull, summary, (needed, "at once"), (gpu, "GPU")))
}

/// Applies if the allocator stopped at its own limit. If it had enough bytes but not in one piece,
/// the cause is fragmentation.
pub fn at_allocator_limit(case: &OomCase) -> Option<Verdict> {
    if !case.is_about_device() || !case.is_at_limit() {
        return None;
    }
    let pool = &case.pool;
    let name = &pool.name;
    let limit = pool.limit.known();
    let (Some(limit), Some(held), Some(request)) = (limit, case.held(), case.requested) else {
        let summary = format!("{name} says that it stopped at its own limit.");
        let stated = limit.map(|limit| format!("The limit is {limit}."));
        return Some(citing(Verdict::new(AllocatorLimit, summary), stated));
    };
    let spare = limit.saturating_sub(pool.used.unwrap_or(held));
    let in_pieces = match pool.kind {
        Some(PoolKind::Xla | PoolKind::Cuda) => pool.idle().is_some() && spare >= request,
        _ => case.idle() >= request && case.idle().fraction_of(limit) >= SIGNIFICANT_SHARE,
    };
    if in_pieces {
        let fact = format!("{name} cannot grow: it holds {held} of its {limit} limit.");
        return Some(citing(fragmentation_verdict(case, request), [fact]));
    }
    let needed = case.needed()?;
    // PyTorch needs a whole new segment. Other allocators can grow and combine that with their idle
    // memory.
    let is_torch = case.is(PoolKind::Torch);
    let in_use = if is_torch { held } else { limit - spare };
    let reusable = if is_torch { Bytes::ZERO } else { case.idle() };
    let a_higher_limit_helps = match (case.device_free, case.device_total) {
        (Some(free), _) => {
            // An allocator that sizes its limit from free memory has a low one because of other
            // processes.
            let is_crowded_out = case.basis != OomBasis::Exact
                && case.others.is_some_and(|others| others >= limit && free <= limit);
            free + reusable >= needed && !is_crowded_out
        }
        (None, Some(total)) => {
            limit.fraction_of(total) < 1.0 - SIGNIFICANT_SHARE && in_use + needed < total
        }
        (None, None) => true,
    };
    let room = case.device_free.map(|free| format!(", while the GPU has {free} free"));
    let (subject, room) = (case.request_text(), room.unwrap_or_default());
    let summary = format!("{subject} would take {name} past its limit of {limit}{room}.");
    let verdict = case.past_limit(summary, in_use, if is_torch { needed } else { request }, limit);
    a_higher_limit_helps.then(|| citing(verdict, case.device_line()))
}

/// Infers a limit that was not recorded, as in a snapshot, from an OOM on a GPU that had room.
pub fn unrecorded_limit(case: &OomCase) -> Option<Verdict> {
    let free = case.device_free?;
    let held = case.held()?;
    if case.pool.limit != Unrecorded || !case.has_room()? {
        return None;
    }
    let (subject, name) = (case.request_text(), &case.pool.name);
    let summary = format!("{subject} failed with {free} free, so {name} must have had a limit.");
    let most = held + case.needed().unwrap_or_default();
    let range = format!("The limit is not recorded. It lies between {held} and {most}.");
    Some(inferred(citing(Verdict::new(AllocatorLimit, summary), [range])))
}

fn fragmentation_verdict(case: &OomCase, request: Bytes) -> Verdict {
    let name = &case.pool.name;
    let idle = case.idle();
    let free = case.device_free.filter(|_| idle < request);
    let summary = match (case.unavailable.on_other_stream, free) {
        (Some(piece), _) => format!(
            "{name} holds an idle piece of {piece}, but in another stream's cache, which the \
             request of {request} may not use."
        ),
        (None, Some(free)) => format!(
            "{name} cannot release {idle} of idle memory. With the {free} free, {request} would fit."
        ),
        (None, None) => {
            format!("{name} holds {idle} of idle memory, but not {request} in one piece.")
        }
    };
    let largest = case.pool.largest_idle.zip(Some("largest idle piece"));
    let mut available = largest.into_iter().chain(case.device_free.zip(Some("free")));
    let verdict = match available.find(|&(size, _)| size < request) {
        Some(available) => case.shortfall(Fragmentation, summary, (request, "asked"), available),
        None => Verdict::new(Fragmentation, summary),
    };
    citing(verdict, case.device_line())
}

/// Applies if the allocator holds enough idle memory, but in segments that it can neither use nor
/// release.
pub fn fragmentation(case: &OomCase) -> Option<Verdict> {
    let free = case.device_free?;
    let request = case.requested?;
    let idle = case.pool.idle().map(|_| case.idle())?;
    let gpu = case.gpu_size()?;
    // Exact figures that only just add up show a full GPU, since no allocator wastes nothing.
    let is_close = idle < request && case.basis == OomBasis::Exact;
    let waste = if is_close { gpu.scaled(LEAST_WASTE_SHARE) } else { Bytes::ZERO };
    let applies = case.is_about_device()
        && !case.has_room()?
        && idle + free >= request + waste
        && idle.fraction_of(gpu) >= SIGNIFICANT_IDLE_SHARE;
    // Where a traceback shows that more was to come, recovering the idle memory only delays the OOM.
    let would_fail_later = || match blamed_by_traceback(case) {
        Some(ReasonKind::Leak) => true,
        Some(ReasonKind::Weights) => idle.fraction_of(gpu) < SIGNIFICANT_SHARE,
        _ => false,
    };
    (applies && !would_fail_later()).then(|| fragmentation_verdict(case, request))
}

/// Returns an upper bound on the memory that was left, from the allocator's figures. It is used
/// when the GPU's free memory is not recorded.
fn free_upper_bound(case: &OomCase, needed: Bytes) -> Option<Bytes> {
    if case.is_at_limit() {
        let in_use = case.pool.used.or(case.held())?;
        return Some(case.pool.limit.known()?.saturating_sub(in_use));
    }
    let left = case.device_total?.saturating_sub(case.held()? + LEAST_OVERHEAD);
    (left < needed).then_some(left)
}

/// Infers fragmentation in a profiler trace, which does not record free memory: the GPU cannot have
/// had room for a new segment, and the idle memory would have been enough.
pub fn fragmentation_by_totals(case: &OomCase) -> Option<Verdict> {
    let request = case.requested?;
    let applies = case.moment?.track.info.covers.lacks_segments()
        && free_upper_bound(case, case.needed()?).is_some()
        && case.idle() >= request
        && case.idle().fraction_of(case.device_total?) >= SIGNIFICANT_IDLE_SHARE;
    applies.then(|| inferred(fragmentation_verdict(case, request)))
}

/// Applies if the GPU had too little free memory. It is the last rule, so every more specific cause
/// has been ruled out.
pub fn device_full(case: &OomCase) -> Option<Verdict> {
    let needed = case.needed().filter(|_| case.is_about_device())?;
    let inferred = case.device_free.is_none();
    let free = match case.device_free {
        // A message that is cut short may not say who holds the rest.
        Some(_) if case.held().or(case.own).or(case.others).is_none() => return None,
        Some(free) => free,
        None => free_upper_bound(case, needed)?,
    };
    if case.has_room() == Some(true) {
        return None;
    }
    let left = if inferred { "left at most" } else { "free" };
    let subject = case.request_text();
    let mut summary = format!("{subject} does not fit: the GPU has only {free} {left}.");
    let private = case.unavailable.private_committed;
    if case.gpu_size().is_some_and(|gpu| private.fraction_of(gpu) >= SIGNIFICANT_SHARE) {
        summary += &format!(" The private pools of CUDA graphs or MemPools hold {private}.");
    }
    if let Some(unattributed) = case.unattributed() {
        summary += &format!(" {unattributed} is unattributed, in this process.");
    }
    let mut verdict = case.shortfall(DeviceFull, summary, (needed, "needed"), (free, left));
    verdict.inferred = inferred;
    verdict.add_evidence(case.device_line());
    if inferred && let Some((held, total)) = case.held().zip(case.device_total) {
        verdict.add_evidence([format!("{} holds {held} of a {total} GPU.", case.pool.name)]);
    }
    Some(verdict)
}

/// Applies if a launch failed, and a kernel's local memory is more than was free.
pub fn local_memory(case: &OomCase) -> Option<Verdict> {
    (case.is_of_unknown_size() && case.call.starts_with("cuLaunch")).then_some(())?;
    let needed = case.moment?.track.info.local_memory.as_ref()?.size();
    let free = case.device_free.filter(|&free| free < needed)?;
    let summary = format!("A kernel needs {needed} of local memory: the GPU has only {free} free.");
    Some(Verdict::new(DeviceFull, summary))
}

/// Builds the verdict for when no rule applies. It lists the causes that remain possible.
pub fn undetermined(case: &OomCase) -> Verdict {
    let subject = case.request_text();
    let (summary, mut possible) = match (case.resource, case.has_room(), case.device_free) {
        (_, _, Some(free)) if case.is_of_unknown_size() => (
            format!(
                "{} ran out of memory with {free} free. The driver does not say how much it \
                 needed, and a kernel's local arrays can need more than that.",
                case.call
            ),
            vec![DeviceFull, AddressSpace, HostMemory],
        ),
        (_, Some(true), Some(free)) => (
            format!(
                "{subject} failed with {free} free and no limit that is known, so the device is \
                 not what ran out."
            ),
            vec![AddressSpace, HostMemory, PinnedHost],
        ),
        (RequestedResource::Device, Some(false), Some(free)) => (
            format!(
                "{subject} does not fit in the {free} that is free, but who held the rest is not given."
            ),
            vec![DeviceFull, OtherProcess, Fragmentation],
        ),
        (RequestedResource::Context, ..) => (
            "No context could be made, so the program's own data is not the cause.".into(),
            vec![OtherProcess, AddressSpace, HostMemory],
        ),
        (RequestedResource::Device, ..) => (
            format!("{subject} failed, but what the GPU held is not given."),
            vec![DeviceFull, OtherProcess, AllocatorLimit, Fragmentation, OversizedRequest],
        ),
        _ => (
            "The error does not say which kind of memory ran out.".into(),
            vec![DeviceFull, OtherProcess, Fragmentation, AddressSpace, PinnedHost, HostMemory],
        ),
    };
    possible.retain(|&cause| match cause {
        OversizedRequest => case.device_total.is_none() || case.pool.limit == Unrecorded,
        AllocatorLimit => case.pool.limit == Unrecorded,
        Fragmentation => {
            case.resource == RequestedResource::Unknown
                || (case.allocator.is_some()
                    && case.pool.idle().is_none_or(|idle| Some(idle) >= case.requested))
        }
        _ => true,
    });
    let mut verdict = Verdict { possible, ..Verdict::new(OomCause::Undetermined, summary) };
    verdict.add_evidence(case.device_line());
    let held = case.held().filter(|_| case.device_free.is_none());
    citing(verdict, held.map(|held| format!("{} held {held}.", case.pool.name)))
}

/// Applies if a unified-memory pool reached its own limit. The GPU's size does not matter, because
/// pages that do not fit migrate to the host.
pub fn at_unified_limit(case: &OomCase) -> Option<Verdict> {
    let request = case.requested.filter(|_| case.is_about_device() && case.is_unified())?;
    let name = &case.pool.name;
    let used = case.pool.used.unwrap_or_default();
    let subject = case.request_text();
    let verdict = match case.pool.limit.known() {
        Some(limit) if request > limit => {
            case.oversized(request, &format!("{name}'s whole limit"), (limit, "limit"))
        }
        Some(limit) if used + request > limit => {
            let summary = format!("{subject} would take {name} past its limit of {limit}.");
            let want = format!("({used} used + {request} more)");
            case.shortfall(AllocatorLimit, summary, (used + request, &want), (limit, "limit"))
        }
        Some(limit) if case.pool.used.is_some() && case.is_at_limit() => {
            let idle = limit - used;
            let summary =
                format!("{name} has {idle} left of its limit, but not {request} in one piece.");
            Verdict::new(Fragmentation, summary)
        }
        // Below the pool's limit it was the driver that failed, which the other rules explain.
        Some(_) if case.held().is_some() => return None,
        _ => {
            let summary = format!("{subject} must have met {name}'s limit.");
            inferred(Verdict::new(AllocatorLimit, summary))
        }
    };
    Some(citing(verdict, ["The pool is unified memory, so it may be larger than the GPU."]))
}

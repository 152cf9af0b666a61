//! Rules for out-of-memory errors that are not about device memory: virtual address space, host
//! memory, pinned memory, and errors that only look like an OOM.

use gpumem_core::model::OomCause::{AddressSpace, HostMemory, PinnedHost};
use gpumem_core::model::{
    ADDRESS_STEP, Bytes, GIB, OomCause, OomScenario, RequestedResource, Verdict,
};

use super::case::{OomCase, citing, inferred};

/// `cuInit` reserves many GiB of virtual address space, so it cannot succeed with less than this
/// left.
const MIN_ADDRESS_SPACE_FOR_INIT: Bytes = GIB;

/// Applies to errors that mention memory although none ran out.
pub fn lookalike(case: &OomCase) -> Option<Verdict> {
    let summary = match case.circumstances.occasion? {
        OomScenario::OnChip => {
            "The GPU's memory did not run out. A kernel wants more on-chip shared memory than the \
             chip has."
        }
        OomScenario::AfterAssert => {
            "Memory did not run out. A kernel had already failed, after which a library cannot \
             start, and calls that a failed allocation."
        }
        _ => return None,
    };
    Some(Verdict::new(OomCause::None, summary.into()))
}

fn host_summary(case: &OomCase) -> String {
    match (case.circumstances.occasion, case.requested) {
        (Some(OomScenario::SharedMemory), _) => {
            "The host's shared memory, /dev/shm, ran out, not the GPU's.".into()
        }
        (Some(OomScenario::PagingFile), _) => {
            "Windows reached its limit on RAM and the paging file together, not the GPU's.".into()
        }
        (_, Some(request)) => format!("A request for {request} of host memory failed."),
        (_, None) => "Host memory ran out, not the GPU's.".into(),
    }
}

fn with_device_note(verdict: Verdict, case: &OomCase) -> Option<Verdict> {
    let note = |free| format!("Device memory is not the trouble: {free} is free.");
    Some(citing(verdict, case.device_free.map(note)))
}

/// Applies if the process ran out of virtual address space: it reached its limit, or no hole was
/// large enough.
pub fn address_space(case: &OomCase) -> Option<Verdict> {
    let is_gpu_short = case.resource == RequestedResource::Device && case.has_room() == Some(false);
    if case.imposed || is_gpu_short {
        return None;
    }
    let call = if case.call.is_empty() { "The call" } else { &case.call };
    let limit_and_use = case.address_limit.zip(case.addresses_used);
    let headroom = limit_and_use.map(|(limit, used)| limit.saturating_sub(used));
    let is_context = case.resource == RequestedResource::Context;
    let fewest = if is_context { MIN_ADDRESS_SPACE_FOR_INIT } else { ADDRESS_STEP };
    let may_be_start_up = is_context || case.resource == RequestedResource::Unknown;
    let verdict = match (case.addresses_needed, headroom, case.largest_hole) {
        (Some(needed), Some(left), _) if needed > left => {
            let summary = format!(
                "{call} needs {needed} of address space, and the process may take only {left} more."
            );
            case.shortfall(AddressSpace, summary, (needed, "needed"), (left, "left"))
        }
        (Some(needed), _, Some(hole)) if needed > hole => {
            let summary = format!(
                "{call} needs {needed} of address space in one piece, and the largest hole is {hole}."
            );
            let free =
                case.addresses_free.map(|it| format!("{it} of address space is free in all."));
            let hole = (hole, "largest hole");
            citing(case.shortfall(AddressSpace, summary, (needed, "needed"), hole), free)
        }
        _ if case.resource == RequestedResource::Addresses => Verdict::new(
            AddressSpace,
            format!("{call} failed, and what it asks for is virtual address space, not memory."),
        ),
        (None, Some(left), _) if left < fewest => {
            let summary = format!("{call} failed with only {left} of address space left.");
            inferred(Verdict::new(AddressSpace, summary))
        }
        (None, None, _) if case.requested.is_none() && may_be_start_up => {
            let summary = format!(
                "The process may take only {} of address space, and CUDA reserves far more than it \
                 uses.",
                case.address_limit?
            );
            inferred(Verdict::new(AddressSpace, summary))
        }
        _ => return None,
    };
    let usage = limit_and_use.map(|(limit, used)| {
        format!("The process has {used} of address space, and its limit (ulimit -v) is {limit}.")
    });
    with_device_note(citing(verdict, usage), case)
}

pub fn host_memory(case: &OomCase) -> Option<Verdict> {
    if case.resource != RequestedResource::Host {
        return None;
    }
    let under_limit =
        case.host_limit.zip(case.host_used).map(|(all, used)| all.saturating_sub(used));
    let mut verdict = match case.requested.zip(under_limit.or(case.host_available)) {
        Some((request, room)) => {
            let summary =
                format!("Host memory ran out: {request} was asked for, and {room} is available.");
            case.shortfall(HostMemory, summary, (request, "asked"), (room, "available"))
        }
        None => Verdict::new(HostMemory, host_summary(case)),
    };
    verdict.add_evidence(case.host_used.map(|used| format!("{used} of host memory was in use.")));
    verdict.add_evidence(case.host_limit.map(|limit| format!("The limit is {limit}.")));
    with_device_note(verdict, case)
}

pub fn pinned_host(case: &OomCase) -> Option<Verdict> {
    if case.resource != RequestedResource::Pinned {
        return None;
    }
    let (subject, name) = (case.request_text(), &case.pool.name);
    let summary = format!("{subject} was for pinned host memory, and no more could be pinned.");
    let own_limit = case.pool.limit.known().filter(|_| case.is_at_limit()).zip(case.held());
    let mut verdict = match (case.requested, own_limit.or(case.pinned_limit.zip(case.pinned))) {
        (Some(request), Some((limit, pinned))) => {
            let want = format!("({pinned} pinned + {request} more)");
            case.shortfall(PinnedHost, summary, (pinned + request, &want), (limit, "ceiling"))
        }
        _ if case.pool.stopped_at_limit => citing(
            Verdict::new(PinnedHost, format!("{subject} would take {name} past its own limit.")),
            case.pinned.map(|pinned| format!("{pinned} was pinned, and no driver call failed.")),
        ),
        _ => {
            let fact =
                |it| format!("{it} was already pinned; the system does not publish its ceiling.");
            citing(Verdict::new(PinnedHost, summary), case.pinned.map(fact))
        }
    };
    if let Some(left) = case.host_available.filter(|&left| case.requested > Some(left)) {
        let fact = format!("Pinned memory is resident, and the host has only {left} available.");
        verdict.add_evidence([fact]);
    }
    verdict.add_evidence(own_limit.map(|_| format!("That ceiling is the limit of {name}.")));
    with_device_note(verdict, case)
}

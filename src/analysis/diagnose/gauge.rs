//! Builds the bar that shows what ran out at an OOM: the GPU, the allocator's limit, virtual
//! address space, or host memory.

use gpumem_core::model::UsageCategory::{Free, Host, Idle, Pinned, Reserved, Unknown, Used};
use gpumem_core::model::{
    Bytes, CapacityKind, OomCause, OomGauge, RequestedResource, UsagePart, Verdict,
};

use super::gaps::lacks_one_piece;
use crate::oom::OomCase;

/// Builds a gauge in which the request starts where the taken parts end.
fn of_parts(
    capacity: CapacityKind,
    total: Bytes,
    parts: Vec<UsagePart>,
    request: Option<Bytes>,
) -> OomGauge {
    let gauge = OomGauge { capacity, total, parts, request, request_span: Default::default() };
    OomGauge { request_span: gauge.taken()..gauge.taken() + request.unwrap_or_default(), ..gauge }
}

fn filled(bound: CapacityKind, taken: UsagePart, total: Bytes, request: Option<Bytes>) -> OomGauge {
    let left = UsagePart::new(Free, "left", total.saturating_sub(taken.size));
    of_parts(bound, total, vec![taken, left], request)
}

fn of_addresses(case: &OomCase) -> Option<OomGauge> {
    let reserved = case.addresses_used?;
    let total = case.address_limit.or_else(|| Some(reserved + case.addresses_free?))?;
    let taken = UsagePart::new(Reserved, "reserved", reserved);
    Some(filled(CapacityKind::Addresses, taken, total, case.addresses_needed))
}

fn of_pinned(case: &OomCase) -> Option<OomGauge> {
    let taken = UsagePart::new(Pinned, "pinned", case.pinned?);
    Some(filled(CapacityKind::Pinned, taken, case.pinned_limit?, case.requested))
}

fn of_host(case: &OomCase) -> Option<OomGauge> {
    let resident = case.host_used?;
    let total = case.host_limit.or_else(|| Some(resident + case.host_available?))?;
    let taken = UsagePart::new(Host, "resident", resident);
    Some(filled(CapacityKind::Host, taken, total, case.requested))
}

fn of_limit(case: &OomCase, limit: Bytes) -> OomGauge {
    let held = case.held().or(case.own).unwrap_or_default();
    let mut parts = match case.pool.used {
        Some(used) => {
            vec![
                UsagePart::new(Used, "used", used),
                UsagePart::new(Idle, "idle in private pools", case.unavailable.private_idle),
                UsagePart::cache(case.idle()),
            ]
        }
        None => vec![UsagePart::new(Used, "held", held)],
    };
    let rest = limit.saturating_sub(parts.iter().map(|part| part.size).sum());
    parts.push(match case.held() {
        Some(_) => UsagePart::new(Free, "left", rest),
        None => UsagePart::new(Unknown, "not known", rest),
    });
    of_parts(CapacityKind::Limit, limit, parts, case.requested)
}

fn of_gpu(case: &OomCase) -> Option<OomGauge> {
    let gpu = &case.account.gpu;
    let (bound, total) = match gpu.total {
        Some(total) => (CapacityKind::Gpu, total),
        None => (CapacityKind::InReach, gpu.taken() + gpu.free?),
    };
    let mut parts = gpu.parts.clone();
    parts.push(match gpu.free {
        Some(free) => UsagePart::new(Free, "free", free),
        None => UsagePart::new(Unknown, "not known", total.saturating_sub(gpu.taken())),
    });
    Some(of_parts(bound, total, parts, case.requested))
}

/// Moves the request so that the part beyond the bar's end equals the shortfall. The shortfall may
/// count idle memory as room, or count the whole segment that the allocator needed.
fn place_request(gauge: &mut OomGauge, case: &OomCase, shortfall: Bytes) {
    let is_device = gauge.is_device_memory() || gauge.capacity == CapacityKind::Limit;
    let Some(request) = gauge.request else { return };
    let needed = case.needed().filter(|_| is_device).unwrap_or(request).max(request);
    let end = gauge.total + shortfall;
    gauge.request_span =
        gauge.taken().clamp(end.saturating_sub(needed), end.saturating_sub(request))..end;
}

pub fn gauge(case: &OomCase, verdict: &Verdict) -> Option<OomGauge> {
    let cause = verdict.cause;
    let is_beyond_gpu = case.requested.zip(case.device_total).is_some_and(|(it, gpu)| it > gpu);
    let is_gpu_to_blame =
        is_beyond_gpu || matches!(cause, OomCause::DeviceFull | OomCause::OtherProcess);
    let is_the_bound =
        |&limit: &Bytes| case.device_total.is_none_or(|gpu| !is_gpu_to_blame && limit < gpu);
    let mut gauge = match (cause, case.pool.limit.known().filter(is_the_bound)) {
        (OomCause::AddressSpace, _) => of_addresses(case)?,
        (OomCause::PinnedHost, _) => of_pinned(case)?,
        (OomCause::HostMemory, _) => of_host(case)?,
        (OomCause::None, _) => return None,
        _ if case.resource == RequestedResource::Unknown => return None,
        (OomCause::AllocatorLimit, _) if let Some(limit) = case.crossed_process_limit() => {
            let held = UsagePart::new(Used, "held", case.own? + limit.shared);
            filled(CapacityKind::Limit, held, limit.size, case.requested)
        }
        (_, Some(limit)) => of_limit(case, limit),
        (_, None) => of_gpu(case)?,
    };
    if let Some(shortfall) = verdict.shortfall_bytes.filter(|_| !lacks_one_piece(case, cause)) {
        place_request(&mut gauge, case, shortfall);
    }
    let left = gauge.parts.pop();
    gauge.parts.retain(|part| !part.size.is_zero());
    gauge.parts.extend(left);
    Some(gauge)
}

//! Builds the bar that shows what ran out at an OOM: the GPU, the allocator's limit, virtual
//! address space, or host memory.

use gpumem_core::model::{Bound, Bytes, Cause, Gauge, Part, Resource, Share, Verdict};

use super::gaps::lacks_one_piece;
use crate::oom::Case;

/// Builds a gauge in which the request starts where the taken parts end.
fn of_parts(bound: Bound, total: Bytes, parts: Vec<Part>, request: Option<Bytes>) -> Gauge {
    let gauge = Gauge { bound, total, parts, request, reach: Bytes::ZERO..Bytes::ZERO };
    Gauge { reach: gauge.taken()..gauge.taken() + request.unwrap_or_default(), ..gauge }
}

fn filled(bound: Bound, taken: Part, total: Bytes, request: Option<Bytes>) -> Gauge {
    let left = Part::new(Share::Free, "left", total.beyond(taken.size));
    of_parts(bound, total, vec![taken, left], request)
}

fn of_addresses(case: &Case) -> Option<Gauge> {
    let reserved = case.addresses_used?;
    let total = case.address_limit.or_else(|| Some(reserved + case.addresses_free?))?;
    let taken = Part::new(Share::Reserved, "reserved", reserved);
    Some(filled(Bound::Addresses, taken, total, case.addresses_needed))
}

fn of_pinned(case: &Case) -> Option<Gauge> {
    let taken = Part::new(Share::Pinned, "pinned", case.pinned?);
    Some(filled(Bound::Pinned, taken, case.pinned_limit?, case.requested))
}

fn of_host(case: &Case) -> Option<Gauge> {
    let resident = case.host_used?;
    let total = case.host_limit.or_else(|| Some(resident + case.host_available?))?;
    Some(filled(Bound::Host, Part::new(Share::Host, "resident", resident), total, case.requested))
}

fn of_limit(case: &Case, limit: Bytes) -> Gauge {
    let held = case.held().or(case.own).unwrap_or_default();
    let mut parts = match case.pool.used {
        Some(used) => {
            vec![
                Part::new(Share::Used, "used", used),
                Part::new(Share::Idle, "idle in private pools", case.apart.private_idle),
                Part::new(Share::Idle, "idle", case.idle()),
            ]
        }
        None => vec![Part::new(Share::Used, "held", held)],
    };
    let rest = limit.beyond(parts.iter().map(|part| part.size).sum());
    parts.push(match case.held() {
        Some(_) => Part::new(Share::Free, "left", rest),
        None => Part::new(Share::Unknown, "not known", rest),
    });
    of_parts(Bound::Limit, limit, parts, case.requested)
}

fn of_card(case: &Case) -> Option<Gauge> {
    let card = &case.account.card;
    let (bound, total) = match card.total {
        Some(total) => (Bound::Card, total),
        None => (Bound::InReach, card.taken() + card.free?),
    };
    let mut parts = card.parts.clone();
    parts.push(match card.free {
        Some(free) => Part::new(Share::Free, "free", free),
        None => Part::new(Share::Unknown, "not known", total.beyond(card.taken())),
    });
    Some(of_parts(bound, total, parts, case.requested))
}

/// Moves the request so that the part beyond the bar's end equals the shortfall. The shortfall may
/// count idle memory as room, or count the whole segment that the allocator needed.
fn place_request(gauge: &mut Gauge, case: &Case, shortfall: Bytes) {
    let is_device = gauge.is_of_card() || gauge.bound == Bound::Limit;
    let Some(request) = gauge.request else { return };
    let needed = case.needed().filter(|_| is_device).unwrap_or(request).max(request);
    let end = gauge.total + shortfall;
    gauge.reach = gauge.taken().clamp(end.beyond(needed), end.beyond(request))..end;
}

pub fn gauge(case: &Case, verdict: &Verdict) -> Option<Gauge> {
    let cause = verdict.cause;
    let is_beyond_card = case.requested.zip(case.device_total).is_some_and(|(it, card)| it > card);
    let is_card_to_blame =
        is_beyond_card || matches!(cause, Cause::DeviceFull | Cause::OtherProcess);
    let is_the_bound =
        |&limit: &Bytes| case.device_total.is_none_or(|card| !is_card_to_blame && limit < card);
    let mut gauge = match (cause, case.pool.limit.known().filter(is_the_bound)) {
        (Cause::AddressSpace, _) => of_addresses(case)?,
        (Cause::PinnedHost, _) => of_pinned(case)?,
        (Cause::HostMemory, _) => of_host(case)?,
        (Cause::None, _) => return None,
        _ if case.resource == Resource::Unknown => return None,
        (Cause::AllocatorLimit, _) if case.crossed_process_limit().is_some() => {
            let limit = case.crossed_process_limit()?;
            let held = Part::new(Share::Used, "held", case.own? + limit.shared);
            filled(Bound::Limit, held, limit.size, case.requested)
        }
        (_, Some(limit)) => of_limit(case, limit),
        (_, None) => of_card(case)?,
    };
    if let Some(shortfall) = verdict.shortfall_bytes.filter(|_| !lacks_one_piece(case, cause)) {
        place_request(&mut gauge, case, shortfall);
    }
    let left = gauge.parts.pop();
    gauge.parts.retain(|part| !part.size.is_zero());
    gauge.parts.extend(left);
    Some(gauge)
}

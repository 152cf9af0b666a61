//! Accounts for a GPU's memory, a process's virtual address space and its host memory. Every view
//! uses this one accounting.

use gpumem_core::model::{
    Account, AddressAccount, Basis, Bytes, CardAccount, HostAccount, Part, Reading, Refusal, Share,
    Totals,
};
use gpumem_core::store::Moment;

use super::held::{device_allocator, held, held_at_refusal};
use super::outside::{
    Outside, PAGE_TABLES, limit_at_failure, managed, outside, outside_the_lab, own_at,
    samples_taken,
};

/// The order in which parts are cut when they add up to more than the GPU has. Sampled figures are
/// cut before allocations, which are exact.
const SAMPLED_FIRST: [Share; 6] =
    [Share::Unknown, Share::Unattributed, Share::Others, Share::Context, Share::Idle, Share::Used];
/// The order in which parts read from an error message are cut. There, it is the allocator's
/// figures that can count memory which is not on the GPU.
const ALLOCATED_FIRST: [Share; 3] = [Share::Idle, Share::Used, Share::Others];
/// The discrepancy that rounding can leave in an error message, which gives several figures to a
/// hundredth of a GiB.
const MESSAGE_ROUNDING: Bytes = Bytes::mib(64);

fn own_parts(totals: Totals) -> Vec<Part> {
    vec![Part::new(Share::Used, "used", totals.used), Part::new(Share::Idle, "idle", totals.idle())]
}

/// Divides used device memory by NVML's figures alone, for tracks whose allocations are not traced.
pub(super) fn sampled_parts(reading: &Reading) -> Vec<Part> {
    let used = reading.device_used.unwrap_or_default();
    match reading.process_device {
        Some(own) => {
            let others = reading.others.unwrap_or(used.beyond(own));
            vec![
                Part::new(Share::Used, "this process", own.max(used.beyond(others))),
                Part::new(Share::Others, "other processes", others),
            ]
        }
        None => vec![Part::new(Share::Unknown, "all processes", used)],
    }
}

/// Returns the moment's reading with the most recent figure for used device memory. After the
/// sandbox's last step that is the newest sample; after a traced program's end, it is the last
/// sample of its life.
fn freshest_reading(moment: Moment) -> Reading {
    let mut reading = moment.reading();
    if let Some(sample) = samples_taken(moment.track, moment.sampling_time()).last()
        && (sample.time > moment.time() || !moment.track.info.covers.has_exact_readings())
    {
        reading.device_used = sample.reading.device_used;
    }
    reading
}

fn card(moment: Moment, reading: &Reading) -> CardAccount {
    let info = &moment.track.info;
    let mut parts = sampled_parts(reading);
    if info.covers.blocks {
        let totals = held(moment);
        let managed = || managed(moment);
        let mut beside = if info.covers.has_exact_readings() {
            let started = moment.held_by_others();
            outside_the_lab(moment.track, reading, totals.committed, started, managed)
        } else {
            outside(moment.track, moment.sampling_time(), managed)
        };
        if info.covers.has_exact_readings()
            && info.ended.is_some()
            && moment.position() == moment.track.end()
        {
            beside.context = Bytes::ZERO;
        }
        parts = own_parts(totals);
        parts.extend(beside.parts());
    }
    let mut card = CardAccount {
        total: moment.device_total(),
        parts,
        limit: reading.process_limit,
        sampled: reading.device_used,
        is_unknown: !info.covers.blocks && reading.device_used.is_none(),
        ..CardAccount::default()
    };
    card.cut_to_total(&SAMPLED_FIRST);
    if reading.device_used.is_some() {
        card.free = card.total.map(|total| total.beyond(card.taken()));
    }
    card
}

/// Accounts for device memory, virtual address space and host memory at `moment`.
pub fn account(moment: Moment) -> Account {
    let info = &moment.track.info;
    let reading = freshest_reading(moment);
    let is_pinning_traced = info.covers.sees_whole_program();
    Account {
        card: card(moment, &reading),
        addresses: AddressAccount {
            reserved: reading.address_space,
            limit: reading.address_limit,
            space: info.space,
        },
        host: HostAccount {
            resident: reading.host_rss,
            pinned: if is_pinning_traced { Some(moment.totals().pinned) } else { reading.pinned },
            pinned_limit: reading.pinned_limit,
            total: reading.host_limit.or(reading.host_total),
            available: None,
        },
    }
}

fn card_at_refusal(moment: Option<Moment>, refusal: &Refusal) -> CardAccount {
    let allocator = device_allocator(refusal);
    let stated = allocator.and_then(|state| {
        let used = state.used?;
        Some(Totals { used, committed: state.committed.unwrap_or(used), ..Totals::default() })
    });
    let totals = moment.map(|moment| held_at_refusal(moment, refusal)).or(stated);
    let own = refusal.own.or(allocator.and_then(|state| state.committed));
    let mut parts = match totals {
        Some(totals) => own_parts(totals),
        None => vec![Part::new(Share::Used, "this process", own.unwrap_or_default())],
    };
    // The tracer attributes the GPU's memory itself, even where it had to read a figure from a
    // message.
    let is_divided = refusal.basis == Basis::Exact
        || moment.is_some_and(|moment| moment.track.info.covers.samples);
    let others = refusal.others.unwrap_or_default();
    if is_divided {
        let beyond = refusal.own.zip(totals).map(|(own, totals)| own.beyond(totals.committed));
        let beside = own_at(moment, beyond.unwrap_or_default());
        parts.extend(Outside { others, ..beside }.parts());
    } else if others > MESSAGE_ROUNDING {
        parts.push(Part::new(Share::Others, "other processes", others));
    }
    let mut card = CardAccount {
        total: refusal.device_total,
        parts,
        free: refusal.device_free,
        is_unknown: totals.is_none() && own.is_none() && refusal.device_free.is_none(),
        ..CardAccount::default()
    };
    card.parts.retain(|part| !part.size.is_zero());
    let Some(total) = card.total else { return card };
    let stated = card.taken() + card.free.unwrap_or_default();
    if is_divided {
        card.cut_to_total(&SAMPLED_FIRST);
    } else if stated > total + MESSAGE_ROUNDING {
        card.cut_to_total(&ALLOCATED_FIRST);
    }
    let noise = if is_divided { PAGE_TABLES } else { MESSAGE_ROUNDING };
    if card.free.is_some() && total > stated + noise {
        let is_owner_unknown = is_divided && refusal.own.is_some();
        let word = if is_owner_unknown { "this process or others" } else { "elsewhere" };
        card.parts.push(Part::new(Share::Unknown, word, total - stated));
    }
    card
}

/// Accounts for memory at an OOM. The OOM's own figures are from that very instant, so they take
/// precedence over samples. `moment` is the state at the OOM, if the history has it.
pub fn account_at_refusal(moment: Option<Moment>, refusal: &Refusal) -> Account {
    let around = moment.map(account).unwrap_or_default();
    let with_blocks = moment.filter(|moment| moment.track.info.covers.blocks);
    let card = match moment {
        Some(moment) if moment.track.info.covers.samples && refusal.device_free.is_none() => {
            around.card
        }
        _ => CardAccount {
            sampled: around.card.sampled,
            limit: moment.and_then(limit_at_failure),
            ..card_at_refusal(with_blocks, refusal)
        },
    };
    let space = refusal.addresses_used.zip(refusal.addresses_free).map(|(used, free)| used + free);
    Account {
        card,
        addresses: AddressAccount {
            reserved: refusal.addresses_used.or(around.addresses.reserved),
            limit: refusal.address_limit.or(around.addresses.limit),
            space: around.addresses.space.or(space),
        },
        host: HostAccount {
            resident: refusal.host_used.or(around.host.resident),
            pinned: refusal.pinned.or(around.host.pinned),
            pinned_limit: refusal.pinned_limit.or(around.host.pinned_limit),
            total: refusal.host_limit.or(around.host.total),
            available: refusal.host_available,
        },
    }
}

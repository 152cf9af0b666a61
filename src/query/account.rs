//! The one accounting of a card, a process's addresses and its host memory.

use super::outside::{Outside, outside, samples_taken};
use crate::model::{
    Account, AddressAccount, AllocatorState, Basis, Bytes, CardAccount, HostAccount, Part,
    PoolKind, Reading, Refusal, Share, Totals,
};
use crate::store::Moment;

/// Less than this beyond what is accounted for is page tables and streams, not another process: a
/// context alone takes hundreds of MiB.
const PAGE_TABLES: Bytes = Bytes::mib(16);
/// A message gives several figures to a hundredth of a GiB, so this much is left by their rounding.
const MESSAGE_ROUNDING: Bytes = Bytes::mib(64);

/// The track's totals. A pool that is known only by polling counts as it was last seen: XLA unmaps
/// its memory at exit, after the last poll, which would leave buffers with nothing behind them.
pub(super) fn held(moment: Moment) -> Totals {
    let mut totals = moment.totals();
    for pool in moment.pools().filter(|pool| pool.is_polled() && pool.used > Some(Bytes::ZERO)) {
        let mapped = moment.objects().filter(|alive| alive.object.pool == pool.name);
        let mapped = mapped.map(|alive| alive.object.totals().committed).sum();
        totals.committed += pool.committed.unwrap_or_default().beyond(mapped);
    }
    Totals { committed: totals.committed.max(totals.used), ..totals }
}

fn own_parts(totals: Totals) -> Vec<Part> {
    vec![Part::new(Share::Used, "used", totals.used), Part::new(Share::Idle, "idle", totals.idle())]
}

pub(super) fn outside_parts(Outside { context, others, both }: Outside) -> [Part; 3] {
    let mut context = context.unwrap_or_default();
    let mut others = others.unwrap_or_default();
    if others < PAGE_TABLES {
        context += std::mem::take(&mut others);
    }
    [
        Part::new(Share::Context, "context", context),
        Part::new(Share::Others, "other processes", others),
        Part::new(Share::Unknown, "context and others", both.unwrap_or_default()),
    ]
}

/// In the lab each step reads the card just after its calls, so the figures belong together.
/// `started` is what the processes hold that the lab has started.
pub(super) fn outside_the_lab(started: Bytes, reading: &Reading, committed: Bytes) -> Outside {
    // Under an imposed limit, only the processes that the lab started count.
    let Some(used) = reading.device_used.filter(|_| reading.device_limit.is_none()) else {
        return Outside { context: reading.context, others: Some(started), both: None };
    };
    match reading.context {
        Some(context) => Outside {
            context: Some(context),
            others: Some(used.beyond(committed + context)),
            both: None,
        },
        None => Outside { both: Some(used.beyond(committed)), ..Outside::default() },
    }
}

/// Where allocations are not seen, there is only NVML's word.
pub(super) fn sampled_parts(reading: &Reading) -> Vec<Part> {
    let used = reading.device_used.unwrap_or_default();
    match reading.process_device {
        Some(own) => vec![
            Part::new(Share::Used, "this process", own),
            Part::new(Share::Others, "other processes", used.beyond(own)),
        ],
        None => vec![Part::new(Share::Unknown, "all processes", used)],
    }
}

/// After the lab's last step, the card's figure comes from the newest sample. After a traced
/// program's end, it comes from the last one of its life.
fn freshest_reading(moment: Moment) -> Reading {
    let mut reading = moment.reading();
    if let Some(sample) = samples_taken(moment.track, moment.sampling_time()).last()
        && (sample.time > moment.time() || !moment.track.info.covers.steps)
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
        let mut beside = if info.covers.steps {
            outside_the_lab(moment.held_by_others(), reading, totals.committed)
        } else {
            outside(moment.track, moment.sampling_time())
        };
        if info.covers.steps && info.ended.is_some() && moment.position() == moment.track.len() {
            beside.context = None;
        }
        parts = own_parts(totals);
        parts.extend(outside_parts(beside));
    }
    parts.retain(|part| !part.size.is_zero());
    let mut card = CardAccount {
        total: moment.device_total(),
        parts,
        free: None,
        sampled: reading.device_used,
        is_unknown: !info.covers.blocks && reading.device_used.is_none(),
    };
    if reading.device_used.is_some() {
        card.free = card.total.map(|total| total.beyond(card.taken()));
    }
    card
}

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

/// The track's totals, with the refusing allocator's own word for its part of what is used.
fn held_at_refusal(moment: Moment, allocator: Option<&AllocatorState>) -> Totals {
    let totals = held(moment);
    let Some((pool, stated)) = allocator.and_then(|state| Some((state.pool, state.used?))) else {
        return totals;
    };
    let used = totals.used - moment.used_in(pool) + stated;
    Totals { used, committed: totals.committed.max(used), ..totals }
}

fn card_at_refusal(moment: Option<Moment>, refusal: &Refusal) -> CardAccount {
    let allocator =
        refusal.allocator.as_ref().filter(|state| state.kind != Some(PoolKind::XlaHost));
    let stated = allocator.and_then(|state| {
        let used = state.used?;
        Some(Totals { used, committed: state.committed.unwrap_or(used), ..Totals::default() })
    });
    let totals = moment.map(|moment| held_at_refusal(moment, allocator)).or(stated);
    let own = refusal.own.or(allocator.and_then(|state| state.committed));
    let mut parts = match totals {
        Some(totals) => own_parts(totals),
        None => vec![Part::new(Share::Used, "this process", own.unwrap_or_default())],
    };
    let noise = match refusal.basis {
        Basis::Exact => {
            let context = refusal.own.zip(totals).map(|(own, totals)| own.beyond(totals.committed));
            parts.extend(outside_parts(Outside { context, others: refusal.others, both: None }));
            PAGE_TABLES
        }
        Basis::Message { .. } => {
            let others = refusal.others.filter(|&others| others > MESSAGE_ROUNDING);
            parts.push(Part::new(Share::Others, "other processes", others.unwrap_or_default()));
            MESSAGE_ROUNDING
        }
    };
    let mut card = CardAccount {
        total: refusal.device_total,
        parts,
        free: refusal.device_free,
        sampled: None,
        is_unknown: totals.is_none() && own.is_none() && refusal.device_free.is_none(),
    };
    if let Some((total, free)) = card.total.zip(card.free) {
        let rest = total.beyond(card.taken() + free);
        if rest > noise {
            card.parts.push(Part::new(Share::Unknown, "elsewhere", rest));
        }
    }
    card.parts.retain(|part| !part.size.is_zero());
    card
}

/// A refusal has figures from its very instant, which are better than any sample. `moment` is the
/// state then, if the history has it.
pub fn account_at_refusal(moment: Option<Moment>, refusal: &Refusal) -> Account {
    let around = moment.map(account).unwrap_or_default();
    let with_blocks = moment.filter(|moment| moment.track.info.covers.blocks);
    let card = match moment {
        Some(moment) if moment.track.info.covers.samples && refusal.device_free.is_none() => {
            around.card
        }
        _ => CardAccount { sampled: around.card.sampled, ..card_at_refusal(with_blocks, refusal) },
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

//! Works out what the allocator did for an event, from the events just before it and from the
//! blocks around it.

use gpumem_core::model::{
    Bytes, Change, EventId, Object, ObjectKind, PoolKind, Symbol, format_rate, text,
};
use gpumem_core::store::Track;

use super::event::{EventAction, MemoryEvent};

/// Releasing a cache is one event for each segment, and no cache has more than this many.
const MOST_PRECEDING: usize = 16_384;

/// What an allocator did between the last block's event and a request.
#[derive(Default)]
struct Preparation {
    grown: Bytes,
    released: Bytes,
    has_retried: bool,
}

impl Preparation {
    fn before(track: &Track, id: EventId, pool: Symbol) -> Self {
        let mut found = Self::default();
        for (id, event) in track.events(EventId::FIRST..id).rev().take(MOST_PRECEDING) {
            if track.is_restated(id) || MemoryEvent::at(track, id).is_some_and(|it| it.is_stop()) {
                break;
            }
            // The failed `cudaMalloc` comes before the cache is released, so this request began here.
            match &event.change {
                Change::Oom(_) if !found.released.is_zero() => {
                    return Self { has_retried: true, ..found };
                }
                Change::Oom(_) => found.has_retried = true,
                _ => {}
            }
            let committed = |object: Option<&Object>| {
                object.filter(|it| it.pool == pool).map_or(Bytes::ZERO, |it| it.totals().committed)
            };
            let (old, new) = track.versions(id);
            found.grown += committed(new).saturating_sub(committed(old));
            found.released += committed(old).saturating_sub(committed(new));
        }
        found
    }
}

/// Returns the size of the free space that a block was cut from, which ends at the next block or
/// with its segment. In an expandable segment's last stretch, it is not known.
fn free_space(track: &Track, id: EventId, block: &Object) -> Option<Bytes> {
    let parent = block.parent?;
    let end_of = |other: &Object| match other.kind {
        ObjectKind::Segment if other.id == parent => Some(other.extent().end()),
        ObjectKind::Block if other.parent == Some(parent) && other.address > block.address => {
            Some(other.address)
        }
        _ => None,
    };
    Some(track.alive_at(id).filter_map(|alive| end_of(alive.object)).min()? - block.address)
}

fn of_allocation(track: &Track, id: EventId, block: &Object) -> String {
    let Some(kind) = track.pool_kind(block.pool) else {
        return match track.names.call(block.origin) {
            "" => "asked the driver".into(),
            call => format!("asked the driver: {call}"),
        };
    };
    let Preparation { grown, released, has_retried } = Preparation::before(track, id, block.pool);
    let is_cache = kind == PoolKind::Torch;
    if !grown.is_zero() {
        let asked = format!("asked the driver for {}", grown.brief());
        return match (has_retried, released) {
            (false, _) => asked,
            (true, Bytes::ZERO) => format!("retried, {asked}"),
            (true, _) => format!("released its cache ({}), retried, {asked}", released.brief()),
        };
    }
    // Where the driver places its own pools' blocks, it does not say how.
    let splits = matches!(kind, PoolKind::Torch | PoolKind::Xla);
    match free_space(track, id, block).filter(|&space| splits && space > block.size) {
        Some(space) if is_cache => format!("split a cached block of {}", space.brief()),
        Some(space) => format!("split a free chunk of {}", space.brief()),
        None if is_cache => "served from the cache".into(),
        None => "served from the pool".into(),
    }
}

fn of_free(track: &Track, event: &MemoryEvent, block: &Object) -> String {
    let place = match track.pool_kind(block.pool) {
        _ if track.object_at(event.id).is_some() => "pending until its streams are done",
        Some(PoolKind::Torch) => "back to the cache",
        Some(_) => "back to the pool",
        None => "back to the driver",
    };
    match event.live_block(track).filter(|it| !track.is_restated(it.born)) {
        Some(alive) => format!("{place}, after {}", text::count(event.id - alive.born, "event")),
        None => place.into(),
    }
}

/// Says in a few words what the allocator did for an event, or how a copy went.
pub fn allocator_action(track: &Track, event: &MemoryEvent) -> String {
    match (event.action, event.block, track.event(event.id).map(|it| &it.change)) {
        (EventAction::Alloc, Some(block), _) => of_allocation(track, event.id, block),
        (_, Some(block), _) => of_free(track, event, block),
        (_, _, Some(Change::Transfer(copy))) => match copy.gigabytes_per_second() {
            Some(rate) => format!("{}, {}", copy.direction.label(), format_rate(rate)),
            None => copy.direction.label().into(),
        },
        (_, _, Some(Change::Oom(oom))) => {
            let pool = oom.allocator.as_ref().map(|it| it.pool).unwrap_or_default();
            match Preparation::before(track, event.id, pool).released {
                Bytes::ZERO => "failed".into(),
                released => format!("released its cache ({}), retried, failed", released.brief()),
            }
        }
        _ => String::new(),
    }
}

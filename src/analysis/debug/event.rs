//! The events that the debugger lists, as the program saw them.

use std::ops::Range;

use gpumem_core::model::{
    Bytes, Change, Event, EventId, Object, ObjectKind, ObjectState, OriginId,
};
use gpumem_core::store::{LiveObject, Track};
use serde::Serialize;

use super::stack::user_line;

/// What the program did in an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EventAction {
    Alloc,
    Free,
    #[strum(to_string = "OOM")]
    Oom,
    Copy,
}

/// An allocation or a free of a block, an OOM, or a copy. A free counts when the program asks for
/// it, even if another stream delays it.
#[derive(Clone, Copy, Debug)]
pub struct MemoryEvent<'a> {
    pub id: EventId,
    pub action: EventAction,
    /// The requested size. Only an OOM can lack it.
    pub size: Option<Bytes>,
    pub block: Option<&'a Object>,
    /// The stack of this event, which for a free is not that of its block.
    pub origin: OriginId,
}

/// Returns the bytes that an object adds to the used memory, as requested.
fn requested(object: &Object) -> Bytes {
    let is_used = object.kind == ObjectKind::Block && object.state != ObjectState::Pending;
    if is_used { object.requested } else { Bytes::ZERO }
}

/// Returns the used device memory at a position, as requested and without pending frees.
pub fn requested_at(track: &Track, position: EventId) -> Bytes {
    track.alive_at(position).map(|alive| requested(alive.object)).sum()
}

/// Returns the used memory after an event, given that before it.
pub(super) fn requested_after(track: &Track, id: EventId, before: Bytes) -> Bytes {
    let (old, new) = track.versions(id);
    (before + new.map_or(Bytes::ZERO, requested)) - old.map_or(Bytes::ZERO, requested)
}

/// Returns the number under which a position is shown. What was there before the track began is not
/// counted.
pub fn event_number(track: &Track, position: EventId) -> u64 {
    position - track.detail_from(EventId::FIRST)
}

pub fn position_of_number(track: &Track, number: u64) -> EventId {
    track.detail_from(EventId::FIRST) + number
}

impl<'a> MemoryEvent<'a> {
    fn of(track: &'a Track, id: EventId, event: &'a Event) -> Option<Self> {
        let without_block = |action, size, origin| Self { id, action, size, block: None, origin };
        let freed_by = match &event.change {
            Change::Oom(oom) if !oom.recovered => {
                return Some(without_block(EventAction::Oom, oom.requested, oom.origin));
            }
            Change::Transfer(copy) => {
                return Some(without_block(
                    EventAction::Copy,
                    Some(copy.size),
                    OriginId::default(),
                ));
            }
            Change::Remove(_, origin) => *origin,
            Change::Put(_) => OriginId::default(),
            _ => return None,
        };
        let is_held = |object: &&Object| {
            matches!(object.kind, ObjectKind::Block | ObjectKind::Managed)
                && object.state != ObjectState::Pending
        };
        let (old, new) = track.versions(id);
        let (action, block, origin) = match (old.filter(is_held), new.filter(is_held)) {
            (None, Some(block)) if old.is_none() => (EventAction::Alloc, block, block.origin),
            (Some(block), None) if new.is_none() => (EventAction::Free, block, freed_by),
            // A pending free's stack is stored with its completion.
            (Some(block), None) => {
                let completion = track.removal(track.birth(id)).and_then(|it| track.event(it));
                let origin = match completion.map(|it| &it.change) {
                    Some(Change::Remove(_, origin)) => *origin,
                    _ => OriginId::default(),
                };
                (EventAction::Free, block, origin)
            }
            _ => return None,
        };
        let size = Some(block.requested);
        (!track.is_restated(id)).then_some(Self { id, action, size, block: Some(block), origin })
    }

    pub fn at(track: &'a Track, id: EventId) -> Option<Self> {
        Self::of(track, id, track.event(id)?)
    }

    /// Iterates over those among `ids` that are in memory.
    pub fn among(track: &'a Track, ids: Range<EventId>) -> impl DoubleEndedIterator<Item = Self> {
        track.events(ids).filter_map(move |(id, event)| Self::of(track, id, event))
    }

    /// Returns the last allocation, free or OOM before a position, unless it is out of memory.
    pub fn before(track: &'a Track, position: EventId) -> Option<Self> {
        let detailed =
            track.detailed_ranges().find(|it| it.start <= position && position <= it.end)?;
        Self::among(track, detailed.start..position).rfind(Self::is_stop)
    }

    /// Returns whether a step stops here. A copy changes no block, so it is only listed.
    pub fn is_stop(&self) -> bool {
        self.action != EventAction::Copy
    }

    /// Returns whether its stack has a line outside the framework. Autograd's thread has none.
    pub fn has_own_line(&self, track: &Track) -> bool {
        user_line(&track.names, self.origin).is_some()
    }

    /// Returns whether it is listed while events below `least` are hidden. An OOM always is.
    pub fn is_at_least(&self, least: Bytes) -> bool {
        self.action == EventAction::Oom || self.size >= Some(least)
    }

    pub fn live_block(&self, track: &Track) -> Option<LiveObject<'a>> {
        Some(LiveObject { object: self.block?, born: track.birth(self.id) })
    }
}

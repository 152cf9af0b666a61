//! The commands that apply to an object of the map.

use gpumem_core::model::{Bytes, Kind, Object, PoolKind, State, Symbol};
use gpumem_core::store::Moment;
use gpumem_formats::script::{Class, Scope};

use super::form::offered_size;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Deed {
    AllocFrom(Bytes),
    Busy,
    CopyFrom,
    Destroy,
    Free,
    Launch,
    MapInto,
    Pin,
    SyncAll,
    SyncStream,
    Touch,
    Trim,
    TrimGraphs,
    UnmapFrom,
    Unmap { offset: Bytes, size: Bytes },
    Unpin,
}

pub(super) struct Offer<'a> {
    deed: Deed,
    /// What commands call the object; for a mapping, its reservation.
    name: &'a str,
}

impl Offer<'_> {
    pub fn ends_the_object(&self) -> bool {
        matches!(self.deed, Deed::Free | Deed::Destroy)
    }

    /// Whether the user has to type the rest of the command.
    pub fn needs_more_words(&self) -> bool {
        matches!(self.deed, Deed::CopyFrom | Deed::MapInto | Deed::UnmapFrom)
    }

    /// As the user would type it.
    pub fn text(&self, scope: &Scope) -> String {
        let name = self.name;
        match self.deed {
            Deed::AllocFrom(size) => {
                format!("alloc {} {} pool={name}", scope.unused("a"), size.literal())
            }
            Deed::Busy => format!("busy {name} 2s"),
            Deed::CopyFrom => format!("copy {name}"),
            Deed::Destroy => format!("destroy {name}"),
            Deed::Free => format!("free {name}"),
            Deed::Launch => format!("launch {name}"),
            Deed::MapInto => format!("map {name}"),
            Deed::Pin => format!("pin {name}"),
            Deed::SyncAll => "sync".into(),
            Deed::SyncStream => format!("sync {name}"),
            Deed::Touch => format!("touch {name}"),
            Deed::Trim => format!("trim {name}"),
            Deed::TrimGraphs => "trim graphs".into(),
            Deed::UnmapFrom => format!("unmap {name}"),
            Deed::Unmap { offset, size } => {
                format!("unmap {name} {} {}", offset.literal(), size.literal())
            }
            Deed::Unpin => format!("unpin {name}"),
        }
    }
}

/// The window that `reserve` made and that this object is mapped into. Other windows are pools'.
fn reservation_of<'a>(object: &Object, moment: Moment<'a>) -> Option<&'a Object> {
    let parent = moment.object(object.parent?)?.object;
    (parent.kind == Kind::Window && parent.pool == Symbol::default()).then_some(parent)
}

pub(super) fn offers<'a>(object: &Object, moment: Moment<'a>, scope: &Scope) -> Vec<Offer<'a>> {
    use Deed::*;
    let names = &moment.track.names;
    if let Some(reservation) = reservation_of(object, moment) {
        let deed = Unmap { offset: object.address - reservation.address, size: object.size };
        return vec![Offer { deed, name: names.text(reservation.name) }];
    }
    let name = names.text(object.name);
    let pool = moment.pools().find(|pool| pool.name == object.pool && pool.name == object.name);
    // Only what `pin` registered can be unpinned, not what was allocated pinned.
    let was_pageable = scope.live(&[Class::Pageable]).any(|live| live == name);
    let size = offered_size(Some(moment));
    let deeds: &[Deed] = match (object.kind, object.state, pool.map(|pool| pool.kind)) {
        (_, State::Pending | State::Destroyed, _) => &[SyncAll],
        (_, _, Some(PoolKind::Graph)) => &[TrimGraphs],
        (_, State::Permanent, Some(_)) => &[AllocFrom(size), Trim, SyncAll],
        (_, _, Some(_)) => &[AllocFrom(size), Trim, SyncAll, Destroy],
        (Kind::Block | Kind::Staging, ..) => &[Free, CopyFrom],
        (Kind::Window, ..) => &[MapInto, UnmapFrom, Free],
        (Kind::Host, ..) => &[Touch, Pin, CopyFrom, Free],
        (Kind::Pinned, ..) if was_pageable => &[CopyFrom, Unpin, Free],
        (Kind::Pinned, ..) => &[CopyFrom, Free],
        (Kind::Managed, ..) => &[Touch, CopyFrom, Free],
        (Kind::Stream, ..) => &[Busy, SyncStream, Destroy],
        (Kind::Graph, ..) => &[Launch, Destroy],
        (Kind::Other, ..) => &[Free],
        (Kind::Range | Kind::Segment, ..) => &[],
    };
    deeds.iter().map(|&deed| Offer { deed, name }).collect()
}

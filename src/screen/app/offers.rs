//! Lists the sandbox commands that apply to an object in the map.

use gpumem_core::model::{Kind, Object, PoolKind, State, Symbol};
use gpumem_core::store::Moment;
use gpumem_formats::script::{Class, Scope};

use super::form::offered_size;

/// A sandbox command that a menu offers for the selected object, as the user would type it.
pub(super) struct Offer {
    pub text: String,
    /// Whether the user has to type the rest of the command.
    pub needs_more_words: bool,
    pub ends_the_object: bool,
}

impl From<String> for Offer {
    fn from(text: String) -> Self {
        Self { text, needs_more_words: false, ends_the_object: false }
    }
}

/// Returns the range made by `reserve` that this object is mapped into. A pool's reserved range
/// does not count.
fn reservation_of<'a>(object: &Object, moment: Moment<'a>) -> Option<&'a Object> {
    let parent = moment.object(object.parent?)?.object;
    (parent.kind == Kind::Window && parent.pool == Symbol::default()).then_some(parent)
}

/// Lists the commands that apply to an object. `scope` has the names at the cursor, and new names
/// avoid those in `latest`.
pub(super) fn offers(object: &Object, moment: Moment, scope: &Scope, latest: &Scope) -> Vec<Offer> {
    let names = &moment.track.names;
    if let Some(reservation) = reservation_of(object, moment) {
        let (name, offset) = (names.text(reservation.name), object.address - reservation.address);
        return vec![format!("unmap {name} {} {}", offset.literal(), object.size.literal()).into()];
    }
    let name = names.text(object.name);
    let pool = moment.pools().find(|pool| pool.name == object.pool && pool.name == object.name);
    // Only what `pin` registered can be unpinned, not what was allocated pinned.
    let was_pageable = scope.live(&[Class::Pageable]).any(|live| live == name);
    let run = |verb: &str| Offer::from(format!("{verb} {name}"));
    let begin = |verb| Offer { needs_more_words: true, ..run(verb) };
    let end = |verb| Offer { ends_the_object: true, ..run(verb) };
    let size = offered_size(Some(moment)).literal();
    let alloc = format!("alloc {} {size} pool={name}", latest.unused("a")).into();
    let sync = String::from("sync").into();
    match (object.kind, object.state, pool.map(|pool| pool.kind)) {
        (_, State::Pending | State::Destroyed, _) => vec![sync],
        (_, _, Some(PoolKind::Graph)) => vec![String::from("trim graphs").into()],
        (_, State::Permanent, Some(_)) => vec![alloc, run("trim"), sync],
        (_, _, Some(_)) => vec![alloc, run("trim"), sync, end("destroy")],
        (Kind::Block | Kind::Staging, ..) => vec![end("free"), begin("copy")],
        (Kind::Window, ..) => vec![begin("map"), begin("unmap"), end("free")],
        (Kind::Host, ..) => vec![run("touch"), run("pin"), begin("copy"), end("free")],
        (Kind::Pinned, ..) if was_pageable => vec![begin("copy"), run("unpin"), end("free")],
        (Kind::Pinned, ..) => vec![begin("copy"), end("free")],
        (Kind::Managed, ..) => vec![run("touch"), begin("copy"), end("free")],
        (Kind::Stream, ..) => vec![format!("busy {name} 2s").into(), run("sync"), end("destroy")],
        (Kind::Graph, ..) => vec![run("launch"), end("destroy")],
        (Kind::Other, ..) => vec![end("free")],
        (Kind::Range | Kind::Segment, ..) => Vec::new(),
    }
}

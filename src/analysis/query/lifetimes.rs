//! When each allocation was made and when it ended.

use std::cmp::Reverse;
use std::ops::Range;

use gpumem_core::model::{EventId, Kind, Object};
use gpumem_core::store::{Alive, Moment};

/// With more events in view than this, their lives could not be told apart on a screen, and looking
/// at them all would hold up a key press.
const MOST_EVENTS: usize = 20_000;

pub struct Life<'a> {
    pub made: Alive<'a>,
    /// The event that ended it.
    pub end: Option<EventId>,
    pub is_alive: bool,
}

pub struct Lifetimes<'a> {
    /// The largest first.
    pub lives: Vec<Life<'a>>,
    /// With those that were not asked for.
    pub count: usize,
    /// Otherwise these are only what is alive at the moment.
    pub has_all_in_view: bool,
}

/// What is alive at the moment, and what was made among the events in view: the `most` largest.
pub fn lifetimes<'a>(moment: Moment<'a>, in_view: Range<EventId>, most: usize) -> Lifetimes<'a> {
    let track = moment.track;
    let has_all_in_view = track.ids(in_view.clone()).nth(MOST_EVENTS).is_none();
    let mut objects: Vec<_> = moment.objects().collect();
    if has_all_in_view {
        objects.extend(track.births(in_view).filter(|it| moment.object(it.object.id).is_none()));
    }
    // In the lab, pools and graphs are the user's own doing too.
    let is_worth_showing = |object: &Object| match object.kind {
        Kind::Range | Kind::Segment | Kind::Stream => false,
        kind => kind.is_allocation() || track.info.covers.has_user_names(),
    };
    objects.retain(|made| is_worth_showing(made.object));
    let count = objects.len();
    let rank = |made: &Alive| (Reverse(made.object.size), made.born);
    if most < count {
        objects.select_nth_unstable_by_key(most, rank);
        objects.truncate(most);
    }
    objects.sort_unstable_by_key(rank);
    let life = |made: Alive<'a>| Life {
        made,
        end: track.removal(made.born),
        is_alive: moment.object(made.object.id).is_some(),
    };
    Lifetimes { lives: objects.into_iter().map(life).collect(), count, has_all_in_view }
}

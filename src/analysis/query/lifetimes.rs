//! Finds when each allocation was made and freed, for the chart of lifetimes.

use std::cmp::Reverse;
use std::ops::Range;

use gpumem_core::model::{EventId, Object, ObjectKind};
use gpumem_core::store::{LiveObject, Moment};
use itertools::Itertools;

/// The most events in view that are searched for allocations. More could not be told apart on
/// screen, and scanning them would delay a key press.
const MOST_EVENTS: usize = 20_000;

/// An allocation, with the events that created and freed it.
pub struct BlockLifetime<'a> {
    pub made: LiveObject<'a>,
    /// The event that freed it, if any did.
    pub end: Option<EventId>,
    /// Whether it is live at the moment that was asked about.
    pub is_alive: bool,
}

/// The lifetimes of the largest allocations in the visible part of the timeline.
pub struct Lifetimes<'a> {
    /// The lifetimes, largest allocation first.
    pub lifetimes: Vec<BlockLifetime<'a>>,
    /// The number of allocations found, including those beyond the requested maximum.
    pub count: usize,
    /// Whether the events in view were searched. If there were too many, only allocations that are
    /// live at the moment are listed.
    pub has_all_in_view: bool,
}

/// Returns the `most` largest of the allocations that are live at `moment` or were made by the
/// events `in_view`.
pub fn lifetimes<'a>(moment: Moment<'a>, in_view: Range<EventId>, most: usize) -> Lifetimes<'a> {
    let track = moment.track;
    let has_all_in_view = track.ids(in_view.clone()).nth(MOST_EVENTS).is_none();
    let mut objects: Vec<_> = moment.objects().collect();
    if has_all_in_view {
        objects.extend(track.births(in_view).filter(|it| moment.object(it.object.id).is_none()));
    }
    // In the sandbox, the user creates pools and graphs too.
    let is_worth_showing = |object: &Object| match object.kind {
        ObjectKind::Range | ObjectKind::Segment | ObjectKind::Stream => false,
        kind => kind.is_allocation() || track.info.covers.has_user_names(),
    };
    objects.retain(|made| is_worth_showing(made.object));
    let count = objects.len();
    let rank = |made: &LiveObject| (Reverse(made.object.size), made.born);
    let largest = objects.into_iter().k_smallest_relaxed_by_key(most.min(count), rank);
    let life = |made: LiveObject<'a>| BlockLifetime {
        made,
        end: track.removal(made.born),
        is_alive: moment.object(made.object.id).is_some(),
    };
    Lifetimes { lifetimes: largest.map(life).collect(), count, has_all_in_view }
}

//! Incrementally updated indexes of the live objects. An index is built at any moment and then
//! follows its track at a cost proportional to the new events, so files and running scripts share
//! one fold.

use std::ptr;

use gpumem_core::model::{Bytes, EventId};
use gpumem_core::store::{LiveObject, Moment, Revision};

/// Whether an object is added to an index or removed from it. An update removes the old version and
/// adds the new one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delta {
    Added,
    Removed,
}

impl Delta {
    /// Adds `size` to `sum` or subtracts it, saturating at zero.
    pub fn apply(self, sum: &mut Bytes, size: Bytes) {
        *sum = if self == Self::Added { *sum + size } else { sum.saturating_sub(size) };
    }
}

/// An aggregate `T` over the allocations that are live at one moment. Moving it forward applies
/// only the changes since the last moment.
#[derive(Default)]
pub struct IncrementalIndex<T> {
    state: T,
    position: EventId,
    revision: Revision,
}

impl<T: Default> IncrementalIndex<T> {
    /// Brings the aggregate up to `moment`. It is rebuilt if `moment` is earlier than the last one,
    /// or if the track has evicted or loaded events since. For a removed object, `fold` must undo
    /// exactly what it did when the object was added.
    pub fn at<'a>(
        &mut self,
        moment: Moment<'a>,
        mut fold: impl FnMut(&mut T, Delta, LiveObject<'a>),
    ) -> &mut T {
        let track = moment.track;
        let seen = std::mem::replace(&mut self.position, moment.position());
        let is_stale = std::mem::replace(&mut self.revision, track.revision()) != track.revision();
        if seen == EventId::FIRST || seen > moment.position() || is_stale {
            self.state = T::default();
            moment.objects().for_each(|alive| fold(&mut self.state, Delta::Added, alive));
            return &mut self.state;
        }
        // Only the net change is folded in: versions that came and went in between are skipped.
        for (id, (old, new)) in track.changes(seen..moment.position()) {
            let now = new.or(old).and_then(|object| moment.object(object.id));
            if let Some((object, version)) = old.zip(track.previous(id).filter(|&it| it < seen)) {
                let born = now.map(|it| it.born).filter(|&born| born < seen);
                let born = born.unwrap_or_else(|| track.birth(version));
                fold(&mut self.state, Delta::Removed, LiveObject { object, born });
            }
            if let Some(now) = now.filter(|now| new.is_some_and(|it| ptr::eq(it, now.object))) {
                fold(&mut self.state, Delta::Added, now);
            }
        }
        &mut self.state
    }
}

//! The events of one process on one device, with the indexes that make any moment quick to reach.

mod by_kind;
mod objects;
mod spans;
mod times;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use super::breaks::Breaks;
use super::levels::Levels;
use super::live_set::LiveSet;
use super::pages::PageTable;
use super::tallies::{Tallies, Tally};
use crate::model::{
    Annotation, Change, Event, EventId, NameTable, Object, ObjectId, PoolKind, Sample, Symbol,
    Time, TotalsRange, TrackCounters, TrackInfo,
};

const NO_LINK: u32 = u32::MAX;
/// The fewest events between two saved live sets, and so about what a seek folds.
const LIVE_SET_SPACING: usize = 8192;
/// Spacing grows with the live set, so that saved live sets stay a small share of the events' memory.
const EVENTS_PER_OBJECT: usize = 2;

/// An object that is alive at some position.
#[derive(Clone, Copy, Debug)]
pub struct Alive<'a> {
    pub object: &'a Object,
    /// The event that made it. If that is not in memory, it is the one that restated it.
    pub born: EventId,
}

/// Changes whenever a track's events are evicted or loaded, but not when new ones are appended. What
/// was worked out from a track still holds while this stays equal. A later one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(u64);

impl Revision {
    /// It is unique in the process, since a track that is read again takes the place of another.
    fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// The recording from which a track's evicted events can be loaded.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredAt {
    pub path: PathBuf,
    /// The track's number in that file.
    pub track: u32,
}

/// The history of one process on one device.
///
/// A long track has only some of its events in memory. Of an evicted page it keeps the range of the
/// totals, the time and the first failures. What evicted pages changed is then restated under their
/// last ids, so a fold over `events` has the true state at every position that `has_detail`.
#[derive(Clone, Debug, Default)]
pub struct Track {
    pub info: TrackInfo,
    pub names: NameTable,
    /// The resident events, and what stands for the evicted ones. `pages` gives their ids.
    pub(super) slots: Vec<Event>,
    /// From an object's first slot forward to its removal; from its later slots back to the version
    /// before.
    links: Vec<u32>,
    pub(super) pages: PageTable,
    pub(super) breaks: Breaks,
    revision: Revision,
    pub(super) head: LiveSet,
    most_alive: usize,
    live_sets: Vec<LiveSet>,
    levels: Levels,
    steps: Vec<u32>,
    ooms: Vec<u32>,
    transfers: Vec<u32>,
    losses: Vec<u32>,
    /// The slots that give a live object a new version.
    updates: Vec<u32>,
    /// Where the slots start that the last eviction kept as the newest.
    pub(super) slots_before_newest: usize,
    pub(super) tallies: Tallies,
    pub(super) annotations: BTreeMap<ObjectId, Annotation>,
    pub(super) samples: Vec<Sample>,
    pub(super) evicted: u64,
    /// Events known to be lost, and the gaps that they fell in.
    pub lost: u64,
    pub gaps: u64,
    /// The positions that the user is looking at. Eviction spares the events round them.
    pub viewed: Vec<EventId>,
    /// None unless it has evicted events that can be loaded.
    pub stored_at: Option<StoredAt>,
}

#[inline]
fn object_of(event: &Event) -> Option<&Object> {
    if let Change::Put(object) = &event.change { Some(object) } else { None }
}

/// Those of the sorted slots whose keys lie in a range.
fn among<K: Ord>(
    slots: &[u32],
    range: Range<K>,
    key: impl Fn(usize) -> K,
) -> impl DoubleEndedIterator<Item = usize> {
    let bound = |limit: &K| slots.partition_point(|&slot| key(slot as usize) < *limit);
    let found = slots.get(bound(&range.start)..bound(&range.end)).unwrap_or_default();
    found.iter().map(|&slot| slot as usize)
}

impl Track {
    pub(super) fn push(&mut self, mut event: Event) {
        let slot = self.slots.len();
        let since_saved = slot - self.live_sets.last().map_or(0, LiveSet::slots);
        if since_saved >= LIVE_SET_SPACING.max(EVENTS_PER_OBJECT * self.head.capacity()) {
            self.live_sets.push(self.head.clone());
        }
        event.time = event.time.max(self.slots.last().map_or(Time(0), |last| last.time));
        let replaced = self.head.fold(&event);
        self.most_alive = self.most_alive.max(self.head.object_count());
        self.links.push(replaced.map_or(NO_LINK, |versions| versions.latest));
        self.breaks.push(slot, &event.change);
        if !self.pages.push(slot, &event.change, &self.breaks) {
            self.revision = Revision::fresh();
        }
        match &event.change {
            Change::Remove(_) => {
                if let Some(versions) = replaced {
                    self.links[versions.first as usize] = slot as u32;
                }
            }
            Change::Pool(pool) => self.tallies.describe(pool),
            Change::Put(_) if replaced.is_some() => self.updates.push(slot as u32),
            Change::Step(_) => self.steps.push(slot as u32),
            Change::Transfer(_) => self.transfers.push(slot as u32),
            Change::Oom(_) => self.ooms.push(slot as u32),
            Change::Gap(lost) => {
                // A source that restates its blocks does so at the instant of the gap.
                let is_restated = self.slots.last().is_some_and(|last| last.time == event.time);
                if lost.is_some() && !is_restated {
                    self.losses.push(slot as u32);
                }
                self.lost = self.lost.saturating_add(lost.unwrap_or(0));
                self.gaps = self.gaps.saturating_add(1);
            }
            _ => {}
        }

        let before = self.tallies.totals;
        let old = replaced.and_then(|versions| object_of(&self.slots[versions.latest as usize]));
        self.tallies.count(old, object_of(&event), self.breaks.is_restated(slot));
        let shown = self.breaks.shown(slot, &event.change, &self.tallies.totals);
        self.levels.push(slot, &before, shown);
        self.slots.push(event);
    }

    /// False if the memory is not to be had, where `push` would abort.
    pub(super) fn make_room(&mut self, events: usize) -> bool {
        self.slots.try_reserve(events).is_ok() && self.links.try_reserve(events).is_ok()
    }

    /// The position after the last event, and so the id of the next.
    #[inline]
    pub fn end(&self) -> EventId {
        self.pages.end()
    }

    /// The ids of all its events, resident or not.
    #[inline]
    pub fn all(&self) -> Range<EventId> {
        EventId::FIRST..self.end()
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Those of these events that are in memory, in order. Evicted ones cost nothing to pass over.
    #[inline]
    pub fn events(
        &self,
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, &Event)> + Clone {
        self.pages.held(ids).flat_map(|(first, slots)| {
            let events = self.slots[slots].iter().enumerate();
            events.map(move |(offset, event)| (first + offset as u64, event))
        })
    }

    /// The ids that `events` gives.
    #[inline]
    pub fn ids(&self, ids: Range<EventId>) -> impl DoubleEndedIterator<Item = EventId> + Clone {
        self.events(ids).map(|(id, _)| id)
    }

    /// The objects that those of these events make which are in memory.
    #[inline]
    pub fn births(&self, ids: Range<EventId>) -> impl DoubleEndedIterator<Item = Alive<'_>> {
        self.ids(ids).filter_map(|born| match self.versions(born) {
            (None, Some(object)) => Some(Alive { object, born }),
            _ => None,
        })
    }

    /// None unless it is in memory.
    #[inline]
    pub fn event(&self, id: EventId) -> Option<&Event> {
        Some(&self.slots[self.pages.slot_of(id)?])
    }

    /// How many events are not in memory.
    pub fn evicted(&self) -> u64 {
        self.evicted
    }

    /// About how many `events` would give, and so what a pass over the track costs.
    pub fn events_in_memory(&self) -> usize {
        self.slots.len()
    }

    /// How many events it has in detail.
    pub(super) fn resident_count(&self) -> u64 {
        self.detailed_ranges().map(|range| range.end - range.start).sum()
    }

    pub fn first_evicted(&self) -> Option<EventId> {
        self.pages.first_evicted()
    }

    /// The range of the totals over the evicted page that a position lies in, if it lies in one.
    pub fn evicted_span(&self, position: EventId) -> Option<TotalsRange> {
        let slot = self.pages.summary_of(position - 1).filter(|_| !self.has_detail(position))?;
        self.span_of_slots(slot..slot + 1)
    }

    /// Whether the event tells of something that was not seen happening: it came before the history
    /// began, or among events that were lost or evicted.
    #[inline]
    pub fn is_restated(&self, id: EventId) -> bool {
        self.pages.slot_of(id).is_some_and(|slot| self.breaks.is_restated(slot))
    }

    /// Whether every object that was alive at this position is known.
    #[inline]
    pub fn has_detail(&self, position: EventId) -> bool {
        self.breaks.is_known(self.pages.slots_before(position))
    }

    #[inline]
    pub(super) fn position_after(&self, slots: usize) -> EventId {
        self.pages.positions_after(slots.min(self.slots.len())).0
    }

    /// The nearest position at or after this one that has detail, or else the end.
    pub fn detail_from(&self, position: EventId) -> EventId {
        self.position_after(self.breaks.known_from(self.pages.slots_before(position)))
    }

    /// The nearest position at or before this one that has detail, or else the first that has.
    pub fn detail_until(&self, position: EventId) -> EventId {
        let known = self.breaks.known_until(self.pages.slots_before(position));
        self.position_after(known.unwrap_or_else(|| self.breaks.known_from(0)))
    }

    /// The unbroken runs of events, in order. Every position in one, its end too, has detail.
    pub fn detailed_ranges(&self) -> impl Iterator<Item = Range<EventId>> {
        let runs = self.breaks.known_runs(self.slots.len());
        runs.map(|slots| self.position_after(slots.start)..self.position_after(slots.end))
    }

    /// The last of `detailed_ranges`. It is empty while a checkpoint is still arriving.
    pub fn newest_detail(&self) -> Range<EventId> {
        self.position_after(self.breaks.last_end())..self.end()
    }

    pub fn tally(&self, pool: Symbol) -> Tally {
        self.tallies.of(pool)
    }

    /// Of any pool that the track has had, whether or not it still exists.
    pub fn pool_kind(&self, pool: Symbol) -> Option<PoolKind> {
        self.tallies.kind(pool)
    }

    pub fn annotation(&self, id: ObjectId) -> Option<&Annotation> {
        self.annotations.get(&id)
    }

    /// In order of id.
    pub fn annotations(&self) -> impl Iterator<Item = (ObjectId, &Annotation)> {
        self.annotations.iter().map(|(&id, annotation)| (id, annotation))
    }

    pub fn allocations(&self) -> u64 {
        self.tallies.allocations()
    }

    pub(super) fn counts(&self) -> TrackCounters {
        TrackCounters { lost: self.lost, gaps: self.gaps, pools: self.tallies.save() }
    }

    pub(super) fn restore(&mut self, counts: &TrackCounters) {
        self.lost = counts.lost;
        self.gaps = counts.gaps;
        self.tallies.restore(&counts.pools);
    }
}

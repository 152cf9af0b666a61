//! Stores the events of one process on one device, with indexes that make any moment quick to
//! reach. The child modules hold the queries for objects, totals, times and kinds of event.

mod by_kind;
pub(super) mod low_points;
mod objects;
mod spans;
mod times;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use super::levels::TotalsPyramid;
use super::live_set::LiveSet;
use super::pages::PageTable;
use super::running_totals::{PoolTotals, RunningTotals};
use super::unknown_ranges::UnknownRanges;
use crate::model::{
    Annotation, Change, Event, EventId, NameTable, Object, ObjectId, PoolKind, RecordedSource,
    Sample, Symbol, Time, TotalsRange, TrackCounters, TrackInfo,
};

const NO_LINK: u32 = u32::MAX;
/// The fewest events between two saved live sets, and so about what a seek folds.
const LIVE_SET_SPACING: usize = 8192;
/// Spacing grows with the live set, so that saved live sets stay a small share of the events' memory.
const EVENTS_PER_OBJECT: usize = 2;

/// An allocation or other `Object` as it was before an event and after it. Its creation has only
/// the second, and its removal only the first.
pub type Versions<'a> = (Option<&'a Object>, Option<&'a Object>);

/// An allocation or other `Object` that is live at some moment, with the event that created it.
#[derive(Clone, Copy, Debug)]
pub struct LiveObject<'a> {
    pub object: &'a Object,
    /// The event that created the object, or the one that restated it if that is not in memory.
    pub born: EventId,
}

/// A version number for the events that a `Track` has in memory. It rises whenever events are
/// evicted or loaded, but not when new ones are appended, so derived results hold while it stays
/// equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(u64);

impl Revision {
    /// Returns a revision that is unique in the process, since a track that is read again replaces
    /// another.
    fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// The recording from which evicted events can be loaded back into memory.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredAt {
    pub path: PathBuf,
    /// The track's number in that file.
    pub track: u32,
}

/// The history of one process on one device.
///
/// A long track has only some of its events in memory. For each evicted range it keeps the lowest
/// and highest totals, the time and the first OOMs. What the evicted events changed is restated
/// under their last ids, so a fold over `events` has the true state at every position that
/// `has_detail`.
#[derive(Clone, Debug, Default)]
pub struct Track {
    pub info: TrackInfo,
    pub names: NameTable,
    /// The key is the file's path as `names` has it.
    pub sources: BTreeMap<String, RecordedSource>,
    /// This counts the annotations that have arrived, so that what was worked out from them can be
    /// renewed.
    pub annotations_received: u64,
    /// The resident events, and what stands for the evicted ones. `pages` gives their ids.
    pub(super) slots: Vec<Event>,
    /// For each slot, a link to another. An object's first slot links forward to its removal, and
    /// its later slots link back to the previous version.
    links: Vec<u32>,
    pub(super) pages: PageTable,
    pub(super) unknown: UnknownRanges,
    revision: Revision,
    /// The live set after the latest event.
    pub(super) head: LiveSet,
    most_alive: usize,
    /// Copies of the live set at intervals, from which a seek starts.
    live_sets: Vec<LiveSet>,
    levels: TotalsPyramid,
    /// This field and the next three list the slots of each kind of event, in order.
    steps: Vec<u32>,
    ooms: Vec<u32>,
    transfers: Vec<u32>,
    losses: Vec<u32>,
    /// The slots that give a live object a new version.
    updates: Vec<u32>,
    /// The first slot of the newest events that the last eviction kept.
    pub(super) slots_before_newest: usize,
    pub(super) running: RunningTotals,
    pub(super) annotations: BTreeMap<ObjectId, Annotation>,
    pub(super) samples: Vec<Sample>,
    pub(super) evicted: u64,
    /// How many events are known to have been lost.
    pub lost: u64,
    /// At how many places events were lost.
    pub gaps: u64,
    /// The positions that the user is viewing. Eviction keeps the events around them.
    pub viewed: Vec<EventId>,
    /// The recording from which the evicted events can be loaded, if there is one.
    pub stored_at: Option<StoredAt>,
}

#[inline]
fn object_of(event: &Event) -> Option<&Object> {
    if let Change::Put(object) = &event.change { Some(object) } else { None }
}

/// Iterates over the slots of a sorted list whose keys lie in `range`.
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
        self.unknown.push(slot, &event.change);
        if !self.pages.push(slot, &event.change, &self.unknown) {
            self.revision = Revision::fresh();
        }
        match &event.change {
            Change::Remove(..) => {
                if let Some(versions) = replaced {
                    self.links[versions.first as usize] = slot as u32;
                }
            }
            Change::Pool(pool) => self.running.describe(pool),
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

        let before = self.running.totals;
        let old = replaced.and_then(|versions| object_of(&self.slots[versions.latest as usize]));
        self.running.count(old, object_of(&event), self.unknown.is_restated(slot));
        let shown = self.unknown.shown(slot, &event.change, &self.running.totals);
        self.levels.push(slot, &before, shown);
        self.slots.push(event);
    }

    /// Reserves room for more events. Returns false if memory ran out, where `push` would abort.
    pub(super) fn make_room(&mut self, events: usize) -> bool {
        self.slots.try_reserve(events).is_ok() && self.links.try_reserve(events).is_ok()
    }

    /// Returns the position after the last event, which is also the id of the next.
    #[inline]
    pub fn end(&self) -> EventId {
        self.pages.end()
    }

    /// Returns the ids of all the track's events, resident or not.
    #[inline]
    pub fn all(&self) -> Range<EventId> {
        EventId::FIRST..self.end()
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Iterates over the resident events among `ids`, in order. Skipping evicted ones costs
    /// nothing.
    #[inline]
    pub fn events(
        &self,
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, &Event)> + Clone {
        self.pages.resident(ids).flat_map(|(first, slots)| {
            let events = self.slots[slots].iter().enumerate();
            events.map(move |(offset, event)| (first + offset as u64, event))
        })
    }

    /// Iterates over the ids of the resident events among `ids`.
    #[inline]
    pub fn ids(&self, ids: Range<EventId>) -> impl DoubleEndedIterator<Item = EventId> + Clone {
        self.events(ids).map(|(id, _)| id)
    }

    /// Iterates over the resident events among `ids`, each with its object's `versions`.
    #[inline]
    pub fn changes(
        &self,
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, Versions<'_>)> {
        self.pages.resident(ids).flat_map(move |(first, slots)| {
            let start = slots.start;
            slots.map(move |slot| (first + (slot - start) as u64, self.versions_in(slot)))
        })
    }

    /// Iterates over the objects that the resident events among `ids` create.
    #[inline]
    pub fn births(&self, ids: Range<EventId>) -> impl DoubleEndedIterator<Item = LiveObject<'_>> {
        self.changes(ids).filter_map(|(born, versions)| match versions {
            (None, Some(object)) => Some(LiveObject { object, born }),
            _ => None,
        })
    }

    /// Returns an event, or `None` if it is not in memory.
    #[inline]
    pub fn event(&self, id: EventId) -> Option<&Event> {
        Some(&self.slots[self.pages.slot_of(id)?])
    }

    /// Returns how many events are not in memory.
    pub fn evicted(&self) -> u64 {
        self.evicted
    }

    /// Returns roughly how many events are in memory, which is what a pass over the track costs.
    pub fn events_in_memory(&self) -> usize {
        self.slots.len()
    }

    /// Returns the exact number of resident events, without page summaries and baselines.
    pub(super) fn resident_count(&self) -> u64 {
        self.detailed_ranges().map(|range| range.end - range.start).sum()
    }

    pub fn first_evicted(&self) -> Option<EventId> {
        self.pages.first_evicted()
    }

    /// Returns the range of the totals over the evicted page that contains a position, if one does.
    pub fn evicted_span(&self, position: EventId) -> Option<TotalsRange> {
        let slot = self.pages.summary_of(position - 1).filter(|_| !self.has_detail(position))?;
        self.span_of_slots(slot..slot + 1)
    }

    /// Returns whether the event restates something that was not seen to happen, because it came
    /// before the history began or among lost or evicted events.
    #[inline]
    pub fn is_restated(&self, id: EventId) -> bool {
        self.pages.slot_of(id).is_some_and(|slot| self.unknown.is_restated(slot))
    }

    /// Returns whether every object that was alive at this position is known.
    #[inline]
    pub fn has_detail(&self, position: EventId) -> bool {
        self.unknown.is_known(self.pages.slots_before(position))
    }

    #[inline]
    pub(super) fn position_after(&self, slots: usize) -> EventId {
        self.pages.positions_after(slots.min(self.slots.len())).0
    }

    /// Returns the nearest position at or after this one that has detail, or else the end.
    pub fn detail_from(&self, position: EventId) -> EventId {
        self.position_after(self.unknown.known_from(self.pages.slots_before(position)))
    }

    /// Returns the nearest position at or before this one that has detail, or else the first that
    /// has.
    pub fn detail_until(&self, position: EventId) -> EventId {
        let known = self.unknown.known_until(self.pages.slots_before(position));
        self.position_after(known.unwrap_or_else(|| self.unknown.known_from(0)))
    }

    /// Iterates over the unbroken runs of events. Every position in one, including its end, has
    /// detail.
    pub fn detailed_ranges(&self) -> impl Iterator<Item = Range<EventId>> {
        let runs = self.unknown.known_runs(self.slots.len());
        runs.map(|slots| self.position_after(slots.start)..self.position_after(slots.end))
    }

    /// Returns the last of `detailed_ranges`. It is empty while a checkpoint is still arriving.
    pub fn newest_detail(&self) -> Range<EventId> {
        self.position_after(self.unknown.last_end())..self.end()
    }

    pub fn tally(&self, pool: Symbol) -> PoolTotals {
        self.running.of(pool)
    }

    /// Returns the kind of any pool that the track has had, whether or not it still exists.
    pub fn pool_kind(&self, pool: Symbol) -> Option<PoolKind> {
        self.running.kind(pool)
    }

    pub fn annotation(&self, id: ObjectId) -> Option<&Annotation> {
        self.annotations.get(&id)
    }

    /// Iterates over the annotations in order of object id.
    pub fn annotations(&self) -> impl Iterator<Item = (ObjectId, &Annotation)> {
        self.annotations.iter().map(|(&id, annotation)| (id, annotation))
    }

    pub fn allocations(&self) -> u64 {
        self.running.allocations()
    }

    pub(super) fn counts(&self) -> TrackCounters {
        TrackCounters { lost: self.lost, gaps: self.gaps, pools: self.running.save() }
    }

    pub(super) fn restore(&mut self, counts: &TrackCounters) {
        self.lost = counts.lost;
        self.gaps = counts.gaps;
        self.running.restore(&counts.pools);
    }
}

//! The events of one process on one device, with the indexes that make any moment quick to reach.

mod spans;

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
    Annotation, Change, Event, EventId, FastMap, NameTable, Object, ObjectId, Oom, PoolKind,
    Sample, Step, Symbol, Time, TotalsRange, TrackCounters, TrackInfo, Transfer,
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

    #[inline]
    pub(super) fn object_in(&self, slot: usize) -> Option<&Object> {
        object_of(self.slots.get(slot)?)
    }

    #[inline]
    fn versions_in(&self, slot: usize) -> (Option<&Object>, Option<&Object>) {
        let link = self.links[slot] as usize;
        (if link < slot { self.object_in(link) } else { None }, self.object_in(slot))
    }

    /// The object that an event is about, before it and after it.
    #[inline]
    pub fn versions(&self, id: EventId) -> (Option<&Object>, Option<&Object>) {
        self.pages.slot_of(id).map_or((None, None), |slot| self.versions_in(slot))
    }

    /// The object that an event makes or changes, as it is afterwards.
    #[inline]
    pub fn object_at(&self, id: EventId) -> Option<&Object> {
        object_of(self.event(id)?)
    }

    /// The event that made the version which this event replaces or removes.
    #[inline]
    pub fn previous(&self, id: EventId) -> Option<EventId> {
        let slot = self.pages.slot_of(id)?;
        let link = self.links[slot] as usize;
        (link < slot).then(|| self.pages.id_of(link))
    }

    /// The event that removes the object made at `born`.
    #[inline]
    pub fn removal(&self, born: EventId) -> Option<EventId> {
        let slot = self.pages.slot_of(born)?;
        let link = self.links[slot];
        (link != NO_LINK && link as usize > slot).then(|| self.pages.id_of(link as usize))
    }

    /// The state at a position. It is true only where the track `has_detail`.
    pub fn seek(&self, position: EventId) -> LiveSet {
        self.live_set_after(self.pages.slots_before(position))
    }

    pub(super) fn live_set_after(&self, slots: usize) -> LiveSet {
        if slots >= self.slots.len() {
            return self.head.clone();
        }
        let mut live_set = self.saved_live_set(slots).cloned().unwrap_or_default();
        live_set.fold_all(&self.slots[..slots]);
        live_set
    }

    /// Moves a live set of this revision on to a later position, at the cost of the events between.
    pub fn advance(&self, live_set: &mut LiveSet, position: EventId) {
        live_set.fold_all(&self.slots[..self.pages.slots_before(position)]);
    }

    /// The last that has folded no more than so many slots.
    fn saved_live_set(&self, slots: usize) -> Option<&LiveSet> {
        self.live_sets[..self.live_sets.partition_point(|live_set| live_set.slots() <= slots)]
            .last()
    }

    /// What is alive at a position, in no particular order. It reads links and folds nothing, so a
    /// picture can afford it for each of its columns.
    pub fn alive_at(&self, position: EventId) -> impl Iterator<Item = Alive<'_>> {
        let end = self.pages.slots_before(position);
        let saved = self.saved_live_set(end);
        let since = saved.map_or(0, LiveSet::slots)..end;
        let updated: FastMap<ObjectId, &Object> = among(&self.updates, since.clone(), |slot| slot)
            .filter_map(|slot| self.object_in(slot))
            .map(|object| (object.id, object))
            .collect();
        let older = saved.into_iter().flat_map(LiveSet::objects);
        let older = older.map(|versions| (versions.first as usize, versions.latest as usize));
        let candidates = older.chain(since.map(|slot| (slot, slot)));
        let survivors = candidates.filter(move |&(first, _)| self.links[first] as usize >= end);
        survivors.filter_map(move |(first, latest)| {
            let object = self.object_in(latest)?;
            let object = updated.get(&object.id).copied().unwrap_or(object);
            Some(Alive { object, born: self.pages.id_of(first) })
        })
    }

    /// The most objects that were ever alive at once.
    pub fn most_alive(&self) -> usize {
        self.most_alive
    }

    #[inline]
    pub(super) fn time_after(&self, slots: usize) -> Time {
        self.slots.get(slots.saturating_sub(1)).map_or(Time(0), |event| event.time)
    }

    /// The time of the event that led to a position. In an evicted page it is some time in the page.
    #[inline]
    pub fn time_at(&self, position: EventId) -> Time {
        self.time_after(self.pages.slots_before(position))
    }

    /// When an event happened. It is exact for one in memory, and for a failure in an evicted page.
    #[inline]
    pub fn time_of(&self, id: EventId) -> Time {
        let resident = self.pages.slot_of(id).filter(|_| self.pages.summary_of(id).is_none());
        let failure = || among(&self.ooms, id..id + 1, |slot| self.pages.id_of(slot)).next();
        let slot = resident.or_else(failure).or_else(|| self.pages.slot_of(id));
        slot.map_or_else(|| self.time_at(id + 1), |slot| self.slots[slot].time)
    }

    pub(super) fn slots_by(&self, time: Time) -> usize {
        self.slots.partition_point(|event| event.time <= time)
    }

    /// The position that the track had reached by `time`.
    pub fn position_at(&self, time: Time) -> EventId {
        self.position_after(self.slots_by(time))
    }

    /// From the first event or sample to the last.
    pub fn period(&self) -> Range<Time> {
        let events = self.slots.first().into_iter().chain(self.slots.last()).map(|it| it.time);
        let samples = self.samples.first().into_iter().chain(self.samples.last());
        let times = events.chain(samples.map(|sample| sample.time));
        times.clone().min().unwrap_or_default()..times.max().unwrap_or_default()
    }

    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    pub fn steps_before(&self, position: EventId) -> usize {
        let slots = self.pages.slots_before(position);
        self.steps.partition_point(|&slot| (slot as usize) < slots)
    }

    pub fn step(&self, number: usize) -> Option<&Step> {
        let change = &self.slots[*self.steps.get(number)? as usize].change;
        if let Change::Step(step) = change { Some(step) } else { None }
    }

    /// The last step that had ended at a position.
    pub fn step_before(&self, position: EventId) -> Option<&Step> {
        self.step(self.steps_before(position).checked_sub(1)?)
    }

    /// The events of a step, its own last.
    pub fn step_events(&self, number: usize) -> Range<EventId> {
        let end = |number: usize| {
            self.steps
                .get(number)
                .map_or(self.end(), |&slot| self.position_after(slot as usize + 1))
        };
        number.checked_sub(1).map_or(EventId::FIRST, end)..end(number)
    }

    /// Those of the sorted slots that are among these events, with their ids.
    fn listed<'a>(
        &'a self,
        slots: &'a [u32],
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, &'a Change)> {
        let found = among(slots, ids, |slot| self.pages.id_of(slot));
        found.map(|slot| (self.pages.id_of(slot), &self.slots[slot].change))
    }

    /// Each out-of-memory error among these events, but for those that succeeded on retry.
    pub fn failures(
        &self,
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, &Oom)> {
        self.listed(&self.ooms, ids).filter_map(|(id, change)| Some((id, change.failure()?)))
    }

    pub(super) fn failure_slots(&self) -> impl Iterator<Item = usize> {
        let slots = self.ooms.iter().map(|&slot| slot as usize);
        slots.filter(|&slot| self.slots[slot].change.failure().is_some())
    }

    /// Each copy among these events.
    pub fn transfers(
        &self,
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, &Transfer)> {
        self.listed(&self.transfers, ids).filter_map(|(id, change)| match change {
            Change::Transfer(transfer) => Some((id, transfer)),
            _ => None,
        })
    }

    /// Each gap among these events in which some are known to be lost. A block that seems to outlive
    /// one may have been freed in it.
    pub fn losses(&self, ids: Range<EventId>) -> impl DoubleEndedIterator<Item = EventId> {
        self.listed(&self.losses, ids).map(|(id, _)| id)
    }

    /// Whether any request failed, even one that then succeeded on retry.
    pub fn has_ooms(&self) -> bool {
        !self.ooms.is_empty()
    }

    /// None unless the event is one of `failures`.
    pub fn failure(&self, id: EventId) -> Option<&Oom> {
        Some(self.failures(id..id + 1).next()?.1)
    }

    pub fn first_failure(&self) -> Option<(EventId, &Oom)> {
        self.failures(self.all()).next()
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

    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    pub fn sample_at(&self, time: Time) -> Option<&Sample> {
        self.samples[..self.samples.partition_point(|sample| sample.time <= time)].last()
    }
}

//! The events of one process on one device, with the indexes that make any moment quick to reach.

mod spans;

use std::collections::BTreeMap;
use std::ops::Range;

use super::breaks::Breaks;
use super::levels::Levels;
use super::moment::Alive;
use super::numbering::Numbering;
use super::recording::StoredAt;
use super::tallies::{Tallies, Tally};
use crate::model::{
    Annotation, Change, Counts, Event, FastMap, Ledger, Names, Object, ObjectId, PoolKind, Refusal,
    Sample, Span, Step, Symbol, Time, Totals, TrackInfo, Transfer,
};

const NO_LINK: u32 = u32::MAX;
/// The fewest events between two checkpoints, and so about what a seek folds.
const CHECKPOINT_SPACING: usize = 8192;
/// Spacing grows with the live set, so that checkpoints stay a small share of the events' memory.
const EVENTS_PER_SLOT: usize = 2;

#[derive(Clone, Debug, Default)]
pub struct Track {
    pub info: TrackInfo,
    pub names: Names,
    events: Vec<Event>,
    /// From an object's first event forward to its removal; from its later events back to the
    /// version before.
    links: Vec<u32>,
    pub(super) head: Ledger,
    most_alive: usize,
    checkpoints: Vec<Ledger>,
    levels: Levels,
    steps: Vec<u32>,
    refusals: Vec<u32>,
    transfers: Vec<u32>,
    losses: Vec<u32>,
    /// The events that give a live object a new version.
    revisions: Vec<u32>,
    breaks: Breaks,
    pub(super) numbering: Numbering,
    /// Where the events start that the last thinning kept as the newest.
    pub(super) thinned_up_to: usize,
    pub(super) tallies: Tallies,
    pub(super) annotations: BTreeMap<ObjectId, Annotation>,
    pub(super) samples: Vec<Sample>,
    /// Events known to be lost, and the gaps that they fell in.
    pub lost: u64,
    pub gaps: u64,
    /// Events whose detail was dropped to bound memory. Positions shift when this grows.
    pub thinned: u64,
    /// The recording from which its outlines can be read in detail.
    pub stored_at: Option<StoredAt>,
}

#[inline]
fn object_of(event: &Event) -> Option<&Object> {
    if let Change::Put(object) = &event.change { Some(object) } else { None }
}

/// Those of the sorted indexes that lie among these events.
fn among(indexes: &[u32], events: Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
    let bound = |position: usize| indexes.partition_point(|&index| (index as usize) < position);
    let found = &indexes[bound(events.start)..bound(events.end.max(events.start))];
    found.iter().map(|&index| index as usize)
}

impl Track {
    pub(super) fn push(&mut self, mut event: Event) {
        let index = self.events.len();
        let since_checkpoint = index - self.checkpoints.last().map_or(0, Ledger::position);
        if since_checkpoint >= CHECKPOINT_SPACING.max(EVENTS_PER_SLOT * self.head.capacity()) {
            self.checkpoints.push(self.head.clone());
        }
        event.time = event.time.max(self.events.last().map_or(Time(0), |last| last.time));
        let replaced = self.head.fold(&event);
        self.most_alive = self.most_alive.max(self.head.object_count());
        self.links.push(replaced.map_or(NO_LINK, |versions| versions.latest));
        self.breaks.push(index, &event.change);
        self.numbering.push(index, &event.change, self.breaks.weight(index, &event.change));
        match &event.change {
            Change::Remove(_) => {
                if let Some(versions) = replaced {
                    self.links[versions.first as usize] = index as u32;
                }
            }
            Change::Pool(pool) => self.tallies.describe(pool),
            Change::Put(_) if replaced.is_some() => self.revisions.push(index as u32),
            Change::Step(_) => self.steps.push(index as u32),
            Change::Transfer(_) => self.transfers.push(index as u32),
            Change::Refusal(_) => self.refusals.push(index as u32),
            Change::Gap(lost) => {
                // A source that restates its blocks does so at the instant of the gap.
                let is_restated = self.events.last().is_some_and(|last| last.time == event.time);
                if lost.is_some() && !is_restated {
                    self.losses.push(index as u32);
                }
                self.lost = self.lost.saturating_add(lost.unwrap_or(0));
                self.gaps = self.gaps.saturating_add(1);
            }
            _ => {}
        }

        let before = self.tallies.totals;
        let old = replaced.and_then(|versions| object_of(&self.events[versions.latest as usize]));
        self.tallies.count(old, object_of(&event), self.breaks.is_restated(index));
        self.events.push(event);
        self.levels.push(index, &before, self.shown(&self.tallies.totals, index));
    }

    /// False if the memory is not to be had, where `push` would abort.
    pub(super) fn make_room(&mut self, events: usize) -> bool {
        self.events.try_reserve(events).is_ok() && self.links.try_reserve(events).is_ok()
    }

    /// The object before and after the event at `index`.
    #[inline]
    pub fn versions(&self, index: usize) -> (Option<&Object>, Option<&Object>) {
        let link = self.links[index] as usize;
        (if link < index { self.object_at(link) } else { None }, self.object_at(index))
    }

    #[inline]
    fn shown(&self, totals: &Totals, index: usize) -> Option<Span> {
        self.breaks.shown(index, &self.events[index].change, totals)
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Where the last unbroken stretch of detail starts. Earlier positions may be whole too.
    pub fn first_position(&self) -> usize {
        self.breaks.last_end().min(self.len())
    }

    /// Whether the event is part of a baseline, so that what it describes was not seen happening.
    pub fn is_restated(&self, index: usize) -> bool {
        self.breaks.is_restated(index)
    }

    /// Whether the state after `position` events is known, and not only outlined.
    pub fn is_whole(&self, position: usize) -> bool {
        self.breaks.settle(position) == position
    }

    /// The nearest position at or after this one that is whole, or else the end.
    pub fn settle(&self, position: usize) -> usize {
        self.breaks.settle(position).min(self.len().max(position))
    }

    /// The nearest position at or before this one that is whole, or else the first that is.
    pub fn settle_back(&self, position: usize) -> usize {
        self.breaks.settle_back(position).unwrap_or_else(|| self.settle(0))
    }

    /// The unbroken runs of detailed events, in order. Each is whole from its start to its end.
    pub fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        self.breaks.stretches(self.len())
    }

    /// The stretch that a position lies in, or at either end of.
    pub fn stretch_at(&self, position: usize) -> Option<Range<usize>> {
        self.stretches().find(|stretch| stretch.start <= position && position <= stretch.end)
    }

    #[inline]
    pub fn object_at(&self, index: usize) -> Option<&Object> {
        object_of(self.events.get(index)?)
    }

    /// The event that made the version which the event at `index` replaces or removes.
    #[inline]
    pub fn previous(&self, index: usize) -> Option<usize> {
        Some(self.links[index] as usize).filter(|&link| link < index)
    }

    /// Where the object made at `born` is removed.
    pub fn removal(&self, born: usize) -> Option<usize> {
        self.links
            .get(born)
            .filter(|&&link| link != NO_LINK && link as usize > born)
            .map(|&link| link as usize)
    }

    /// The state after `position` events.
    pub fn seek(&self, position: usize) -> Ledger {
        if position >= self.len() {
            return self.head.clone();
        }
        let mut ledger = self.checkpoint_before(position).cloned().unwrap_or_default();
        for event in &self.events[ledger.position()..position] {
            ledger.fold(event);
        }
        ledger
    }

    fn checkpoint_before(&self, position: usize) -> Option<&Ledger> {
        let usable = self.checkpoints.partition_point(|ledger| ledger.position() <= position);
        self.checkpoints[..usable].last()
    }

    /// What is alive after `position` events, in no particular order. It reads links and folds
    /// nothing, so a picture can afford it for each of its columns.
    pub fn alive_at(&self, position: usize) -> impl Iterator<Item = Alive<'_>> {
        let position = position.min(self.len());
        let checkpoint = self.checkpoint_before(position);
        let since = checkpoint.map_or(0, Ledger::position)..position;
        let revised: FastMap<ObjectId, &Object> = among(&self.revisions, since.clone())
            .filter_map(|index| self.object_at(index))
            .map(|object| (object.id, object))
            .collect();
        let older = checkpoint.into_iter().flat_map(Ledger::objects);
        let older = older.map(|versions| (versions.first as usize, versions.latest as usize));
        let candidates = older.chain(since.map(|index| (index, index)));
        let survivors = candidates.filter(move |&(born, _)| self.links[born] as usize >= position);
        survivors.filter_map(move |(born, latest)| {
            let object = self.object_at(latest)?;
            Some(Alive { object: revised.get(&object.id).copied().unwrap_or(object), born })
        })
    }

    /// The most objects that were ever alive at once.
    pub fn most_alive(&self) -> usize {
        self.most_alive
    }

    /// The time of the last of `position` events.
    pub fn time_at(&self, position: usize) -> Time {
        self.events
            .get(position.min(self.len()).saturating_sub(1))
            .map_or(Time(0), |event| event.time)
    }

    /// How many events had happened by `time`.
    pub fn position_at(&self, time: Time) -> usize {
        self.events.partition_point(|event| event.time <= time)
    }

    /// From the first event or sample to the last.
    pub fn period(&self) -> Range<Time> {
        let events =
            self.events.first().into_iter().chain(self.events.last()).map(|event| event.time);
        let times = events.chain(
            self.samples.first().into_iter().chain(self.samples.last()).map(|sample| sample.time),
        );
        times.clone().min().unwrap_or_default()..times.max().unwrap_or_default()
    }

    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    pub fn steps_before(&self, position: usize) -> usize {
        self.steps.partition_point(|&index| (index as usize) < position)
    }

    pub fn step(&self, number: usize) -> Option<&Step> {
        if let Change::Step(step) = &self.events[*self.steps.get(number)? as usize].change {
            Some(step)
        } else {
            None
        }
    }

    /// The last of those that had ended after `position` events.
    pub fn step_before(&self, position: usize) -> Option<&Step> {
        self.step(self.steps_before(position).checked_sub(1)?)
    }

    /// The events of a step, its own last.
    pub fn step_events(&self, number: usize) -> Range<usize> {
        let end =
            |number: usize| self.steps.get(number).map_or(self.len(), |&index| index as usize + 1);
        number.checked_sub(1).map_or(0, end)..end(number)
    }

    /// Each refusal among these events that no retry made good, with its index.
    pub fn failures(
        &self,
        events: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, &Refusal)> {
        among(&self.refusals, events).filter_map(|index| match &self.events[index].change {
            Change::Refusal(refusal) if !refusal.recovered => Some((index, &**refusal)),
            _ => None,
        })
    }

    /// Each copy among these events, with its index.
    pub fn transfers(
        &self,
        events: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, &Transfer)> {
        among(&self.transfers, events).filter_map(|index| match &self.events[index].change {
            Change::Transfer(transfer) => Some((index, transfer)),
            _ => None,
        })
    }

    /// The index of each gap among these events in which some are known to be lost. A block that
    /// seems to outlive one may have been freed in it.
    pub fn losses(&self, events: Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
        among(&self.losses, events)
    }

    /// Also those that a retry made good.
    pub fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    pub fn first_failure(&self) -> Option<(usize, &Refusal)> {
        self.failures(0..self.len()).next()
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

    pub(super) fn counts(&self) -> Counts {
        Counts { lost: self.lost, gaps: self.gaps, pools: self.tallies.save() }
    }

    pub(super) fn restore(&mut self, counts: &Counts) {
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

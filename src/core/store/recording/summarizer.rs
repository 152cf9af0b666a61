//! Builds a track's summaries and checkpoints from a stream of events, holding only what is alive.

use std::collections::BTreeMap;

use super::summary::{Checkpoint, Summary};
use crate::model::{
    Annotation, Change, Event, FastMap, Object, ObjectId, Pool, RecordEntry, Symbol, Time,
    TotalsRange, TrackCounters,
};
use crate::store::retention::FAILURES_KEPT;
use crate::store::running_totals::RunningTotals;
use crate::store::unknown_ranges::UnknownRanges;

/// The latest version of an allocation, other object or pool, and the index of the event that set
/// it.
struct Latest<T> {
    index: usize,
    value: T,
}

/// Follows the events of one process on one GPU, holding only what is live. It produces the
/// summaries and checkpoints with which a recording's reader can skip events and resume after them.
#[derive(Default)]
pub struct Summarizer {
    /// How many events the track has had.
    pub position: usize,
    /// The summary of the events since the last summary was taken.
    pub summary: Option<Summary>,
    time: Time,
    objects: FastMap<ObjectId, Latest<Object>>,
    pools: BTreeMap<Symbol, Latest<Pool>>,
    annotations: BTreeMap<ObjectId, Annotation>,
    running: RunningTotals,
    unknown: UnknownRanges,
    lost: u64,
    gaps: u64,
    failures: usize,
    symbols: u32,
    stacks: u32,
    origins: u32,
}

impl Summarizer {
    /// Continues from a checkpoint, which lies after `position` events.
    pub fn resume(&mut self, position: usize, checkpoint: Checkpoint) {
        *self = Self { failures: self.failures, time: checkpoint.time, ..Self::default() };
        for change in &checkpoint.state {
            self.fold(change);
            self.position += 1;
        }
        self.position = position;
        self.annotations.extend(checkpoint.annotations);
        self.restore(&checkpoint.counts);
    }

    fn restore(&mut self, counts: &TrackCounters) {
        self.lost = counts.lost;
        self.gaps = counts.gaps;
        self.running.restore(&counts.pools);
    }

    /// Gives the next number to the name that this entry defines, if it defines one.
    pub fn number(&mut self, entry: &RecordEntry) -> Option<u32> {
        let count = match entry {
            RecordEntry::Symbol(_) => &mut self.symbols,
            RecordEntry::Stack(_) => &mut self.stacks,
            RecordEntry::Origin(_) => &mut self.origins,
            _ => return None,
        };
        *count += 1;
        Some(*count)
    }

    /// Folds in an entry, and returns whether it is of a kind that summaries and checkpoints cover.
    pub fn follow(&mut self, entry: &RecordEntry) -> bool {
        match entry {
            RecordEntry::Event(event) => {
                self.fold(&event.change);
                self.summarise(event);
                self.position = self.position.saturating_add(1);
            }
            RecordEntry::Annotation(id, annotation) => {
                if self.objects.contains_key(id) {
                    self.annotations.insert(*id, (**annotation).clone());
                }
            }
            RecordEntry::Evicted(_, counts) => self.restore(counts),
            _ => return false,
        }
        // Even with no events in it, a summary tells a reader that the stretch has this track.
        self.summary.get_or_insert_default();
        true
    }

    fn fold(&mut self, change: &Change) {
        let index = self.position;
        self.unknown.push(index, change);
        match change {
            Change::Put(object) => {
                let old = self.objects.insert(object.id, Latest { index, value: *object });
                let old = old.as_ref().map(|old| &old.value);
                self.running.count(old, Some(object), self.unknown.is_restated(index));
            }
            Change::Remove(id, _) => {
                let old = self.objects.remove(id);
                self.running.count(old.as_ref().map(|old| &old.value), None, false);
                self.annotations.remove(id);
            }
            Change::Pool(pool) => {
                self.running.describe(pool);
                self.pools.insert(pool.name, Latest { index, value: (**pool).clone() });
            }
            Change::PoolGone(name) => {
                self.pools.remove(name);
            }
            Change::Gap(lost) => {
                self.lost = self.lost.saturating_add(lost.unwrap_or(0));
                self.gaps = self.gaps.saturating_add(1);
            }
            _ => {}
        }
    }

    fn summarise(&mut self, event: &Event) {
        self.time = self.time.max(event.time);
        let summary = self.summary.get_or_insert_default();
        if summary.events == 0 {
            summary.first_time = self.time;
        }
        summary.events += 1;
        let weight = match &event.change {
            Change::PageSummary(page) => page.events,
            _ => self.unknown.open_eviction(self.position).is_none().into(),
        };
        summary.source_events = summary.source_events.saturating_add(weight);
        summary.last_time = self.time;
        let shown = self.unknown.shown(self.position, &event.change, &self.running.totals);
        TotalsRange::widen(&mut summary.span, shown);
        if let Some(oom) = event.change.failure() {
            summary.failures += 1;
            self.failures += 1;
            if self.failures <= FAILURES_KEPT {
                summary.kept_failures.push((self.time, oom.clone()));
            }
        }
    }

    /// Returns whether the state is known, which it is not inside evicted pages or a baseline.
    pub fn is_whole(&self) -> bool {
        self.unknown.last_end() <= self.position
    }

    /// Returns roughly how many records a checkpoint would have.
    pub fn live_count(&self) -> usize {
        self.objects.len() + self.pools.len() + self.annotations.len() + self.running.pool_count()
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let objects = self.objects.values().map(|each| (each.index, Change::Put(each.value)));
        let pools =
            self.pools.values().map(|each| (each.index, Change::Pool(each.value.clone().into())));
        let mut state: Vec<_> = objects.chain(pools).collect();
        state.sort_unstable_by_key(|&(index, _)| index);
        Checkpoint {
            time: self.time,
            state: state.into_iter().map(|(_, change)| change).collect(),
            annotations: self.annotations.clone().into_iter().collect(),
            counts: TrackCounters { lost: self.lost, gaps: self.gaps, pools: self.running.save() },
        }
    }
}

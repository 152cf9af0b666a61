//! Translates between event ids and slots, the indexes of a track's dense private vectors.
//!
//! A resident event has one id and one slot. An evicted page has many ids, but slots only for its
//! `Change::PageSummary` and for the OOMs that it keeps. A run of evicted pages ends in a
//! checkpoint: a `Change::Baseline` and the events after it (its members), which restate what the
//! pages changed.
//!
//! A file does not say which evicted event a kept failure or a member was. So a page's failures get
//! its last ids, which is exact wherever the events were at hand when the page was cut. The members
//! get the last ids of the run: each is the result of at least one of its events, so they fit.

use std::ops::Range;

use super::unknown_ranges::UnknownRanges;
use crate::model::{Change, EventId};

/// A file can claim any number of evicted events. Below this, sums and multiples of ids are safe.
const MAX_CLAIMED_ID: EventId = EventId(1 << 48);
/// The number of ids given to a page whose file does not count its events. Two is the fewest that
/// have a position between them.
const UNCOUNTED: u64 = 2;

/// Consecutive events that were evicted from memory, leaving only a summary and some of their OOMs.
#[derive(Clone, Debug)]
struct EvictedPage {
    ids: Range<EventId>,
    slots: Range<usize>,
}

/// Consecutive batches of events that were dropped from RAM, followed by stand-in events with their
/// net effect on the live allocations.
#[derive(Clone, Debug, Default)]
struct EvictedRun {
    ids: Range<EventId>,
    slots: Range<usize>,
    pages: Vec<EvictedPage>,
    /// How many of its last slots are the checkpoint's members.
    members: usize,
    /// Whether any of its pages says how many events it stands for.
    is_counted: bool,
}

impl EvictedRun {
    fn first_member(&self) -> (EventId, usize) {
        (self.ids.end - self.members as u64, self.slots.end - self.members)
    }

    fn page_with_slot(&self, slot: usize) -> &EvictedPage {
        &self.pages[self.pages.partition_point(|page| page.slots.start <= slot) - 1]
    }

    /// Returns the page that contains `id`, which must lie in this run.
    fn page_with_id(&self, id: EventId) -> &EvictedPage {
        &self.pages[self.pages.partition_point(|page| page.ids.start <= id) - 1]
    }
}

/// Translates between event ids and slots, which are indexes into the events still in memory, by
/// listing the evicted ranges. Between those ranges, ids and slots rise together.
#[derive(Clone, Debug, Default)]
pub(super) struct PageTable {
    runs: Vec<EvictedRun>,
    end: EventId,
}

impl PageTable {
    /// Adds the next slot, which `unknown` must already have. Returns whether it is a resident
    /// event.
    #[inline]
    pub fn push(&mut self, slot: usize, change: &Change, unknown: &UnknownRanges) -> bool {
        let Some((start, checkpoint)) = unknown.open_eviction(slot) else {
            self.end = self.end + 1;
            return true;
        };
        if slot == start {
            let (ids, slots) = (self.end..self.end, slot..slot);
            self.runs.push(EvictedRun { ids, slots, ..EvictedRun::default() });
        }
        let Some(run) = self.runs.last_mut() else { return false };
        if slot >= checkpoint {
            run.members = slot - checkpoint;
            self.end = self.end.max(run.ids.start + run.members as u64);
        } else if let Change::PageSummary(summary) = change {
            run.is_counted |= summary.events > 0;
            let events = if run.is_counted { summary.events } else { UNCOUNTED };
            let end = self.end + events.min((MAX_CLAIMED_ID - self.end).max(UNCOUNTED));
            run.pages.push(EvictedPage { ids: self.end..end, slots: slot..slot + 1 });
            self.end = end;
        } else if let Some(page) = run.pages.last_mut() {
            page.slots.end = slot + 1;
        }
        run.ids.end = self.end;
        run.slots.end = slot + 1;
        false
    }

    #[inline]
    pub fn end(&self) -> EventId {
        self.end
    }

    pub fn first_evicted(&self) -> Option<EventId> {
        self.runs.first().map(|run| run.ids.start)
    }

    #[inline]
    fn last_run(&self, holds: impl Fn(&EvictedRun) -> bool) -> Option<&EvictedRun> {
        // Most tracks have no run, and most events of the others come after the last.
        let last = self.runs.last()?;
        if holds(last) {
            return Some(last);
        }
        self.runs[..self.runs.partition_point(holds)].last()
    }

    /// Returns the id of a resident event, a checkpoint's member or a kept OOM.
    #[inline]
    pub fn id_of(&self, slot: usize) -> EventId {
        let Some(run) = self.last_run(|run| run.slots.start <= slot) else {
            return EventId(slot as u64);
        };
        let (id, first) = run.first_member();
        if slot >= first {
            return id + (slot - first) as u64;
        }
        let page = run.page_with_slot(slot);
        page.ids.end - page.slots.end.saturating_sub(slot) as u64
    }

    /// Returns the slot of a resident event or a checkpoint's member.
    #[inline]
    pub fn slot_of(&self, id: EventId) -> Option<usize> {
        let run = self.last_run(|run| run.ids.start <= id);
        let (first, slot) = run.map_or((EventId::FIRST, 0), EvictedRun::first_member);
        (first <= id && id < self.end).then(|| slot + (id - first) as usize)
    }

    /// Iterates over the runs of ids that have slots, giving each run's first id and its slots.
    pub fn resident(
        &self,
        ids: Range<EventId>,
    ) -> impl DoubleEndedIterator<Item = (EventId, Range<usize>)> + Clone {
        (0..=self.runs.len()).filter_map(move |next| {
            let before = self.runs[..next].last();
            let (first, slot) = before.map_or((EventId::FIRST, 0), EvictedRun::first_member);
            let start = ids.start.max(first);
            let end = ids.end.min(self.runs.get(next).map_or(self.end, |run| run.ids.start));
            let slot_of = |id: EventId| slot + (id - first) as usize;
            (start < end).then(|| (start, slot_of(start)..slot_of(end)))
        })
    }

    /// Returns how many slots lie before a position. Inside an evicted page they include the page's
    /// own.
    #[inline]
    pub fn slots_before(&self, position: EventId) -> usize {
        let position = position.min(self.end);
        match self.last_run(|run| run.ids.start < position) {
            None => position.0 as usize,
            Some(run) if position < run.ids.end => run.page_with_id(position - 1).slots.end,
            Some(run) => run.slots.end + (position - run.ids.end) as usize,
        }
    }

    /// Returns the first and last position that follow this many slots. They differ only in an
    /// evicted page.
    #[inline]
    pub fn positions_after(&self, slots: usize) -> (EventId, EventId) {
        let position = match self.last_run(|run| run.slots.start < slots) {
            None => EventId(slots as u64),
            Some(run) if slots < run.slots.end => {
                let ids = &run.page_with_slot(slots - 1).ids;
                return (ids.end.min(ids.start + 1), ids.end);
            }
            Some(run) => run.ids.end + (slots - run.slots.end) as u64,
        };
        (position, position)
    }

    /// Returns the slot of the summary of the evicted page that contains this event.
    pub fn summary_of(&self, id: EventId) -> Option<usize> {
        let run = self.last_run(|run| run.ids.start <= id).filter(|run| id < run.ids.end)?;
        Some(run.page_with_id(id).slots.start)
    }
}

//! A pool's frees that have not joined its free list, stream by stream.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rangemap::RangeMap;

use super::free_list::FreeList;
use super::holes::Holes;
use crate::model::{Address, Bytes, Extent, Time, holes};

/// A stream's place in the order in which streams first used any pool, which is how the driver
/// goes through them.
pub type Turn = usize;

/// One stream's frees.
#[derive(Default)]
struct Queue {
    holes: Holes,
    /// When the latest free of each address runs.
    runs_at: RangeMap<Address, Time>,
    /// When each free since the last handing over runs, which is in order.
    times: VecDeque<Time>,
}

impl Queue {
    /// Until then, every one of them waits behind a kernel.
    fn first_runs_at(&self) -> Time {
        self.times.front().copied().unwrap_or_default()
    }

    fn waiting_in(&self, hole: Extent, now: Time) -> impl Iterator<Item = Extent> {
        let frees = self.runs_at.overlapping(hole.range()).filter(move |&(_, &time)| time > now);
        frees.map(move |(free, _)| Extent::between(free.start, free.end).overlap(hole))
    }

    /// Moves the frees that have run by `now` to `free`, newest first. The rest are put back in
    /// that order.
    fn hand_over(&mut self, free: &mut FreeList, now: Time) {
        if self.first_runs_at() > now {
            return self.holes.reverse();
        }
        self.times.retain(|&time| time > now);
        // Neighbouring frees have merged, so one hole may have parts of both kinds.
        for hole in std::mem::take(&mut self.holes).all().into_iter().rev() {
            let waiting: Vec<_> = self.waiting_in(hole, now).collect();
            for &part in &waiting {
                self.holes.give(part);
            }
            for part in holes(hole, &waiting) {
                self.runs_at.remove(part.range());
                free.give(part);
            }
        }
    }

    /// What another stream may have: the best fit among the frees that have run by `now`.
    fn take_finished(&mut self, size: Bytes, now: Time) -> Option<Address> {
        let has_run = |&hole: &Extent| self.waiting_in(hole, now).next().is_none();
        let hole = self.holes.fits(size).find(has_run)?;
        Some(self.holes.take(hole, size))
    }
}

#[derive(Default)]
pub struct Pending {
    /// None is empty.
    queues: BTreeMap<Turn, Queue>,
    /// Each queue is in one of these: those with a free that was seen to have run, and the others
    /// by when their first will.
    started: BTreeSet<Turn>,
    unstarted: BTreeSet<(Time, Turn)>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn has_frees_on(&self, stream: Turn) -> bool {
        self.queues.contains_key(&stream)
    }

    /// Changes a stream's queue, and files it anew.
    fn edit<T>(&mut self, stream: Turn, change: impl FnOnce(&mut Queue) -> T) -> T {
        let queue = self.queues.entry(stream).or_default();
        self.started.remove(&stream);
        self.unstarted.remove(&(queue.first_runs_at(), stream));
        let result = change(queue);
        if queue.holes.is_empty() {
            self.queues.remove(&stream);
        } else {
            self.unstarted.insert((queue.first_runs_at(), stream));
        }
        result
    }

    pub fn add(&mut self, stream: Turn, block: Extent, runs_at: Time) {
        self.edit(stream, |queue| {
            queue.holes.give(block);
            queue.runs_at.insert(block.range(), runs_at);
            queue.times.push_back(runs_at);
        });
    }

    /// Moves the frees that have run, on one stream or on all, to the free list.
    pub fn join(&mut self, only: Option<Turn>, free: &mut FreeList, now: Time) {
        let streams = match only {
            Some(stream) => vec![stream],
            None => self.queues.keys().copied().collect(),
        };
        for stream in streams {
            self.edit(stream, |queue| queue.hand_over(free, now));
        }
    }

    /// A stream's own frees need not have run: it reaches them before it uses the new block.
    pub fn take_own(&mut self, stream: Turn, size: Bytes) -> Option<Address> {
        let hole = self.queues.get(&stream)?.holes.best_fit(size)?;
        Some(self.edit(stream, |queue| queue.holes.take(hole, size)))
    }

    /// From the first stream that has a large enough free which has run by `now`.
    pub fn take_finished(&mut self, size: Bytes, now: Time) -> Option<Address> {
        let due = self.unstarted.extract_if(..=(now, Turn::MAX), |_| true);
        self.started.extend(due.map(|(_, stream)| stream));
        let (stream, start) = self.started.iter().find_map(|stream| {
            Some((*stream, self.queues.get_mut(stream)?.take_finished(size, now)?))
        })?;
        // That may have been its last.
        self.edit(stream, |_| ());
        Some(start)
    }
}

//! A pool's frees that have not joined its free list, stream by stream.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gpumem_core::model::{Address, Bytes, Extent, Time, coalesce, holes};
use rangemap::RangeMap;

use super::free_list::FreeList;
use super::holes::Holes;

/// A stream's place in the order in which streams first used any pool, which is how the driver
/// goes through them.
pub type Turn = usize;

/// One stream's frees.
#[derive(Default)]
struct Queue {
    holes: Holes,
    /// When the latest free of each address runs.
    runs_at: RangeMap<Address, Time>,
    /// Those not yet handed over, with when they run, which is in order. Some may have been reused.
    frees: VecDeque<(Time, Extent)>,
    /// As `Pending::is_flipped` was when `holes` was last brought into its order.
    is_flipped: bool,
}

impl Queue {
    /// Until then, every one of them waits behind a kernel.
    fn first_runs_at(&self) -> Time {
        self.frees.front().map_or(Time(0), |&(time, _)| time)
    }

    fn count_run_by(&self, now: Time) -> usize {
        self.frees.partition_point(|&(time, _)| time <= now)
    }

    fn follow(&mut self, is_flipped: bool) {
        if std::mem::replace(&mut self.is_flipped, is_flipped) != is_flipped {
            self.holes.reverse();
        }
    }

    fn waiting_in(&self, hole: Extent, now: Time) -> impl Iterator<Item = Extent> {
        let frees = self.runs_at.overlapping(hole.range()).filter(move |&(_, &time)| time > now);
        frees.map(move |(free, _)| Extent::between(free.start, free.end).overlap(hole))
    }

    /// Moves the frees that have run by `now` to `free`, oldest hole first.
    fn hand_over(&mut self, free: &mut FreeList, now: Time) {
        let have_run = self.frees.drain(..self.count_run_by(now)).map(|(_, block)| block);
        // Neighbouring frees have merged, so one hole may have parts of both kinds.
        for hole in self.holes.overlapping(have_run) {
            let waiting = coalesce(self.waiting_in(hole, now));
            self.holes.cut_down(hole, &waiting);
            for part in holes(hole, &waiting) {
                self.runs_at.remove(part.range());
                free.give(part);
            }
        }
    }

    /// What another stream may have: the best fit among the frees that have run by `now`.
    fn take_finished(&mut self, size: Bytes, now: Time) -> Option<Address> {
        let serves =
            |&hole: &Extent| hole.size >= size && self.waiting_in(hole, now).next().is_none();
        // If few have run, it is quicker to go through those than through all that would fit.
        let count = self.count_run_by(now);
        let mut fits = self.holes.fits(size);
        let mut found = fits.by_ref().take(count).find(serves);
        if found.is_none() && fits.next().is_some() {
            let under = self.holes.overlapping(self.frees.range(..count).map(|&(_, block)| block));
            found = under.into_iter().filter(serves).min_by_key(|hole| hole.size);
        }
        drop(fits);
        Some(self.holes.take(found?, size))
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
    /// Changes whenever all queues are reversed. Each follows when it is next used.
    is_flipped: bool,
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
        queue.follow(self.is_flipped);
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
            queue.frees.push_back((runs_at, block));
        });
    }

    fn note_started(&mut self, now: Time) {
        let due = self.unstarted.extract_if(..=(now, Turn::MAX), |_| true);
        self.started.extend(due.map(|(_, stream)| stream));
    }

    /// Moves the frees that have run, on one stream or on all, to the free list. That goes through
    /// a stream's holes from the newest, and leaves those that stay in that order.
    pub fn join(&mut self, only: Option<Turn>, free: &mut FreeList, now: Time) {
        if let Some(stream) = only {
            return self.edit(stream, |queue| {
                queue.holes.reverse();
                queue.hand_over(free, now);
            });
        }
        self.is_flipped = !self.is_flipped;
        self.note_started(now);
        for stream in std::mem::take(&mut self.started) {
            self.edit(stream, |queue| queue.hand_over(free, now));
        }
    }

    /// A stream's own frees need not have run: it reaches them before it uses the new block.
    pub fn take_own(&mut self, stream: Turn, size: Bytes) -> Option<Address> {
        self.queues.get(&stream)?.holes.best_fit(size)?;
        self.edit(stream, |queue| queue.holes.take_best(size))
    }

    /// From the first stream that has a large enough free which has run by `now`.
    pub fn take_finished(&mut self, size: Bytes, now: Time) -> Option<Address> {
        self.note_started(now);
        let (stream, start) = self.started.iter().find_map(|stream| {
            let queue = self.queues.get_mut(stream)?;
            queue.follow(self.is_flipped);
            Some((*stream, queue.take_finished(size, now)?))
        })?;
        // That may have been its last.
        self.edit(stream, |_| ());
        Some(start)
    }
}

#[cfg(test)]
mod tests;

//! The state of a track at one position.

use std::borrow::Cow;
use std::time::Duration;

use super::live_set::{LiveSet, ObjectEvents};
use super::track::{LiveObject, Track};
use crate::model::{
    Bytes, Change, EventId, FastMap, Object, ObjectId, ObjectKind, ObjectState, Pool, Reading,
    Step, Symbol, Time, Totals,
};

/// A view of one process's live allocations, pools and memory usage on one GPU, at one point in its
/// history.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub track: &'a Track,
    live_set: &'a LiveSet,
}

impl Track {
    pub fn latest(&self) -> Moment<'_> {
        self.moment(&self.head)
    }

    /// Works like `seek`, but borrows the live set at the track's end instead of copying it.
    pub fn live_set_at(&self, position: EventId) -> Cow<'_, LiveSet> {
        if position >= self.end() {
            Cow::Borrowed(&self.head)
        } else {
            Cow::Owned(self.seek(position))
        }
    }

    /// Returns the view at a live set's position. `live_set` must come from this track's `seek`.
    pub fn moment<'a>(&'a self, live_set: &'a LiveSet) -> Moment<'a> {
        Moment { track: self, live_set }
    }
}

impl<'a> Moment<'a> {
    pub fn position(&self) -> EventId {
        self.track.position_after(self.live_set.slots())
    }

    pub fn time(&self) -> Time {
        self.track.time_after(self.live_set.slots())
    }

    /// Returns the time whose samples belong to this moment, or `None` if the newest do. A sample
    /// taken after a traced program's end no longer includes its blocks.
    pub fn sampling_time(&self) -> Option<Time> {
        let info = &self.track.info;
        let is_over =
            info.ended.is_some() && info.covers.blocks && !info.covers.has_exact_readings();
        (is_over || !self.is_at_end()).then(|| self.time())
    }

    pub fn totals(&self) -> Totals {
        self.track.totals_at(self.position())
    }

    #[inline]
    fn alive(&self, versions: ObjectEvents) -> Option<LiveObject<'a>> {
        Some(LiveObject {
            object: self.track.object_in(versions.latest as usize)?,
            born: self.track.pages.id_of(versions.first as usize),
        })
    }

    /// Iterates over the live objects, in no particular order.
    pub fn objects(self) -> impl Iterator<Item = LiveObject<'a>> {
        self.live_set.objects().filter_map(move |versions| self.alive(versions))
    }

    pub fn object_count(&self) -> usize {
        self.live_set.object_count()
    }

    /// Sorts the live objects by creation, which speeds up repeated passes over many of them.
    pub fn prepare_for_passes(&self) {
        self.live_set.sort_for_iteration();
    }

    pub fn object(&self, id: ObjectId) -> Option<LiveObject<'a>> {
        self.alive(self.live_set.object(id)?)
    }

    pub fn named(self, name: &str) -> Option<LiveObject<'a>> {
        let matches = |alive: &LiveObject| {
            alive.object.kind != ObjectKind::Range
                && self.track.names.text(alive.object.name) == name
        };
        self.objects().filter(matches).max_by_key(|alive| alive.born)
    }

    pub fn age(&self, alive: LiveObject) -> Duration {
        self.time() - self.track.time_of(alive.born)
    }

    pub fn pools(self) -> impl Iterator<Item = &'a Pool> {
        self.live_set.pools().filter_map(move |slot| {
            match &self.track.slots[slot as usize].change {
                Change::Pool(pool) => Some(&**pool),
                _ => None,
            }
        })
    }

    pub fn has_polled_pool(self) -> bool {
        self.pools().any(Pool::is_polled)
    }

    /// At the track's end, its running totals save a pass over the objects.
    fn is_at_end(&self) -> bool {
        self.live_set.slots() == self.track.slots.len()
    }

    fn size_of(self, counts: impl Fn(&Object) -> bool) -> Bytes {
        self.objects().map(|alive| alive.object).filter(|it| counts(it)).map(|it| it.size).sum()
    }

    /// Returns the device memory held by the other processes that the sandbox has started.
    pub fn held_by_others(self) -> Bytes {
        if self.is_at_end() {
            return self.track.running.others;
        }
        self.size_of(|object| object.kind == ObjectKind::Other)
    }

    /// Returns the size of a pool's blocks whose frees are pending.
    pub fn pending_in(self, pool: Symbol) -> Bytes {
        if self.is_at_end() {
            return self.track.tally(pool).pending;
        }
        self.size_of(|object| object.state == ObjectState::Pending && object.pool == pool)
    }

    /// Returns the size of a pool's blocks that are in use.
    pub fn used_in(self, pool: Symbol) -> Bytes {
        if self.is_at_end() {
            return self.track.tally(pool).now.used;
        }
        self.size_of(|object| object.pool == pool && !object.totals().used.is_zero())
    }

    /// Returns each pool with its totals.
    pub fn pool_totals(self) -> Vec<(&'a Pool, Totals)> {
        let mut sums = FastMap::<Symbol, Totals>::default();
        if self.is_at_end() {
            sums.extend(self.pools().map(|pool| (pool.name, self.track.tally(pool.name).now)));
        } else {
            for LiveObject { object, .. } in self.objects() {
                sums.entry(object.pool).or_default().replace(None, Some(object));
            }
        }
        let sum = |pool: &Pool| sums.get(&pool.name).copied().unwrap_or_default();
        self.pools().map(|pool| (pool, pool.totals(sum(pool)))).collect()
    }

    pub fn step(&self) -> Option<&'a Step> {
        self.track.step_before(self.position())
    }

    /// Returns the latest reading from NVML and the kernel: the last step's, or else the last
    /// sample's.
    pub fn reading(&self) -> Reading {
        if let Some(step) = self.step() {
            return step.reading;
        }
        let sample = if self.is_at_end() {
            self.track.samples().last()
        } else {
            self.track.sample_at(self.time())
        };
        sample.map(|sample| sample.reading).unwrap_or_default()
    }

    /// Returns the GPU's total memory, or the limit that simulates a smaller GPU.
    pub fn device_total(&self) -> Option<Bytes> {
        let reading = self.reading();
        reading.device_limit.or(reading.device_total).or(self.track.info.device_total)
    }
}

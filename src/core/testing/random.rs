//! Long histories of random allocations.

use crate::model::{
    Address, Bytes, Change, Extent, GIB, Object, ObjectKind, Oom, Pool, Record, RequestedResource,
    Time, TrackInfo,
};
use crate::store::{History, Journal};

fn block(size: Bytes) -> Object {
    Object::backed(ObjectKind::Block, Extent::new(Address::NULL, size))
}

/// Where `random_records` has something happen. Each is the number of a tick.
#[derive(Clone, Copy, Default)]
pub struct Plot {
    pub spike: Option<usize>,
    /// From here on, a request fails every thousand ticks.
    pub failure: Option<usize>,
}

/// Creates, resizes and removes blocks and pools at random. Each event has a time of its own.
pub fn random_records(track: u32, seed: u64, ticks: usize, plot: Plot) -> Vec<Record> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut journal = Journal::new(track, TrackInfo::default());
    let mut live = Vec::<Object>::new();
    let mut spike = None;
    for tick in 0..ticks {
        journal.now = Time(tick as u64 * 1000);
        let size = Bytes(random.u64(1..1 << 30));
        let pool = journal.symbol(&format!("pool {}", tick / 3000));
        let fails = plot.failure.is_some_and(|first| tick >= first && (tick - first) % 1000 == 0);
        match random.usize(..100) {
            _ if plot.spike == Some(tick) => spike = Some(journal.add(block(GIB * 600))),
            _ if spike.is_some() => journal.remove(&spike.take().unwrap()),
            _ if fails => {
                let oom = Oom::new("cuMemAlloc", RequestedResource::Device, Some(size));
                journal.event(Change::Oom(Box::new(oom)));
            }
            0 => {
                let pool = Pool { name: pool, keep: Some(size), ..Pool::default() };
                journal.event(Change::Pool(Box::new(pool)));
            }
            1 => journal.event(Change::PoolGone(pool)),
            2..40 if !live.is_empty() => {
                journal.remove(&live.swap_remove(random.usize(..live.len())));
            }
            40..60 if !live.is_empty() => {
                journal.update(&mut live[0], |object| object.size += size);
            }
            _ if live.len() > 50 => journal.remove(&live.swap_remove(0)),
            _ => live.push(journal.add(Object { pool, ..block(size) })),
        }
    }
    journal.drain().collect()
}

pub fn history_of(records: impl IntoIterator<Item = Record>, most_events: usize) -> History {
    let mut history = History::bounded(most_events);
    history.extend(records);
    history
}

//! Writes a recording of any length, for the benchmarks: `long-recording OUT EVENTS [RANK]`.
//!
//! It repeats an iteration of a real training run, in the small frames that `run` writes. It adds as
//! many live blocks as a large model has, a spike before the middle, and a failure at the end.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::BufWriter;
use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gpumem_core::model::{
    Address, Bytes, Change, Event, EventId, Extent, FastMap, GIB, KIB, Object, ObjectId,
    ObjectKind, Oom, Record, RecordEntry, RequestedResource, Sample, Time,
};
use gpumem_core::store::Track;
use gpumem_core::store::recording::{self, Writer};

const SOURCE: &[u8] = include_bytes!("../../assets/lessons/training.rec.gz");
/// In events. A state that comes again sooner does so within one pass.
const SHORTEST_ITERATION: u64 = 1000;
const MORE_LIVE_BLOCKS: u64 = 5000;
/// As often as the supervisor writes, and as it samples.
const FLUSH_EVERY: Duration = Duration::from_millis(10);
const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const GPU: Bytes = Bytes(80 << 30);
const RANKS_ON_A_HOST: u32 = 8;
/// This rank's spike is higher, and it fails first.
const ODD_RANK: u32 = 5;
const SPARE_ADDRESSES: Address = Address(1 << 40);

/// The last whole iteration: the events between two moments at which the same blocks are alive.
fn iteration(track: &Track) -> Result<Range<EventId>> {
    let hasher = foldhash::quality::FixedState::default();
    let mut state = 0;
    let mut first_seen = FastMap::default();
    let mut found = None;
    for at in track.ids(track.all()) {
        let (old, new) = track.versions(at);
        for object in old.into_iter().chain(new) {
            state ^= hasher.hash_one((object.address, object.size));
        }
        let start = *first_seen.entry(state).or_insert(at + 1);
        if at + 1 - start > SHORTEST_ITERATION {
            found = Some(start..at + 1);
        }
    }
    found.context("the source does not repeat itself")
}

struct Output {
    writer: Writer<BufWriter<File>>,
    now: Time,
    events: u64,
    last_id: NonZeroU32,
    flushed_at: Time,
    sample: Sample,
}

impl Output {
    fn write(&mut self, entry: RecordEntry) -> Result<()> {
        Ok(self.writer.write(&Record { track: 0, entry })?)
    }

    fn event(&mut self, change: Change) -> Result<()> {
        self.events += 1;
        self.write(RecordEntry::Event(Event { time: self.now, change }))?;
        if self.now - self.sample.time >= SAMPLE_EVERY {
            self.sample.time = self.now;
            self.write(RecordEntry::Sample(self.sample.into()))?;
        }
        if self.now - self.flushed_at >= FLUSH_EVERY {
            self.flushed_at = self.now;
            self.writer.flush()?;
        }
        Ok(())
    }

    fn add(&mut self, object: Object) -> Result<ObjectId> {
        self.last_id = self.last_id.checked_add(1).context("there are no more ids")?;
        self.event(Change::Put(Object { id: ObjectId(self.last_id), ..object }))?;
        Ok(ObjectId(self.last_id))
    }

    /// `ids` has the present id of each block that has been made anew, by its address.
    fn repeat(
        &mut self,
        track: &Track,
        events: Range<EventId>,
        ids: &mut FastMap<Address, ObjectId>,
    ) -> Result<()> {
        for (at, event) in track.events(events) {
            self.now = self.now + (track.time_at(at + 1) - track.time_at(at));
            match track.versions(at) {
                (None, Some(new)) => {
                    ids.insert(new.address, self.add(*new)?);
                }
                (Some(old), None) => self.event(Change::Remove(
                    ids.remove(&old.address).unwrap_or(old.id),
                    Default::default(),
                ))?,
                _ => self.event(event.change.clone())?,
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let (path, events, rank) = match &words[..] {
        [path, events] => (path, events.parse::<u64>()?, None),
        [path, events, rank] => (path, events.parse()?, Some(rank.parse::<u32>()?)),
        _ => bail!("usage: long-recording OUT EVENTS [RANK]"),
    };
    let mut source = recording::read(flate2::read::GzDecoder::new(SOURCE))?;
    source.tracks.truncate(1);
    let info = &mut source.tracks[0].info;
    info.rank = rank;
    info.host = rank.map(|rank| format!("node{}", rank / RANKS_ON_A_HOST));
    info.device = Some(rank.unwrap_or(0) % RANKS_ON_A_HOST);
    let track = &source.tracks[0];
    let iteration = iteration(track)?;
    let start = track.time_at(iteration.start);
    let mut output = Output {
        writer: Writer::new(BufWriter::new(File::create(path)?))?,
        now: start,
        events: iteration.start.0,
        last_id: NonZeroU32::try_from(track.end().0 as u32)?,
        flushed_at: start,
        sample: track
            .sample_at(start)
            .copied()
            .unwrap_or(Sample { time: start, reading: Default::default() }),
    };
    for record in source.records() {
        if matches!(
            record.entry,
            RecordEntry::Info(_)
                | RecordEntry::Symbol(_)
                | RecordEntry::Stack(_)
                | RecordEntry::Origin(_)
        ) {
            output.write(record.entry)?;
        }
    }
    for (_, event) in track.events(EventId::FIRST..iteration.start) {
        output.write(RecordEntry::Event(event.clone()))?;
    }
    let plain = |offset: Bytes, size| {
        Object::backed(ObjectKind::Block, Extent::new(SPARE_ADDRESSES + offset, size))
    };
    for number in 0..MORE_LIVE_BLOCKS {
        output.add(plain(KIB * 4 * number, KIB * 4))?;
    }

    let is_odd = rank == Some(ODD_RANK);
    let live_set = track.seek(iteration.start);
    let blocks = track.moment(&live_set).objects().filter(|it| it.object.kind == ObjectKind::Block);
    let newest = *blocks.max_by_key(|it| it.born).context("the source has no blocks")?.object;
    let mut ids = FastMap::default();
    for until in [events * 2 / 5, events - if is_odd { events / 50 } else { 0 }] {
        while output.events < until {
            output.repeat(track, iteration.clone(), &mut ids)?;
        }
        if until < events / 2 {
            let spike = plain(GIB, GIB * if is_odd { 6 } else { 4 });
            let spike = output.add(Object { pool: newest.pool, origin: newest.origin, ..spike })?;
            output.event(Change::Remove(spike, Default::default()))?;
        }
    }
    let oom = Oom {
        device_total: Some(GPU),
        device_free: Some(GPU - track.highest().committed),
        origin: newest.origin,
        ..Oom::new("cuMemAlloc", RequestedResource::Device, Some(GPU - GIB))
    };
    output.event(Change::Oom(oom.into()))?;
    Ok(output.writer.finish()?)
}

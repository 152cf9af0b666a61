//! Variants of a history, as if it had been recorded in another way.

use crate::model::{
    Change, Event, EventId, Object, ObjectKind, OriginId, Record, RecordEntry, Time, TrackInfo,
};
use crate::store::History;

/// What a snapshot shows of blocks from before its history.
#[derive(Clone, Copy, PartialEq)]
pub enum LateStart {
    /// Recording began then, so they have no stacks.
    AfterWarmUp,
    /// Earlier entries were dropped.
    ByMaxEntries,
}

fn history_of(records: impl IntoIterator<Item = Record>) -> History {
    let mut history = History::default();
    history.extend(records);
    history
}

/// A history of one track, without its events before `position`.
pub fn begun_at(history: &History, position: EventId, how: LateStart) -> History {
    let track = &history.tracks[0];
    let live_set = track.seek(position);
    let moment = track.moment(&live_set);
    let mut objects: Vec<_> = moment.objects().map(|alive| *alive.object).collect();
    objects.sort_by_key(|object| (object.kind == ObjectKind::Block, object.address));
    let restated = objects.into_iter().map(|object| match how {
        LateStart::AfterWarmUp => Object { origin: OriginId::default(), ..object },
        LateStart::ByMaxEntries => object,
    });
    let pools = moment.pools().map(|pool| Change::Pool(Box::new(pool.clone())));
    let baseline = (restated.len() > 0).then_some(Change::Baseline(restated.len() as u32));
    let first = pools.chain(baseline).chain(restated.map(Change::Put));
    let first = first.map(|change| Event { time: Time(0), change });
    let events = first.chain(track.events(position..track.end()).map(|(_, event)| event.clone()));
    let others = history.records().filter(|record| !matches!(record.entry, RecordEntry::Event(_)));
    history_of(
        others.chain(events.map(|event| Record { track: 0, entry: RecordEntry::Event(event) })),
    )
}

/// With one more event in its first track, before the one at `position`.
pub fn with_event(history: &History, position: usize, change: Change) -> History {
    let mut records: Vec<_> = history.records().collect();
    let first =
        records.iter().position(|record| matches!(record.entry, RecordEntry::Event(_))).unwrap();
    let event = Event { time: Time(0), change };
    records.insert(first + position, Record { track: 0, entry: RecordEntry::Event(event) });
    history_of(records)
}

pub fn with_info(mut history: History, revise: impl Fn(&mut TrackInfo)) -> History {
    history.tracks.iter_mut().for_each(|track| revise(&mut track.info));
    history
}

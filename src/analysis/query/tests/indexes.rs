//! An index that is advanced step by step must equal one that is built at once.

use std::collections::BTreeSet;

use gpumem_core::model::{EventId, ObjectKind};
use gpumem_core::store::{History, LiveObject, Moment};
use gpumem_core::testing::{Plot, history_of, random_records, seeded};
use itertools::Itertools;
use proptest::prelude::*;

use crate::query::{Delta, Grouping, IncrementalIndex, OwnerRanking, OwnerTotal, holders};

/// Each object by the event that made it, and by its present version. Its address would not do,
/// since a growing track moves its events.
type Versions = BTreeSet<(EventId, String)>;

fn version(alive: LiveObject) -> (EventId, String) {
    (alive.born, format!("{:?}", alive.object))
}

fn key(alive: LiveObject) -> Option<usize> {
    (alive.object.kind == ObjectKind::Block).then_some(alive.born.0 as usize % 5)
}

fn check(index: &mut IncrementalIndex<(Versions, OwnerRanking<usize>)>, moment: Moment) {
    let (versions, ranking) = index.at(moment, |(versions, ranking), delta, alive| {
        match delta {
            Delta::Added => assert!(versions.insert(version(alive))),
            Delta::Removed => assert!(versions.remove(&version(alive))),
        }
        ranking.fold(delta, alive, Grouping::Site, key);
    });
    assert_eq!(*versions, moment.objects().map(version).collect());
    let row = |it: OwnerTotal<usize>| (it.key, it.size, it.count, it.largest.born);
    let at_once: Vec<_> = holders(moment, Grouping::Site, key).into_iter().map(row).collect();
    let (count, advanced) = ranking.holders(moment);
    assert_eq!((count, advanced.map(row).collect()), (at_once.len(), at_once));
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn an_index_follows_any_strides_and_a_jump_back(seed: u64, stride in 1..60usize) {
        let plot = Plot { spike: Some(100), failure: Some(200) };
        let history = history_of(random_records(0, seed, 300, plot), usize::MAX);
        let track = &history.tracks[0];
        let mut index = IncrementalIndex::default();
        for position in track.ids(track.all()).step_by(stride).chain([EventId(track.end().0 / 2), track.end()]) {
            check(&mut index, track.moment(&track.seek(position)));
        }
    }
}

#[test]
fn an_index_stays_right_while_its_track_evicts_events() {
    let plot = Plot { spike: Some(3000), failure: Some(5000) };
    for stride in [37, 1500] {
        let mut history = History::bounded(2000);
        let mut index = IncrementalIndex::default();
        for records in &random_records(0, 3, 8000, plot).into_iter().chunks(stride) {
            history.extend(records);
            check(&mut index, history.tracks[0].latest());
        }
        let track = &history.tracks[0];
        assert!(track.evicted() > 0 && track.detailed_ranges().count() > 1);
        // Each move from one range to the next crosses evicted events.
        for position in track.detailed_ranges().flat_map(|range| [range.start, range.end]) {
            check(&mut index, track.moment(&track.seek(position)));
        }
    }
}

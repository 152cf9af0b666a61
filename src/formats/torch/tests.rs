//! The reader's indexes against plain ways to the same answers, and snapshots written by hand.

use std::collections::BTreeMap;
use std::io::{self, Read};

use gpumem_core::model::{
    Address, Bytes, Extent, MIB, ObjectKind, OriginId, Time, TrackInfo, TrackSource, coalesce,
    subtract,
};
use gpumem_core::store::{History, Journal};
use gpumem_core::testing::{fixture, seeded};
use proptest::prelude::*;

use super::sorted_map::SortedAddressMap;
use super::traces::{CHUNK, EntryChunks, SnapshotEntry};
use super::{PoolId, TorchCacheMirror, TraceAction, TraceEntry, read_snapshot};

/// What is used, what is committed, and the largest idle piece.
type Figures = (Option<Bytes>, Option<Bytes>, Option<Bytes>);

fn figures_from_scratch(history: &History) -> Figures {
    let extents = |kind| -> Vec<_> {
        let objects = history.tracks[0].latest().objects().map(|alive| alive.object);
        objects.filter(|object| object.kind == kind).map(|object| object.extent()).collect()
    };
    let total = |kind| extents(kind).iter().map(|extent| extent.size).sum::<Bytes>();
    let mut runs = extents(ObjectKind::Segment);
    if !extents(ObjectKind::ReservedRange).is_empty() {
        runs = coalesce(runs);
    }
    let idle = subtract(&runs, &coalesce(extents(ObjectKind::Block)));
    let used = total(ObjectKind::Block);
    (Some(used), Some(total(ObjectKind::Segment).max(used)), idle.iter().map(|it| it.size).max())
}

fn random_entry(random: &mut fastrand::Rng, is_expandable: bool) -> TraceEntry {
    use TraceAction::{Alloc, FreeCompleted, FreeRequested, OutOfMemory};
    let (grow, shrink) = if is_expandable {
        (TraceAction::SegmentMap, TraceAction::SegmentUnmap)
    } else {
        (TraceAction::SegmentAlloc, TraceAction::SegmentFree)
    };
    let actions = [Alloc, Alloc, FreeRequested, FreeCompleted, grow, grow, shrink, OutOfMemory];
    let start = Address::NULL + MIB * random.u64(1..80);
    TraceEntry {
        action: random.choice(actions).unwrap(),
        extent: Extent::new(start, MIB * random.u64(..8)),
        stream: 0,
        origin: OriginId::default(),
        pool: PoolId::default(),
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn each_failure_has_the_figures_of_its_moment(seed in any::<u64>()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut journal = Journal::new(0, TrackInfo::new(TrackSource::Snapshot));
        let mut cache = TorchCacheMirror::new(&mut journal, "");
        let mut history = History::default();
        let expandable_from = random.usize(..600);
        for index in 0..400 {
            let entry = random_entry(&mut random, index >= expandable_from);
            let Some(oom) = cache.apply(&mut journal, &entry) else { continue };
            history.extend(journal.drain());
            let state = oom.allocator.unwrap();
            let figures = (state.used, state.committed, state.largest_idle);
            prop_assert_eq!(figures, figures_from_scratch(&history));
        }
    }
}

#[test]
fn the_ordered_map_agrees_with_a_tree_as_it_fills_and_empties() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut ordered = SortedAddressMap::default();
    let mut tree = BTreeMap::new();
    for value in 0..30_000 {
        let key = Address(random.u64(..600));
        let is_filling = value / 5000 % 2 == 0;
        if is_filling && random.u8(..4) > 0 {
            assert_eq!(ordered.insert(key, value), tree.insert(key, value));
        } else {
            assert_eq!(ordered.remove(key), tree.remove(&key));
        }
        let key = Address(random.u64(..600));
        let pair = |(&key, &value): (&Address, &u32)| (key, value);
        let neighbours = [tree.range(..key).next_back(), tree.range(key..).next()];
        assert_eq!(
            ordered.neighbours(key).map(Option::<&_>::copied),
            neighbours.map(|it| it.map(pair))
        );
        assert_eq!(ordered.get(key), tree.get(&key).copied());
        if value % 100 == 0 {
            assert!(ordered.iter().copied().eq(tree.iter().map(pair)));
            assert!(ordered.below(key).copied().eq(tree.range(..key).rev().map(pair)));
        }
    }
}

#[test]
fn a_trace_runs_across_chunks_and_may_go_back() {
    let mut entries = EntryChunks::default();
    for address in 0..2 * CHUNK as u64 + 5 {
        let entry =
            SnapshotEntry { action: None, stream: 0, stack: 0, address, size: 0, time_us: 0 };
        entries.push(entry).unwrap();
    }
    let runs = [3..2 * CHUNK + 2, 1..4, CHUNK..CHUNK + 1];
    let trace = entries.share().trace(&runs).unwrap();
    assert!(trace.iter().map(|raw| raw.address as usize).eq(runs.into_iter().flatten()));
}

#[test]
fn events_keep_the_time_of_day_so_that_ranks_share_a_clock() {
    let history = read_snapshot(&fixture("torch/empty-cache-same-line.pickle")[..]).unwrap();
    let micros = |micros: u64| Time(micros * 1000);
    assert_eq!(history.tracks[0].period(), micros(1798214062210635)..micros(1798214062211810));
}

#[test]
fn only_what_is_missing_of_the_pickle_itself_is_an_error() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    let pickle = fixture("torch/oom-fraction.pickle");
    let half = &pickle[..pickle.len() / 2];
    assert_eq!(read_snapshot(half).unwrap_err().to_string(), "the pickle is cut off");
    assert!(read_snapshot(half.chain(Broken)).unwrap_err().to_string().contains("disk is gone"));
    assert!(read_snapshot(pickle.chain(io::repeat(0))).is_ok());
}

#[test]
fn a_later_protocol_is_rejected_and_not_taken_for_a_log() {
    let mut pickle = fixture("torch/oom-fraction.pickle");
    pickle[1] = 6;
    let error = crate::tests::read(&pickle).unwrap_err();
    assert!(error.to_string().contains("protocol is later than 5"));
}

//! Holds every move against a plain walk over a log that the made-up program keeps of itself.

use fastrand::Rng;
use gpumem_analysis::debug::Direction::{self, Backward, Forward};
use gpumem_analysis::debug::{Breakpoints, Condition, Motion, Search, SearchOutcome};
use gpumem_analysis::query::TrackAnalysis;
use gpumem_core::model::*;
use gpumem_core::store::recording::{EventBudget, Writer};
use gpumem_core::store::{Journal, Track};
use gpumem_core::testing::{history_of, seeded};
use proptest::prelude::*;

use crate::debug::search_stored;
use crate::load::load_file;
use crate::testing::fixture_history;
use crate::{FileContents, LoadProgress};

const MODULES: [&str; 4] = ["", "net.layers.1", "net.layers.1.mlp", "net.layers.12"];

#[derive(Clone, Copy, PartialEq)]
enum Did {
    Alloc,
    Free,
    Oom,
}

/// What the program knows of one of its allocations, frees or OOMs.
struct Entry {
    position: EventId,
    did: Did,
    size: Bytes,
    block: Option<ObjectId>,
    /// Its lines in train.py and in helper.py. Some events have no stack.
    lines: Option<(u32, u32)>,
    module: &'static str,
    used_after: Bytes,
}

/// Segments, retried OOMs and the completions of delayed frees lie between the logged events.
fn program(random: &mut Rng, length: usize) -> (Vec<Record>, Vec<Entry>) {
    let mut journal = Journal::new(0, TrackInfo::new(TrackSource::Snapshot));
    let (mut records, mut log, mut events) = (Vec::new(), Vec::new(), 0);
    let (mut live, mut pending, mut used) = (Vec::<Object>::new(), Vec::new(), Bytes::ZERO);
    let mut place = (1, 1);
    for turn in 0..length as u64 {
        if random.u8(..4) == 0 {
            place = (random.u32(1..5), random.u32(1..3));
        }
        let lines = Some(place).filter(|_| random.u8(..5) > 0);
        let frames = lines.iter().flat_map(|&(outer, inner)| {
            [("get", "/job/helper.py", inner), ("main", "/job/train.py", outer)]
        });
        let frames = frames.map(|(name, file, line)| journal.frame(name, file, line)).collect();
        let origin = journal.origin("", frames);
        let (size, module) = (Bytes(1 << random.u32(8..30)), MODULES[random.usize(..4)]);
        let extent = Extent::new(Address((turn + 1) << 31), size + Bytes(512));
        let done = match random.u8(..20) {
            0 => {
                let recovered = random.bool();
                let oom = Oom { requested: Some(size), origin, recovered, ..Oom::default() };
                journal.event(Change::Oom(Box::new(oom)));
                (!recovered).then_some((Did::Oom, size, None))
            }
            1 => {
                let segment = journal.add(Object::backed(ObjectKind::Segment, extent));
                journal.remove(&segment);
                None
            }
            2 | 3 if let Some((block, origin)) = pending.pop() => {
                journal.free(&block, origin);
                None
            }
            choice if live.len() > 30 || (choice < 12 && !live.is_empty()) => {
                let mut block = live.swap_remove(random.usize(..live.len()));
                if choice == 4 && pending.is_empty() {
                    journal.update(&mut block, |it| it.state = ObjectState::Pending);
                    pending.push((block, origin));
                } else {
                    journal.free(&block, origin);
                }
                used -= block.requested;
                Some((Did::Free, block.requested, Some(block.id)))
            }
            _ => {
                let block = Object::backed(ObjectKind::Block, extent);
                let block = journal.add(Object { requested: size, origin, ..block });
                let module = journal.symbol(module);
                journal.annotate(&block, Annotation { module, ..Annotation::default() });
                live.push(block);
                used += size;
                Some((Did::Alloc, size, Some(block.id)))
            }
        };
        let is_event = |it: &Record| matches!(it.entry, RecordEntry::Event(_));
        records.extend(journal.drain().inspect(|it| events += u64::from(is_event(it))));
        log.extend(done.map(|(did, size, block)| Entry {
            position: EventId(events),
            did,
            size,
            block,
            lines,
            module,
            used_after: used,
        }));
    }
    pending.iter().for_each(|(block, origin)| journal.free(block, *origin));
    records.extend(journal.drain());
    (records, log)
}

fn is_at(condition: &Condition, entry: &Entry) -> bool {
    let is_alloc = entry.did == Did::Alloc;
    match condition {
        Condition::Size(size) => is_alloc && entry.size >= *size,
        Condition::Used(level) => {
            is_alloc && entry.used_after > *level && entry.used_after - entry.size <= *level
        }
        Condition::Line { file, line } => {
            let own = entry.lines.map(|it| if file == "train.py" { it.0 } else { it.1 });
            entry.did != Did::Free && own == Some(*line)
        }
        Condition::Module(_) => is_alloc && MODULES[1..3].contains(&entry.module),
        Condition::Oom => entry.did == Did::Oom,
    }
}

/// Lists each position that a search may stop at, with the breakpoint that it names.
fn stops(search: &Search, log: &[Entry]) -> Vec<(EventId, Option<u32>)> {
    let mut current = None;
    let stop = |entry: &Entry| {
        let is_new_line = entry.lines.is_some_and(|it| current.replace(it) != Some(it));
        let is_reached = match search.motion {
            Motion::Event(least) => entry.size >= least || entry.did == Did::Oom,
            Motion::Line => is_new_line,
            Motion::Large(size) => entry.did == Did::Alloc && entry.size >= size,
            Motion::Birth(id) => (entry.did, entry.block) == (Did::Alloc, Some(id)),
            Motion::Free(id) => (entry.did, entry.block) == (Did::Free, Some(id)),
            Motion::Position(position) => entry.position == position,
            Motion::Phase | Motion::Iteration | Motion::Breakpoint => false,
        };
        let mut heeded = search.breakpoints.iter().filter(|it| match search.motion {
            Motion::Breakpoint => true,
            Motion::Birth(_) => false,
            _ => it.condition == Condition::Oom,
        });
        let hit = heeded.find(|it| is_at(&it.condition, entry)).map(|it| it.number);
        (is_reached || hit.is_some()).then_some((entry.position, hit))
    };
    log.iter().filter_map(stop).collect()
}

fn walked(search: &Search, log: &[Entry], from: EventId) -> Option<(EventId, Option<u32>)> {
    let mut stops = stops(search, log).into_iter();
    match search.direction {
        Forward => stops.find(|it| it.0 > from),
        Backward => stops.rfind(|it| it.0 < from),
    }
}

fn any_search(random: &mut Rng, log: &[Entry]) -> Search {
    let entry = &log[random.usize(..log.len())];
    let block = entry.block.or(log.iter().find_map(|it| it.block)).unwrap();
    let highest = log.iter().map(|it| it.used_after).max().unwrap();
    let mut conditions = [
        Condition::Size(entry.size),
        Condition::Used(entry.used_after),
        Condition::Used(highest - Bytes(1)),
        Condition::Line { file: "train.py".into(), line: random.u32(1..6) },
        Condition::Line { file: "job/helper.py".into(), line: 2 },
        Condition::Module("layers.1".into()),
        Condition::Oom,
    ];
    random.shuffle(&mut conditions);
    let mut breakpoints = Breakpoints::default();
    for condition in conditions.into_iter().take(random.usize(..3)) {
        breakpoints.add(condition);
    }
    let motions = [
        Motion::Event(Bytes::ZERO),
        Motion::Event(entry.size),
        Motion::Line,
        Motion::Large(entry.size),
        Motion::Birth(block),
        Motion::Free(block),
        Motion::Position(entry.position),
        Motion::Breakpoint,
        Motion::Breakpoint,
    ];
    let direction = if random.bool() { Forward } else { Backward };
    Search { motion: random.choice(motions).unwrap(), direction, breakpoints }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn every_move_stops_where_a_walk_does(seed: u64) {
        let mut random = Rng::with_seed(seed);
        let (records, log) = program(&mut random, 400);
        let track = &history_of(records, usize::MAX).tracks[0];
        for _ in 0..100 {
            let (search, from) = (any_search(&mut random, &log), EventId(random.u64(..=track.end().0)));
            let hit = search.run_past_evicted(track, None, search.ids_from(track, from));
            let found = hit.map(|it| (it.position, it.breakpoint));
            prop_assert_eq!(found, walked(&search, &log, from), "{:?} from {:?}", search, from);
        }
    }
}

#[test]
fn a_move_goes_on_through_the_events_that_are_only_on_disk() {
    let mut random = Rng::with_seed(7);
    let (records, log) = program(&mut random, 120_000);
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.as_file()).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap();
    let (budget, progress) = (EventBudget::of(8000), LoadProgress::default());
    let Ok(FileContents::History(history)) = load_file(file.path(), budget, &progress, |_| false)
    else {
        panic!("the recording did not open")
    };
    let (track, mut from_disk) = (&history.tracks[0], 0);
    for _ in 0..40 {
        let (search, from) = (any_search(&mut random, &log), EventId(random.u64(..track.end().0)));
        let ids = search.ids_from(track, from);
        let hit = match search.run(track, None, ids.clone()) {
            SearchOutcome::Found(hit) => Some(hit),
            SearchOutcome::Exhausted => None,
            SearchOutcome::Evicted(evicted) => {
                from_disk += 1;
                let (stored_at, ids) =
                    (track.stored_at.as_ref(), search.starting_at(ids, &evicted));
                search_stored(&search, stored_at.unwrap(), budget, ids, &progress).unwrap()
            }
        };
        let found = hit.map(|it| (it.position, it.breakpoint));
        assert_eq!(found, walked(&search, &log, from), "{search:?} from {from:?}");
    }
    assert!(from_disk > 20);
}

/// Lists the stops of one move that is repeated through a whole track, in the order of the events.
fn repeated(track: &Track, motion: Motion, direction: Direction) -> Vec<EventId> {
    let analysis = TrackAnalysis::of(track);
    let search = Search { motion, direction, breakpoints: Breakpoints::default() };
    let next = |&from: &EventId| {
        Some(
            search.run_past_evicted(track, Some(&analysis), search.ids_from(track, from))?.position,
        )
    };
    let start = if direction == Forward { EventId::FIRST } else { track.end() + 1 };
    let mut stops: Vec<_> = std::iter::successors(Some(start), next).skip(1).collect();
    stops.sort();
    stops
}

#[test]
fn phases_and_iterations_begin_where_the_stage_of_the_events_changes() {
    for name in ["mlp-adamw-plain", "mlp-adamw-accumulate+clip", "gpt_neo-adamw-ondevice+frees"] {
        let history = fixture_history(&format!("training/{name}.pickle.gz"));
        let track = &history.tracks[0];
        let analysis = TrackAnalysis::of(track);
        let (mut last, mut phases, mut iterations) = (None, Vec::new(), Vec::new());
        for id in track.ids(track.all()) {
            let stage = analysis.stage_at(id);
            if std::mem::replace(&mut last, stage) != stage {
                phases.push(id + 1);
                iterations.extend(stage.filter(|it| it.phase == Phase::Forward).map(|_| id + 1));
            }
        }
        assert!(iterations.len() > 1 && phases.len() > 2 * iterations.len(), "{name}");
        for direction in [Forward, Backward] {
            assert_eq!(repeated(track, Motion::Phase, direction), phases, "{name}");
            assert_eq!(repeated(track, Motion::Iteration, direction), iterations, "{name}");
        }
    }
}

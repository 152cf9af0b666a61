use gpumem_core::model::{Bytes, EventId, Phase};
use gpumem_core::store::Track;
use gpumem_core::testing::edits::{LateStart, begun_at};
use gpumem_formats::testing::{TorchRun, fixture_history};

use super::*;
use crate::query::{Grouping, OwnerBands, TrackAnalysis};

fn events(track: &Track) -> impl DoubleEndedIterator<Item = MemoryEvent<'_>> {
    MemoryEvent::among(track, track.all())
}

fn line(file: &str, line: u32) -> Condition {
    Condition::Line { file: file.into(), line }
}

#[test]
fn an_event_says_what_the_allocator_did() {
    let mut run = TorchRun::under(Bytes::mib(100));
    for mebibytes in [60, 60, 20, 70] {
        let block = run.alloc("a.py:1 f", mebibytes);
        run.free(block);
    }
    run.alloc("a.py:2 f", 200);
    let history = run.history();
    let track = &history.tracks[0];
    let actions: Vec<_> = events(track).map(|it| allocator_action(track, &it)).collect();
    let freed = "back to the cache, after 1 event";
    let expected = [
        "asked the driver for 60 MiB",
        freed,
        "served from the cache",
        freed,
        "split a cached block of 60 MiB",
        freed,
        "released its cache (60 MiB), retried, asked the driver for 70 MiB",
        freed,
        "released its cache (70 MiB), retried, failed",
    ];
    assert_eq!(actions, expected);
}

#[test]
fn the_gutter_counts_a_block_under_each_of_its_lines_and_the_ranking_under_one() {
    let mut run = TorchRun::under(Bytes::mib(1000));
    run.alloc("a.py:9 main > a.py:3 f > a.py:3 f > b.py:1 g", 20);
    run.alloc("a.py:9 main > a.py:4 f", 30);
    let freed = run.alloc("a.py:8 main", 40);
    run.free(freed);
    let history = run.history();
    let track = &history.tracks[0];
    let analysis = TrackAnalysis::of(track);
    let bands = OwnerBands::of(track, &analysis, Grouping::Role);
    let lines = FileIndex::new("a.py").line_bytes(track.latest(), &analysis, &bands);
    let totals: Vec<_> = lines.iter().map(|(&line, it)| (line, it.total().0 >> 20)).collect();
    assert_eq!(totals, [(3, 20), (4, 30), (9, 50)]);
    let innermost = |(origin, bytes): (_, Bytes)| {
        (track.names.frames(origin).next().unwrap().line, bytes.0 >> 20)
    };
    let largest: Vec<_> =
        largest_lines(track.latest(), &analysis).into_iter().map(innermost).collect();
    assert_eq!(largest, [(4, 30), (1, 20)]);
}

#[test]
fn the_line_that_calls_backward_is_in_the_stack_of_its_whole_pass() {
    let history = fixture_history("traces/llama-batch-21.rec.gz");
    let track = &history.tracks[0];
    let analysis = TrackAnalysis::of(track);
    let shown_there = events(track).filter(|event| {
        let summary = EventSummary::of(track, &analysis, event);
        matches!(event.action, EventAction::Alloc | EventAction::Oom)
            && summary.phase == Some(Phase::Backward)
            && summary.line.as_deref() == Some("llama_ft.py:47")
    });
    let shown_there: Vec<_> = shown_there.collect();
    assert_eq!(shown_there.last().map(|it| it.action), Some(EventAction::Oom));

    let mut breakpoints = Breakpoints::default();
    breakpoints.add(line("llama_ft.py", 47));
    let search = Search { motion: Motion::Breakpoint, direction: Direction::Forward, breakpoints };
    let next =
        |&from: &EventId| Some(search.within(track, Some(&analysis), from..track.end())?.position);
    let stops: Vec<_> = std::iter::successors(Some(EventId::FIRST), next).skip(1).collect();
    assert_eq!(stops, Vec::from_iter(shown_there.iter().map(|it| it.id + 1)));
}

#[test]
fn a_free_in_a_snapshot_has_a_line_only_if_that_was_recorded() {
    let roles = |name: &str| {
        let history = fixture_history(&format!("training/{name}.pickle.gz"));
        let track = &history.tracks[0];
        let analysis = TrackAnalysis::of(track);
        let in_forward = |it: &MemoryEvent| {
            analysis.stage_at(it.id).is_some_and(|stage| stage.phase == Phase::Forward)
        };
        let free = events(track).rfind(|it| it.action == EventAction::Free && in_forward(it));
        frames_of(track, &analysis, &free.unwrap()).last().map(|frame| frame.role)
    };
    assert_eq!(roles("gpt_neo-adamw-ondevice+frees"), Some(FrameRole::Running));
    assert_eq!(roles("mlp-adamw-plain"), Some(FrameRole::Allocating));
}

#[test]
fn what_was_there_before_a_late_start_is_no_event_but_is_used() {
    let mut run = TorchRun::under(Bytes::mib(1000));
    run.alloc("a.py:1 f", 20);
    run.alloc("a.py:2 f", 30);
    let whole = run.history();
    let first = events(&whole.tracks[0]).next().unwrap().id;
    let history = begun_at(&whole, first + 1, LateStart::ByMaxEntries);
    let track = &history.tracks[0];
    assert_eq!(Vec::from_iter(events(track).map(|it| it.size)), [Some(Bytes::mib(30))]);
    assert_eq!(requested_at(track, position_of_number(track, 0)), Bytes::mib(20));
}

#[test]
fn a_breakpoint_that_cannot_stop_says_why() {
    let history = fixture_history("traces/llama-batch-21.rec.gz");
    let why = |condition: Condition| condition.why_never(&history.tracks[0]).unwrap_or_default();
    assert_eq!(why(line("llama_ft.py", 47)), "");
    assert_eq!(why(line("ft.py", 47)), "no stack has a file ft.py");
    assert!(why(line("llama_ft.py", 900)).contains("the nearest line"));
    assert!(why(Condition::Used(Bytes::mib(1 << 20))).contains("as requested, peaks at"));
    assert!(why(Condition::Module("Block".into())).starts_with("no block has a module Block"));
}

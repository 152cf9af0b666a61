use gpumem_analysis::query::Grouping;
use gpumem_analysis::query::tree::RowState;
use gpumem_core::model::{
    Annotation, Bytes, Change, Event, ObjectKind, Record, RecordEntry, Symbol,
};
use gpumem_core::testing::{Plot, history_of, random_records};
use gpumem_formats::testing::fixture_history;

use crate::app::*;
use crate::testing::{explorer, opened, press, press_in, run_jobs, screen_text};

fn llama() -> App {
    opened(fixture_history("traces/llama-batch-21.rec.gz"))
}

/// Returns each row at this depth as its label and its size or change.
fn rows(app: &App, depth: usize) -> Vec<String> {
    let at_depth = app.tree.rows().iter().filter(|row| row.depth == depth);
    at_depth.map(|row| format!("{} {}", row.label, row.now.format_change(row.before))).collect()
}

fn labels(app: &App) -> Vec<&str> {
    app.tree.rows().iter().map(|row| row.label.as_str()).collect()
}

#[test]
fn a_few_keys_lead_from_a_role_to_one_block_and_its_whole_stack() {
    let mut app = llama();
    press_in(&mut app, "7j\nj\n");
    let row = app.tree.chosen().unwrap();
    assert_eq!(
        (row.state, row.blocks, row.now.to_string()),
        (RowState::Leaf, 1, "20.5 GiB".into())
    );
    let screen = screen_text(&app, 100, 30);
    assert!(screen.contains("loss_utils.py:40 fixed_cross_entropy"), "{screen}");
    assert!(!screen.contains("_call_impl"), "{screen}");

    press_in(&mut app, "\n");
    let screen = screen_text(&app, 100, 30);
    for frame in ["functional.py:3504 cross_entropy", "_call_impl", "llama_ft.py:82 <module>"] {
        assert!(screen.contains(frame), "{frame} is not in\n{screen}");
    }
    press_in(&mut app, "\x1b\x08\x08");
    let row = app.tree.chosen().unwrap();
    assert_eq!((row.label.as_str(), row.state), ("llama_ft.py:45 train", RowState::Closed));
}

#[test]
fn the_tree_turns_over_and_keeps_its_totals() {
    let mut app = llama();
    press_in(&mut app, "7");
    let roles = rows(&app, 0);
    assert_eq!(roles[..2], ["activation +90.9 GiB", "temporary +20.5 GiB"]);
    press_in(&mut app, "v");
    assert_eq!(rows(&app, 0), roles);
    assert_eq!(rows(&app, 1)[0], "modeling_llama.py:175 forward ‹ llama_ft.py:45 +31.5 GiB");
}

#[test]
fn every_open_row_is_the_sum_of_its_children_under_every_grouping() {
    let mut app = llama();
    let used = app.moment().unwrap().totals().used;
    // A search opens every row, and every label has a letter.
    press_in(&mut app, "7/a\n");
    for keys in ["", "g", "g", "v", "g", "g"] {
        press_in(&mut app, keys);
        let rows = app.tree.rows();
        assert!(rows.len() > 700);
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.state == RowState::Open) {
            let below = rows[index + 1..].iter().take_while(|below| below.depth > row.depth);
            let children = below.filter(|below| below.depth == row.depth + 1);
            assert_eq!(children.map(|child| child.now).sum::<Bytes>(), row.now, "{}", row.label);
        }
        let tops: Bytes = rows.iter().filter(|row| row.depth == 0).map(|row| row.now).sum();
        assert_eq!(tops.to_string(), used.to_string());
    }
}

#[test]
fn a_search_looks_at_the_whole_stack_and_escape_ends_it() {
    let mut app = llama();
    press_in(&mut app, "7/CROSS_entropy\n");
    assert_eq!(rows(&app, 0)[0], "activation +20.5 GiB");
    assert!(!labels(&app).contains(&"parameter"));
    press_in(&mut app, "/torch/optim\n");
    assert_eq!(rows(&app, 0), ["optimizer +4.6 GiB"]);
    press_in(&mut app, "/no such thing\n");
    assert!(screen_text(&app, 100, 24).contains("No block has that text"));
    press_in(&mut app, "\x1b");
    assert_eq!((app.view, rows(&app, 0)[0].as_str()), (View::Sites, "activation +90.9 GiB"));
}

#[test]
fn rows_sort_by_size_count_age_and_name_and_the_choice_follows() {
    let mut explorer = explorer(|_| {});
    press(&mut explorer, ":alloc c 2GiB; alloc a 1GiB; alloc b 3GiB\n7j");
    assert_eq!(labels(&explorer.app), ["b", "c", "a"]);
    press(&mut explorer, "oo");
    assert_eq!(labels(&explorer.app), ["c", "a", "b"]);
    press(&mut explorer, "o");
    assert_eq!(labels(&explorer.app), ["a", "b", "c"]);
    assert_eq!(explorer.app.tree.chosen().unwrap().label, "c");

    let mut app = llama();
    press_in(&mut app, "7o");
    let counts = app.tree.rows().iter().filter(|row| row.depth == 0).map(|row| row.blocks);
    assert_eq!(counts.take(3).collect::<Vec<_>>(), [312, 292, 146]);
}

#[test]
fn a_mark_shows_what_grew_and_what_went_also_across_runs() {
    let mut explorer = explorer(|_| {});
    press(&mut explorer, ":alloc kept 1GiB; alloc gone 2GiB\nm:free gone; alloc new 3GiB\n7");
    assert_eq!(rows(&explorer.app, 0), ["new +3.0 GiB", "gone -2.0 GiB"]);
    press(&mut explorer, ":restart; alloc kept 1GiB; alloc gone 6GiB\n");
    assert_eq!(rows(&explorer.app, 0), ["gone +4.0 GiB"]);
}

#[test]
fn a_block_that_was_replaced_by_its_like_is_no_change() {
    let mut explorer = explorer(|_| {});
    press(&mut explorer, ":pool p; alloc a 1GiB pool=p; alloc b 2GiB pool=p\nm");
    press(&mut explorer, ":free b; alloc b 2GiB pool=p; free a\n7g");
    let top = &explorer.app.tree.rows()[0];
    assert_eq!((rows(&explorer.app, 0), top.blocks), (vec!["p -1.0 GiB".into()], 1));
    assert!(screen_text(&explorer.app, 80, 24).contains("Block, alive only at the mark"));
}

#[test]
fn a_mark_stays_when_its_track_is_evicted_while_another_is_on_show() {
    let [mut marked, other] = [0, 1].map(|track| random_records(track, 1, 9000, Plot::default()));
    let later = marked.split_off(1500);
    let mut app = App::new(AppMode::Follow);
    app.history = history_of(marked, 2000).into();
    press_in(&mut app, "m");
    let mark = app.cursor.mark().unwrap();
    app.update(AppMessage::Records(other));
    press_in(&mut app, ">");
    app.update(AppMessage::Records(later));
    let track = &app.history.tracks[0];
    assert!(track.first_evicted().is_some_and(|first| first < mark.position));
    assert!(track.has_detail(mark.position));
    assert_eq!((app.cursor.track_number(), app.cursor.mark()), (1, Some(mark)));
}

fn groupings(app: &mut App) -> Vec<Grouping> {
    let mut seen = Vec::new();
    while !seen.contains(&app.owners.grouping()) {
        seen.push(app.owners.grouping());
        press_in(app, "g");
    }
    seen
}

#[test]
fn only_the_groupings_that_a_track_has_are_offered() {
    use Grouping::*;
    assert_eq!(groupings(&mut llama()), [Role, Site, Pool]);
    let mut explorer = explorer(|_| {});
    press(&mut explorer, ":alloc a 1GiB\n");
    assert_eq!(groupings(&mut explorer.app), [Name]);
    press(&mut explorer, ":pool p; stream s; alloc b 1GiB pool=p stream=s; other x 1GiB\n");
    assert_eq!(groupings(&mut explorer.app), [Name, Pool, Stream, Process]);
}

#[test]
fn a_long_track_keeps_its_colours_until_it_has_been_regrouped() {
    let mut history = fixture_history("traces/train.rec.gz");
    let block =
        |event: &&Event| matches!(event.change, Change::Put(it) if it.kind == ObjectKind::Block);
    let again = history.tracks[0]
        .events(history.tracks[0].all())
        .map(|(_, event)| event)
        .rfind(block)
        .unwrap()
        .clone();
    let record = Record { track: 0, entry: RecordEntry::Event(again) };
    history.extend(std::iter::repeat_n(record, 1_000_000));
    let mut app = opened(history);
    let effects = press_in(&mut app, "gg");
    assert_eq!(effects.len(), 1);
    assert!(screen_text(&app, 160, 40).contains("Regrouping by pool"));
    // What was asked for first is no longer wanted.
    let effects = run_jobs(&mut app, effects);
    assert_eq!((app.owners.grouping(), effects.len()), (Grouping::Role, 1));
    run_jobs(&mut app, effects);
    assert_eq!((app.owners.grouping(), app.owners.pending_grouping()), (Grouping::Pool, None));
}

#[test]
fn other_processes_are_named_under_their_grouping() {
    let mut app = opened(fixture_history("traces/two-ranks-one-card.rec.gz"));
    press_in(&mut app, "7ggg");
    assert!(rows(&app, 0).contains(&"python 1385 +43.2 GiB".into()), "{:?}", rows(&app, 0));
    press_in(&mut app, "1");
    let screen = screen_text(&app, 120, 30);
    assert!(screen.contains(" python 1385 █"), "{screen}");
    // The recording's own split counts a block that was being allocated as context.
    assert!(screen.contains("Other processes hold 43.2 GiB"), "{screen}");
    // At its end, the GPU is as the process last saw it, and not as it was afterwards.
    app.update(AppMessage::Act(UserAction::Latest));
    press_in(&mut app, "5");
    let screen = screen_text(&app, 120, 30);
    assert!(screen.contains(" 1386 python "), "{screen}");
}

#[test]
fn blocks_group_by_the_module_that_a_source_states() {
    let mut history = fixture_history("traces/llama-batch-21.rec.gz");
    let run = gpumem_analysis::diagnose::main_track(&history).unwrap();
    let track = &history.tracks[run];
    let live_set = track.seek(track.first_failure().unwrap().0);
    let largest = gpumem_analysis::query::largest_blocks(track.moment(&live_set))[0].object.id;
    let module = Symbol(track.names.symbols().len() as u32 + 1);
    let note = Box::new(Annotation { module, ..Annotation::default() });
    for entry in [RecordEntry::Symbol("lm_head".into()), RecordEntry::Annotation(largest, note)] {
        history.apply(Record { track: run as u32, entry });
    }
    let mut app = opened(history);
    press_in(&mut app, "7g");
    assert_eq!(rows(&app, 0)[1], "lm_head +20.5 GiB");
}

#[test]
fn a_frame_shows_its_source_once_the_file_has_been_read() {
    let history = fixture_history("traces/llama-batch-21.rec.gz");
    let folder = tempfile::tempdir().unwrap();
    let text = "def train(): pass\r\n".repeat(44) + "    loss = model(**batch).loss\x1b[2J\r\n";
    std::fs::write(folder.path().join("llama_ft.py"), text + &"pass\r\n".repeat(44)).unwrap();
    let mut app = App::new(AppMode::Replay);
    app.sources.folders = vec![folder.path().into()];
    let mut effects = app.update(AppMessage::Loaded(history.into()));
    effects.extend(press_in(&mut app, "7"));
    crate::testing::finish_jobs(&mut app, effects);
    assert!(screen_text(&app, 100, 40).contains("loss = model(**batch).loss\u{fffd}[2J"));
    let asked_again = press_in(&mut app, "17");
    assert!(asked_again.is_empty());
}

#[test]
fn a_tree_of_very_many_blocks_comes_later_and_never_passes_for_another_moments() {
    use gpumem_core::model::{Address, Extent, MIB, Object, ObjectKind, TrackInfo};
    const BLOCKS: usize = 30_000;
    let mut journal = gpumem_core::store::Journal::new(0, TrackInfo::for_prediction());
    for _ in 0..BLOCKS {
        journal.add(Object::backed(ObjectKind::Block, Extent::new(Address::NULL, MIB)));
    }
    let mut app = App::new(AppMode::Replay);
    let history = gpumem_core::testing::history_of(journal.drain(), usize::MAX);
    let mut effects = app.update(AppMessage::Loaded(history.into()));
    assert!(app.overview_tree.is_rebuilding());
    assert!(app.update(AppMessage::Act(UserAction::Step(-1))).is_empty());
    for (blocks, is_behind) in [(BLOCKS, true), (BLOCKS - 1, false)] {
        effects = run_jobs(&mut app, effects);
        assert_eq!(app.overview_tree.rows()[0].blocks, blocks);
        assert_eq!(app.overview_tree.is_rebuilding(), is_behind);
        let screen = crate::testing::screen_text(&app, 200, 60);
        assert_eq!(screen.contains("being added up"), is_behind);
    }
}

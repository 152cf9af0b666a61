//! The Step view, on a file and on a program whose stops are made up.

use gpumem_analysis::debug::{DebugRequest, Motion};
use gpumem_core::model::{
    Bytes, ProgramStop, Record, RecordEntry, RecordedSource, StopReason, Variable, VariableList,
};
use gpumem_core::store::History;
use gpumem_formats::source::checksum;
use gpumem_formats::testing::TorchRun;

use super::*;
use crate::app::{AppMode, Effect, ProgramTerminal};
use crate::testing::{finish_jobs, press_in};

const TRAIN: &str = "def expand(x):
    return x.repeat(8, 1)

def main():
    weights = load()
    for x in batches():
        wide = expand(x)
        loss = wide.sum()

main()
";

fn history() -> History {
    let mut run = TorchRun::under(Bytes::mib(2000));
    let stack = |rest| format!("/gone/train.py:10 <module> > /gone/train.py:{rest}");
    run.alloc(&stack("5 main"), 100);
    for rows in [40, 80, 60] {
        let x = run.alloc(&stack("6 main"), rows);
        let wide = run.alloc(&stack("7 main > /gone/train.py:2 expand"), 8 * rows);
        let loss = run.alloc(&stack("8 main"), 2);
        run.free([x, wide, loss].into_iter().flatten());
    }
    let mut history = run.history();
    let source = RecordedSource {
        variables: Vec::new(),
        path: "/gone/train.py".into(),
        checksum: Some(checksum(TRAIN)),
        text: None,
    };
    history.apply(Record { track: 0, entry: RecordEntry::Source(source.into()) });
    history
}

/// `debug` on the file, beside a checkout that has this text.
fn debugging(text: &str) -> (App, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("train.py"), text).unwrap();
    let mut app = App::new(AppMode::Replay);
    app.sources.folders = vec![folder.path().into()];
    app.start_debugging();
    let effects = app.update(AppMessage::Loaded(Box::new(history())));
    finish_jobs(&mut app, effects);
    (app, folder)
}

fn after(app: &mut App, keys: &str) -> String {
    let effects = press_in(app, keys);
    finish_jobs(app, effects);
    screen_text(app, 120, 40)
}

fn row<'a>(screen: &'a str, words: &str) -> &'a str {
    screen.lines().find(|it| it.contains(words)).unwrap_or_else(|| panic!("no {words}: {screen}"))
}

#[test]
fn two_keys_lead_to_the_line_that_made_the_peak() {
    let (mut app, _folder) = debugging(TRAIN);
    let peak = after(&mut app, "^");
    assert!(row(&peak, "the peak").contains("822.0 MiB used"));
    assert!(row(&peak, "loss = wide.sum()").contains('▶'));
    snapshot("step", &app);
    let largest = after(&mut app, "l");
    assert!(largest.contains("holds the most, 640.0 MiB"), "{largest}");
    assert!(row(&largest, "x.repeat(8, 1)").contains('▸'));
    assert!(row(&after(&mut app, "l"), "weights = load()").contains('▸'));
    assert!(row(&after(&mut app, "lll"), "loss = wide.sum()").contains('▶'));
}

#[test]
fn a_key_goes_where_its_command_does() {
    for (keys, commands) in [
        ("]]][", "step 3; back"),
        ("nnnN", "next 3; back line"),
        ("aaaA", "next large 3; back large"),
        ("]]f", "step 2; free"),
        ("]]fo", "step 2"),
        ("#9\n", "goto 9"),
        ("^", "peak"),
        ("zz]]]]", "hide 16MiB; step 4"),
        ("bs320M\n  \x08", "break size >= 320MiB; continue"),
    ] {
        let [by_keys, typed] = [keys, &format!(":{commands}\n")].map(|keys| {
            let mut app = debugging(TRAIN).0;
            after(&mut app, keys);
            app.position()
        });
        assert_eq!(by_keys, typed, "{commands}");
        assert!(typed > debugging(TRAIN).0.position(), "{commands}");
    }
}

#[test]
fn a_breakpoint_is_set_on_the_chosen_line_and_named_when_it_stops() {
    let (mut app, _folder) = debugging(TRAIN);
    assert!(row(&after(&mut app, "]jjbb"), "wide = expand(x)").contains('●'));
    let stopped = after(&mut app, "  ");
    assert!(stopped.contains("breakpoint 2: train.py:7") && row(&stopped, "▶ ").contains("640.0"));
    assert!(!after(&mut app, "ubb").contains('●'));
    assert!(after(&mut app, " ").contains("No later event is at a breakpoint."));
}

#[test]
fn the_text_of_a_changed_file_is_not_shown_and_none_is_exported() {
    let changed = after(&mut debugging(&TRAIN.replace('8', "2")).0, "^");
    assert!(changed.contains("has changed since the run") && !changed.contains("repeat"));
    assert!(row(&changed, "in expand").contains("640.0 MiB"));

    let (mut app, _folder) = debugging(TRAIN);
    assert!(after(&mut app, "^").contains("repeat"));
    assert!(!app.for_export(|app| screen_text(app, 120, 40)).contains("repeat"));
}

#[test]
fn the_overview_says_what_the_current_event_was() {
    let overview = after(&mut debugging(TRAIN).0, "]]]1");
    assert!(row(&overview, "alloc +320.0 MiB").contains("train.py:2"));
}

#[test]
fn it_is_drawn_at_any_size() {
    let mut app = opened(fixture_history("traces/llama-batch-21.rec.gz"));
    after(&mut app, "e[");
    for (width, height) in itertools::iproduct!((1..220).step_by(13), (1..64).step_by(3)) {
        let screen = screen_text(&app, width, height);
        assert!(screen.contains("Events") || width < 80 || height < 24, "{screen}");
    }
}

/// Gives a live screen some records. Returns what it then asks of the program.
fn receive(app: &mut App, entry: RecordEntry) -> Vec<DebugRequest> {
    requests(app.update(AppMessage::Records(vec![Record { track: 0, entry }])))
}

fn requests(effects: Vec<Effect>) -> Vec<DebugRequest> {
    let request = |it| if let Effect::Debug(request) = it { Some(request) } else { None };
    effects.into_iter().filter_map(request).collect()
}

#[test]
fn a_live_program_moves_only_beyond_its_history_and_one_key_at_a_time() {
    let mut app = App::new(AppMode::Run);
    app.program = Some(ProgramTerminal::new(80, 24));
    app.start_debugging();
    app.update(AppMessage::Records(history().records().collect()));
    let position = app.track().unwrap().end();
    let reason = StopReason::Moved;
    let stop =
        ProgramStop { track: 0, position, reason, waiting: 1, processes: 2, variables: None };
    let news = |stop: &ProgramStop| RecordEntry::Stop(Some(Box::new(stop.clone())));
    assert_eq!(receive(&mut app, news(&stop)), [DebugRequest::Variables]);

    let weights =
        Variable { name: "weights".into(), bytes: Bytes::mib(100), ..Variable::default() };
    let variables = Some(VariableList { variables: vec![weights], ..VariableList::default() });
    let listed = ProgramStop { variables, ..stop };
    receive(&mut app, news(&listed));
    let screen = screen_text(&app, 80, 24);
    assert!(row(&screen, "weights").contains("100.0 MiB"));
    assert!(screen.contains("1 of 2 processes here wait. NCCL aborts"));

    assert_eq!(requests(press_in(&mut app, "[[]")), []);
    assert!(screen_text(&app, 80, 24).contains("Looking back"));
    let asked = requests(press_in(&mut app, "]nn"));
    assert!(
        matches!(&asked[..], [DebugRequest::Run { search, .. }] if search.motion == Motion::Line)
    );
    // News of the last stop does not pass for the next one.
    assert_eq!(receive(&mut app, news(&listed)), []);
    assert!(screen_text(&app, 80, 24).contains("Running to the next line"));
}

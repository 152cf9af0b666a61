//! `debug` on live programs. tests/pytorch/ tries modules, backward passes and threads.

use nix::sys::signal::Signal;

use super::*;

const SOURCE: &str = include_str!("../../programs/stepped.c");
const WHOLE_RUN: &str = "1234 done";

fn line_of(comment: &str) -> usize {
    1 + SOURCE.lines().position(|line| line.ends_with(comment)).unwrap()
}

fn with_program() -> Place {
    let (place, driver) = (Place::with_standins(), format!("{}/libcuda.so.1", STANDINS.display()));
    place.write("stepped.c", SOURCE);
    let mut compiler = place.command("cc", &["-g", "-o", "stepped", "stepped.c", &driver]);
    assert!(compiler.status().unwrap().success());
    place
}

fn rows(outcome: &Outcome) -> Vec<Value> {
    outcome.out.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn column(rows: &[Value], field: &str) -> Vec<String> {
    rows.iter().map(|row| row[field].to_string().replace('"', "")).collect()
}

/// The screen of a program that waits in its second round.
fn stopped(place: &Place) -> Terminal {
    let mut screen = place.terminal(&["debug", "--", "./stepped", "progress"]);
    screen.shows("Stopped before its first allocation").press(":break size >= 200MiB\r");
    screen.shows("Set breakpoint 2").press(" ").shows("Stopped · breakpoint 2");
    assert_eq!(place.read("progress"), "1");
    screen
}

fn only_child(pid: u32) -> u32 {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let children = tasks.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok());
    children.collect::<String>().trim().parse().unwrap()
}

#[test]
fn a_live_program_stops_where_its_recording_does() {
    let place = with_program();
    let scratch = line_of("// scratch");
    for (commands, mebibytes) in [
        ("step 4; back".into(), vec![10, 100, 100, 10, 100]),
        ("step; next; free; birth".into(), vec![10, 100, 100, 100]),
        ("break size >= 300MiB; continue; continue".into(), vec![300, 400]),
        ("break used > 230MiB; c; c; rc".into(), vec![300, 400, 300]),
        (format!("break stepped.c:{scratch}; c; c; delete; break oom; c"), vec![100, 200, 1 << 20]),
        ("hide 150MiB; step 3".into(), vec![200, 200, 300]),
        ("goto 5; step".to_owned(), vec![200, 200]),
    ] {
        let words = ["debug", "--json", "-x", &commands];
        let live =
            place.run(&[&words[..], &["--force", "--record", "r.rec", "--", "./stepped"]].concat());
        assert_eq!(live.code, Some(5), "{}", live.err);
        assert!(live.out.contains("no room for 1048576 MiB\n"));
        let sizes: Vec<_> = mebibytes.iter().map(|it| (it * MIB).to_string()).collect();
        assert_eq!(column(&rows(&live), "bytes"), sizes, "{commands}");
        assert_eq!(rows(&live), place.run(&[&words[..], &["r.rec"]].concat()).rows(), "{commands}");
    }
}

#[test]
fn a_stopped_program_goes_on_however_the_screen_ends() {
    for ending in [None, Some(Signal::SIGKILL), Some(Signal::SIGHUP)] {
        let place = with_program();
        let mut screen = stopped(&place);
        assert!(screen.text().contains("unsigned long long address"), "{}", screen.text());
        match ending {
            Some(ending) => signal(screen.pid(), ending),
            None => drop(screen.press("q")),
        }
        eventually("the program's end", || place.read("progress") == WHOLE_RUN);
    }
}

#[test]
fn a_stopped_program_goes_on_when_its_supervisor_is_killed() {
    let place = with_program();
    let screen = stopped(&place);
    // The leader of the program's terminal stands between the two.
    signal(only_child(only_child(screen.pid())), Signal::SIGKILL);
    eventually("the program's end", || place.read("progress") == WHOLE_RUN);
}

#[test]
fn a_breakpoint_in_one_process_stops_the_others() {
    let source = "import jax, os, sys, time
if os.fork():
    while not os.path.exists('over'):
        jax.Array(2**20); print('.', end='', file=open('ticks', 'a')); time.sleep(0.01)
    sys.exit(os.wait()[1])
while not os.path.exists('ticks'): time.sleep(0.01)
jax.Array(2**28)
open('over', 'w')";
    let place = with_frameworks();
    let mut screen = place.terminal(&["debug", "--", "python3", "-c", source]);
    screen.shows("Stopped").press(":break size >= 256MiB; continue\r").shows("breakpoint 2");
    screen.shows("2 of 2 processes here wait");
    let ticks = place.read("ticks");
    screen.press("[").shows("Looking back");
    assert_eq!(place.read("ticks"), ticks);
    screen.press("  ").shows("Exited with 0");
}

#[test]
fn under_run_space_stops_the_program_and_ctrl_c_still_reaches_it() {
    let source = "import jax, time
try:
    while True: held = jax.Array(2**24); print('round', flush=True); time.sleep(0.01)
except KeyboardInterrupt: raise SystemExit(7)";
    let place = with_frameworks();
    let mut screen = place.terminal(&["run", "--", "python3", "-c", source]);
    screen.shows("16.0 MiB").press("e").shows("Running").press(" ").shows("Stopped");
    screen.shows("held").press("\x03").shows("Exited with 7");
}

#[test]
fn at_an_oom_the_variables_of_the_failing_frame_come_first() {
    let source = "import cupy
class Batch: __slots__ = ('data',)
batch = Batch(); batch.data = cupy.ndarray(2**22)
def step():
    scores = cupy.ndarray(2**20)
    cupy.ndarray(2**40)
try: step()
except MemoryError: print('caught')";
    for python in pythons("TEST_PYTHONS") {
        let commands = "break oom; continue; variables";
        let place = with_frameworks();
        let outcome = place.run(&["debug", "--json", "-x", commands, "--", &python, "-c", source]);
        assert!(outcome.code == Some(0) && outcome.out.ends_with("caught\n"), "{}", outcome.err);
        let [failure, list] = &rows(&outcome)[..] else { panic!("{}", outcome.out) };
        assert_eq!(failure["action"], "oom");
        if !list["note"].to_string().contains("without the GIL") {
            let variables = list["variables"].as_array().unwrap();
            assert_eq!(column(variables, "name"), ["scores", "batch.data"], "{python}");
            assert_eq!(column(variables, "bytes"), [MIB, 4 * MIB].map(|it| it.to_string()));
        }
    }
}

#[test]
fn source_travels_only_when_it_is_asked_for() {
    let place = with_program();
    place.run(&["run", "--record", "bare.rec", "--", "./stepped"]);
    place.run(&["run", "--record", "full.rec", "--record-source", "--", "./stepped"]);
    for format in ["jsonl", "markdown", "recording"] {
        let exported = place.run(&["export", "bare.rec", "--to", format, "-o", format]);
        assert!(exported.code == Some(0) && !place.read(format).contains("no room"), "{format}");
    }
    place.terminal(&["debug", "bare.rec"]).shows("room for %zu");
    std::fs::remove_file(place.path("stepped.c")).unwrap();
    for file in ["bare.rec", "recording"] {
        place.terminal(&["debug", file]).shows("was not found");
    }
    place.terminal(&["debug", "full.rec"]).shows("room for %zu");
}

#[test]
fn wrong_usage_starts_no_program() {
    let place = with_program();
    place.write("train.py", "print(1)");
    for (words, cause) in [
        (&["-x", "brake oom", "--", "./stepped", "progress"][..], "did you mean `break`?"),
        (&["--", "./stepped", "progress"], "needs a terminal"),
        (&["-x", "step", "train.py"], "put -- before it"),
        (&["-x", "step", "--track", "99", &fixture("job")], "its tracks are 1 "),
    ] {
        let outcome = place.run(&[&["debug"], words].concat());
        assert!(outcome.code == Some(2) && outcome.err.contains(cause), "{}", outcome.err);
    }
    assert_eq!(place.read("progress"), "");
}

#[test]
fn a_process_is_named_after_the_program_that_its_launcher_becomes() {
    let (place, launcher) = (with_program(), "sleep 0.3; exec ./stepped");
    place.terminal(&["debug", "--", "sh", "-c", launcher]).shows("STOPPED  stepped");
}

#[test]
fn no_stop_is_lost_when_processes_reach_a_breakpoint_together() {
    let commands = format!("break size >= 100MiB{}", "; continue".repeat(13));
    let three = "./stepped & ./stepped & ./stepped; wait";
    let place = with_program();
    let outcome = place.run(&["debug", "--json", "-x", &commands, "--", "sh", "-c", three]);
    let mut expected = vec!["alloc"; 12];
    expected.push("end");
    assert_eq!(column(&rows(&outcome), "action"), expected, "{}", outcome.err);
}

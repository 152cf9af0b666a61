//! The traced program behaves as it does untraced.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;

use super::*;

#[test]
fn the_program_keeps_its_arguments_streams_status_and_sitecustomize() {
    let place = Place::new().with("PYTHONPATH", ".");
    place.write("sitecustomize.py", "print('mine')");
    let outcome = place.feed(
        &[
            "run",
            "--",
            "python3",
            "-c",
            "import sys; print(sys.argv[1:], input()); sys.exit(7)",
            "--json",
            "a b",
        ],
        "typed\n",
    );
    assert_eq!((outcome.code, outcome.out.as_str()), (Some(7), "mine\n['--json', 'a b'] typed\n"));
    assert_eq!(place.run(&["run", "--", "no-such-program"]).code, Some(127));
}

#[test]
fn sigterm_reaches_the_program_and_still_leaves_a_report_and_a_recording() {
    let place = Place::with_standins();
    let mut run = place
        .command(
            PROGRAM,
            &["run", "--record", "r.rec", "--", "python3", CASES, "hold", "64", "600"],
        )
        .spawn()
        .unwrap();
    BufReader::new(run.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    signal(run.id(), Signal::SIGTERM);
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGTERM));
    assert!(String::from_utf8_lossy(&output.stderr).contains("No request failed"));
    assert_eq!(
        place.run(&["explain", "r.rec", "--json"]).last()["figures"]["final_used"],
        64 * MIB
    );
}

#[test]
fn on_a_terminal_the_program_has_a_pane_and_the_screen_stays() {
    let place = Place::new();
    let mut screen = place.terminal(&[
        "run",
        "--",
        "sh",
        "-c",
        "test -t 0 && echo ready; read word; echo got-$word; exit 3",
    ]);
    screen.shows("ready").press("ihello\r").shows("got-hello").shows("exited with 3");
    assert_eq!(screen.press("q").ends(), 3);
    screen.shows("got-hello");
}

#[test]
fn the_program_runs_on_after_the_screen_is_killed_or_stopped() {
    for ending in [Signal::SIGKILL, Signal::SIGSTOP] {
        let place = Place::with_standins();
        let script = format!(
            "echo ready; until test -e go; do sleep 0.02; done; seq 200000; \
             python3 {CASES} fill_the_card; echo done > end"
        );
        let mut screen = place.terminal(&["run", "--record", "r.rec", "--", "sh", "-c", &script]);
        signal(screen.shows("ready").pid(), ending);
        place.write("go", "");
        eventually("the program's end", || place.read("end") == "done\n");
        eventually("its verdict", || {
            place.run(&["explain", "r.rec", "--json"]).last()["cause"] == "device-full"
        });
    }
}

#[test]
fn on_a_terminal_a_child_in_the_background_outlives_its_script() {
    let place = Place::new();
    let script = "(until test -e go; do sleep 0.02; done; echo late; echo alive > end) &";
    let mut screen = place.terminal(&["run", "--", "sh", "-c", script]);
    assert_eq!(screen.shows("exited with 0").press("q").ends(), 0);
    place.write("go", "");
    eventually("the child's end", || place.read("end") == "alive\n");
}

#[test]
fn inside_another_run_the_inner_one_traces() {
    let inner = [PROGRAM, "run", "--json", "--", "python3", CASES, "fill_the_card"];
    let outcome = Place::with_standins().run(&[&["run", "--"], &inner[..]].concat());
    assert_eq!(outcome.code, Some(0), "{}", outcome.err);
    let inner_report = outcome.err.lines().next().unwrap();
    assert_eq!(serde_json::from_str::<Value>(inner_report).unwrap()["cause"], "device-full");
}

/// Traces a program that takes 64 MiB, prints and exits with 7, after a shell has run `setup`.
fn report_after(setup: &str) -> Value {
    let program = format!("python3 {CASES} hold 64 0 && exit 7");
    let script = format!("{setup}; exec {PROGRAM} run --json -- bash -c '{program}'");
    let output = Place::with_standins().command("bash", &["-c", &script]).output().unwrap();
    let outcome = Outcome::of(output);
    assert_eq!((outcome.code, outcome.out.as_str()), (Some(7), "holding\n"), "{}", outcome.err);
    report_of(&outcome)
}

#[test]
fn a_limit_on_file_size_costs_the_trace_and_not_the_program() {
    // In KiB: too little for the library, and enough for that but not for a ring.
    for (limit, note) in [(8, "`ulimit -f` is too low"), (12_000, "no room for its 16 MiB ring")] {
        let report = report_after(&format!("ulimit -f {limit}"));
        assert!(report["notes"].to_string().contains(note), "{report}");
    }
}

#[test]
fn an_ignored_sigchld_or_an_unusable_tmpdir_costs_nothing() {
    let no_runtime_folder = "unset XDG_RUNTIME_DIR";
    // Like a full disk, /proc has no room.
    for setup in ["trap '' CHLD", "export TMPDIR=/no/such/folder", "export TMPDIR=/proc"] {
        let report = report_after(&format!("{no_runtime_folder}; {setup}"));
        assert_eq!(report["figures"]["final_used"], 64 * MIB, "{setup}");
    }
}

#[test]
fn the_program_inherits_the_signals_that_were_ignored() {
    let ignored = |run: &str| {
        let script = format!("trap '' CHLD HUP; exec {run} grep SigIgn /proc/self/status");
        Outcome::of(Place::new().command("bash", &["-c", &script]).output().unwrap()).out
    };
    assert_eq!(ignored(&format!("{PROGRAM} run --")), ignored(""));
    assert_ne!(ignored(""), "");
}

#[test]
fn output_that_a_stopped_screen_does_not_take_is_not_piled_up() {
    let place = Place::new();
    let script = "echo ready; until test -e go; do sleep 0.02; done; \
                  head -c 24000000 /dev/zero; echo last-line; echo done > end";
    let mut screen = place.terminal(&["run", "--", "sh", "-c", script]);
    signal(screen.shows("ready").pid(), Signal::SIGSTOP);
    place.write("go", "");
    eventually("the program's end", || place.read("end") == "done\n");
    signal(screen.pid(), Signal::SIGCONT);
    screen.shows("some output is left out").shows("last-line");
}

#[test]
fn the_hook_starts_no_thread_and_leaves_the_collector_and_exit_alone() {
    let program = "import gc, os, posix, jax, torch, cupy
torch.empty(1024), jax.Array(1024), cupy.ndarray(1024)
print(len(os.listdir('/proc/self/task')), gc.isenabled(), gc.callbacks, os._exit is posix._exit)
print(type(gc.disable).__name__, type(os._exit).__name__)";
    let place = with_frameworks();
    let untraced = Outcome::of(place.command("python3", &["-c", program]).output().unwrap());
    assert!(untraced.out.starts_with("1 True [] True"), "{}", untraced.err);
    assert_eq!(place.run(&["run", "--", "python3", "-c", program]).out, untraced.out);
}

#[test]
fn an_exception_from_a_signal_handler_gets_through_the_hook() {
    let program = "import cupy, functools, os, signal, sys
def stop(*_): raise TimeoutError
class Stopper:
    def __call__(self, *_): raise TimeoutError
link = sys.modules['gpumem_hook.channel'].Channel(os.environ['GPUMEM_TRACE_FOLDER'])
for handler in stop, functools.partial(stop, 1), Stopper():
    signal.signal(signal.SIGALRM, handler)
    try: link.attempt('a scan', lambda: signal.raise_signal(signal.SIGALRM))
    except TimeoutError: print('stopped')";
    let outcome = with_frameworks().run(&["run", "--", "python3", "-c", program]);
    assert_eq!(outcome.out, "stopped\n".repeat(3), "{}", outcome.err);
}

#[test]
fn a_gate_knows_how_a_launchers_child_ended() {
    let source = "import jax, os, sys
kept = jax.Array(2**20)
if sys.argv[1] == 'crashed': raise KeyError
if sys.argv[1] == 'killed': os.kill(os.getpid(), 9)";
    let place = with_frameworks();
    place.write("job.py", source);
    for (name, gate) in [("whole", 0), ("crashed", 1), ("killed", 1)] {
        trace(
            &place,
            &["--record", name, "--", "sh", "-c", &format!("python3 job.py {name}; true")],
        );
        let outcome = place.run(&["compare", "whole", name, "--fail-above", "5%"]);
        assert_eq!(outcome.code, Some(gate), "{name}: {}{}", outcome.out, outcome.err);
    }
}

#[test]
fn a_child_that_uses_the_gpu_with_a_cleared_environment_is_reported_and_fails_a_gate() {
    let place = Place::with_standins();
    let child = format!("python3 {CASES} hold 64 2");
    let cleared = format!("env -u GPUMEM_TRACE_FOLDER -u CUDA_INJECTION64_PATH {child}; true");
    trace(&place, &["--record", "old", "--", "sh", "-c", &format!("{child}; true")]);
    let report = trace(&place, &["--record", "new", "--", "sh", "-c", &cleared]);
    assert!(report["notes"].to_string().contains("started without the environment"), "{report}");
    let outcome = place.run(&["compare", "old", "new", "--fail-above", "5%"]);
    assert_ne!(outcome.code, Some(0), "{}", outcome.out);
}

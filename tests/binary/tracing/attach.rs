//! `attach`, on programs that the tests start without the tracer.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{pythons, with_frameworks};
use crate::support::*;

pub const JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/attached_cases.py");

/// A running attached_cases.py.
pub struct Job {
    pub child: Child,
    answers: BufReader<ChildStdout>,
}

impl Job {
    /// `launcher` ends with the Python to use.
    pub fn start(place: &Place, launcher: &[&str]) -> Self {
        let arguments = [&launcher[1..], &[JOB]].concat();
        let mut child = place.command(launcher[0], &arguments).spawn().unwrap();
        let mut job = Self { answers: BufReader::new(child.stdout.take().unwrap()), child };
        assert_eq!(job.ask(""), "done");
        job
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    /// Runs the statements before the last semicolon, and returns the value after it.
    pub fn ask(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim_end().into()
    }

    /// Checks that it ends well, and has printed no error.
    pub fn ends(self) {
        let outcome = Outcome::of(self.child.wait_with_output().unwrap());
        assert_eq!((outcome.code, &*outcome.err), (Some(0), ""));
    }
}

pub fn scan(place: &Place, pid: &str) -> Value {
    place.run(&["attach", pid, "--once", "--json"]).last()
}

/// Starts an attacher that records to a.rec, and waits until it traces.
pub fn follow(place: &Place, pid: &str) -> Child {
    let arguments = ["attach", pid, "--plain", "--record", "a.rec", "--force"];
    let mut attacher = place.command(PROGRAM, &arguments).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(attacher.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("attached to"), "{line}");
    attacher
}

pub fn detach(place: &Place, attacher: Child) -> Value {
    signal(attacher.id(), Signal::SIGTERM);
    let outcome = Outcome::of(attacher.wait_with_output().unwrap());
    assert!(outcome.code == Some(0) && outcome.out.contains("Alive"), "{}", outcome.err);
    place.run(&["explain", "a.rec", "--json"]).last()
}

fn pythons_with_gil(place: &Place) -> Vec<String> {
    let has_gil = |python: &String| {
        let test = "import sys; sys.exit('t' in sys.abiflags)";
        place.command(python, &["-c", test]).status().unwrap().success()
    };
    pythons("TEST_PYTHONS").into_iter().filter(has_gil).collect()
}

#[test]
fn xlas_count_is_kept_through_frees_of_what_was_there_before() {
    let place = with_frameworks();
    for python in pythons_with_gil(&place) {
        let mut job = Job::start(&place, &[&python]);
        job.ask("kept = [array(100), array(30)]; lone = array(7); hidden = unnamed_buffer(50);");
        job.ask("not_xlas = from_driver(64);");
        let report = scan(&place, &job.pid());
        assert_eq!(report["figures"]["final_used"], 187 * MIB);
        assert_eq!(report["largest"][0]["name"], "kept[0]");
        assert_eq!(report["largest"][0]["shape"][0], 100 * MIB);
        for change in ["del lone; kept.append(array(9))", "free_buffer(hidden); del kept[0]"] {
            let attacher = follow(&place, &job.pid());
            let in_use: u64 = job.ask(&format!("{change}; in_use()")).parse().unwrap();
            assert_eq!(detach(&place, attacher)["figures"]["final_used"], in_use, "{python}");
        }
        job.ends();
    }
}

#[test]
fn the_drivers_memory_is_listed_and_followed_also_if_cuda_starts_later() {
    const EMPTY: &str = "It held no GPU memory at the moment of attaching.";
    let place = with_frameworks();
    let mut job = Job::start(&place, &["python3"]);
    let attacher = follow(&place, &job.pid());
    job.ask("import cupy; first = cupy.ndarray(64 * MIB);");
    eventually("the subscription", || {
        job.ask("ctypes.CDLL('libcuda.so.1').standin_is_enabled(b'cuMemAlloc_v2')") == "1"
    });
    job.ask("second = cupy.ndarray(32 * MIB);");
    let report = detach(&place, attacher);
    let named = |report: &Value, name| {
        report["largest"].as_array().unwrap().iter().any(|block| block["name"] == name)
    };
    assert!(named(&report, "second") && report["notes"] == json!([EMPTY]), "{report}");

    job.ask("raw = from_driver(200);");
    let attacher = follow(&place, &job.pid());
    job.ask("ctypes.CDLL('libcuda.so.1').cuMemFree_v2(ctypes.c_uint64(raw))");
    let report = detach(&place, attacher);
    assert_eq!(report["figures"]["peak_requested"], 296 * MIB);
    assert_eq!(report["figures"]["final_used"], 96 * MIB);
    assert!(named(&report, "first"), "{report}");
    job.ends();
}

#[test]
fn a_pytorch_without_a_tracker_gives_its_own_history() {
    let place = with_frameworks();
    let mut job = Job::start(&place, &["python3"]);
    job.ask("import torch; torch.empty(64 * MIB);");
    let attacher = follow(&place, &job.pid());
    job.ask("torch.empty(32 * MIB);");
    assert_eq!(detach(&place, attacher)["figures"]["final_used"], 96 * MIB);
    job.ends();
}

#[test]
fn nothing_of_ours_runs_on_after_the_attacher_is_killed() {
    let place = with_frameworks();
    for python in pythons_with_gil(&place) {
        let mut job = Job::start(&place, &[&python]);
        job.ask("kept = array(100);");
        let mut attacher = follow(&place, &job.pid());
        assert!(job.ask("leftovers()").starts_with("(1, 1,"));
        attacher.kill().unwrap();
        attacher.wait().unwrap();
        eventually("the agent's end", || job.ask("leftovers()") == "(0, 0, False)");
        assert_eq!(scan(&place, &job.pid())["figures"]["final_used"], 100 * MIB);
        let subscribe = "ctypes.CDLL('libcuda.so.1').cuptiSubscribe(ctypes.pointer(ctypes.c_uint64()), libc.getpid, None)";
        assert_eq!(job.ask(subscribe), "0");
        job.ends();
    }
}

#[test]
fn an_exec_ends_the_trace_and_is_named() {
    let place = with_frameworks();
    let mut job = Job::start(&place, &["python3"]);
    job.ask("import os; kept = array(100);");
    let attacher = follow(&place, &job.pid());
    writeln!(job.child.stdin.as_ref().unwrap(), "os.execvp('cat', ['cat'])").unwrap();
    let outcome = Outcome::of(attacher.wait_with_output().unwrap());
    assert!(outcome.out.contains("It called exec") && outcome.err.contains("has ended"));
    job.ends();
}

#[test]
fn a_job_that_is_traced_already_gives_its_report_so_far() {
    let place = with_frameworks();
    let mut job = Job::start(&place, &[PROGRAM, "run", "--", "python3"]);
    job.ask("kept = array(100);");
    eventually("the block", || scan(&place, &job.pid())["figures"]["final_used"] == 100 * MIB);
    let outcome = place.run(&["attach", &job.pid(), "--record", "so-far.rec"]);
    assert!(outcome.err.contains("report so far") && outcome.out.contains("attached_cases.py"));
    assert_eq!(place.run(&["explain", "so-far.rec", "--json"]).last()["figures"]["allocations"], 1);
    assert_eq!(job.ask("in_use()"), (100 * MIB).to_string());
    assert!(job.child.wait_with_output().unwrap().status.success());
}

#[test]
fn run_and_watch_warn_of_growth_while_the_job_runs() {
    let place = with_frameworks();
    let grow = "import time; kept = [(from_driver(16), time.sleep(0.1)) for _ in range(4000)];";
    let first_warning = |from: &mut Child| {
        let mut lines = BufReader::new(from.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        lines.find(|line| line.contains("warning:")).unwrap()
    };
    let mut job = Job::start(&place, &[PROGRAM, "run", "--", "python3"]);
    let mut watch =
        place.command(PROGRAM, &["watch", "--plain", "--interval", "100ms"]).spawn().unwrap();
    writeln!(job.child.stdin.as_ref().unwrap(), "{grow}").unwrap();
    let (traced, watched) = (first_warning(&mut job.child), first_warning(&mut watch));
    for mut child in [job.child, watch] {
        signal(child.id(), Signal::SIGTERM);
        child.wait().unwrap();
    }
    assert!(
        traced.contains("by 16.0 MiB an iteration") && traced.contains("from_driver"),
        "{traced}"
    );
    assert!(traced.contains("there is room for"), "{traced}");
    assert!(
        watched.contains("it is full in about") && watched.contains("gpumem-tui attach"),
        "{watched}"
    );
}

#[test]
fn the_screen_attaches_from_watch_stops_the_job_and_lets_it_go() {
    let place = with_frameworks();
    let mut job = Job::start(&place, &["python3"]);
    job.ask("import select; kept = array(100);");
    let mut screen = place.terminal(&["watch"]);
    screen.shows("attached_cases.py").press("a").shows("ATTACHED").press("e");
    screen.press(":break size >= 20MiB\r").press(":continue\r").shows("Running to");
    // The breakpoint takes a moment to reach the job, so that allocates until it is sent a line.
    let work = "while not select.select([0], [], [], 0.05)[0]: more = [array(1), array(20)];";
    writeln!(job.child.stdin.as_ref().unwrap(), "{work}").unwrap();
    screen.shows("STOPPED").shows("+20.0 MiB").press("\x1a").shows("could hold up the job");
    assert_eq!(screen.press("q").ends(), 0);
    assert_eq!([job.ask("len(more)"), job.ask("")], ["done", "2"]);
}

#[test]
fn busy_programs_come_to_no_harm() {
    let place = with_frameworks();
    let stress = format!("{ROOT}/tests/programs/attach_stress.py");
    for (seed, python) in pythons_with_gil(&place).iter().enumerate() {
        let arguments = ["-B", &stress, PROGRAM, python, "40", &seed.to_string()];
        let outcome = Outcome::of(place.command("python3", &arguments).output().unwrap());
        assert!(outcome.code == Some(0) && outcome.out.contains("killed"), "{}", outcome.err);
    }
}

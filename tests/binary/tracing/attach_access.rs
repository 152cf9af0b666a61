//! What `attach` declines, and how it reaches a job of another user or in a container.

use std::process::Command;

use nix::sys::signal::Signal;

use super::attach::{Job, detach, follow, scan};
use super::{pythons, with_frameworks};
use crate::support::*;

/// This runs its arguments under a seccomp filter in which ptrace fails with EPERM, as it does in
/// older containers. The filter loads the call's number, and compares it with that of ptrace.
const WITHOUT_PTRACE: &str = "
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 101), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *it) for it in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 == prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(code)), 0, 0)
os.execv(sys.argv[1], sys.argv[1:])";

fn reason(outcome: Outcome) -> String {
    assert_eq!((outcome.code, &*outcome.out), (Some(1), ""), "{}", outcome.err);
    outcome.err
}

fn assert_declines(place: &Place, pid: &str, words: &str) {
    let said = reason(place.run(&["attach", pid, "--for", "1s", "--record", "none.rec"]));
    assert!(said.contains("cannot attach") && said.contains(words), "{said}");
    assert!(!std::path::Path::new(&place.path("none.rec")).exists());
}

/// Returns whether this user may run a command in that way, which a test then needs.
fn can_run(launcher: &[&str]) -> bool {
    let status = Command::new(launcher[0]).args(&launcher[1..]).arg("true").output();
    let can = status.is_ok_and(|it| it.status.success());
    if !can {
        eprintln!("skipped: {launcher:?} is not possible here");
    }
    can
}

#[test]
fn what_is_unsafe_is_declined_with_its_reason_and_runs_on() {
    let place = with_frameworks();
    assert_declines(&place, "4194305", "no such process");
    let mut native = place.command(PROGRAM, &["attach", "--allow", "--", "cat"]).spawn().unwrap();
    let name = || std::fs::read_to_string(format!("/proc/{}/comm", native.id())).unwrap();
    eventually("the exec", || name() == "cat\n");
    let said = reason(place.run(&["attach", &native.id().to_string(), "--once"]));
    assert!(said.contains("needs `run`") || said.contains("Yama"), "{said}");
    drop(native.stdin.take());
    assert!(native.wait().unwrap().success());

    let mut job = Job::start(&place, &["python3"]);
    signal(job.child.id(), Signal::SIGSTOP);
    eventually("the stop", || state(job.child.id()) == Some('T'));
    assert_declines(&place, &job.pid(), "it is stopped");
    signal(job.child.id(), Signal::SIGCONT);
    job.ask("kept = array(1);");
    scan(&place, &job.pid());
    job.ask("sys.modules['gpumem_hook'].build += 1;");
    assert_declines(&place, &job.pid(), "another build");
    job.ends();
}

#[test]
fn a_python_without_the_gil_is_declined() {
    let place = with_frameworks();
    for python in pythons("TEST_PYTHONS") {
        let mut job = Job::start(&place, &[&python]);
        let outcome = place.run(&["attach", &job.pid(), "--once"]);
        let is_free_threaded = job.ask("'t' in sys.abiflags") == "True";
        assert_eq!(outcome.err.contains("free-threaded"), is_free_threaded, "{}", outcome.err);
        assert_eq!(outcome.code, Some(is_free_threaded.into()));
        job.ends();
    }
}

#[test]
fn where_ptrace_is_forbidden_a_job_can_allow_it_at_its_start() {
    let place = with_frameworks();
    let confined = |job: &Job| {
        let arguments = ["-c", WITHOUT_PTRACE, PROGRAM, "attach", &job.pid(), "--once"];
        Outcome::of(place.command("python3", &arguments).output().unwrap())
    };
    let plain = Job::start(&place, &["python3"]);
    let said = reason(confined(&plain));
    assert!(
        said.contains("attach --allow") && (said.contains("seccomp") || said.contains("Yama")),
        "{said}"
    );
    plain.ends();

    let launcher = "export PYTHONPATH=${PYTHONPATH:-lost}; python3 \"$0\"; exit $?";
    let mut allowed =
        Job::start(&place, &[PROGRAM, "attach", "--allow", "--", "sh", "-c", launcher]);
    assert_eq!(allowed.ask("kept = array(100); 'gpumem_hook' in sys.modules"), "False");
    assert!(confined(&allowed).out.contains("`kept`"));
    allowed.ends();
}

#[test]
fn a_job_in_other_mount_and_pid_namespaces_is_traced_with_its_source() {
    let unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"];
    if !can_run(&unshare) {
        return;
    }
    let place = with_frameworks();
    let private = "mount -t tmpfs none /dev/shm && cp \"$0\" /dev/shm/inside.py && sleep 0.1 && \
                   python3 /dev/shm/inside.py; exit $?";
    let mut job = Job::start(&place, &[&unshare[..], &["sh", "-c", private]].concat());
    assert!(job.ask("import os; kept = array(100); os.getpid()").len() < 4);
    let attacher = follow(&place, &job.pid());
    job.ask("more = array(200);");
    let report = detach(&place, attacher);
    assert_eq!(report["figures"]["final_used"], 300 * MIB);
    assert!(report["largest"][0]["site"].as_str().unwrap().starts_with("inside.py:"), "{report}");
    assert_eq!(job.ask("os.listdir('/dev/shm')"), "['inside.py']");
    job.ends();
}

#[test]
fn root_attaches_to_another_users_job_and_another_user_is_told_whose_it_is() {
    // The capability lets that user read a Python that is installed in root's home.
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups \
                  --inh-caps=+dac_read_search --ambient-caps=+dac_read_search";
    let nobody: Vec<_> = nobody.split(' ').collect();
    if !can_run(&nobody) {
        return;
    }
    let place = with_frameworks();
    let copy = place.path("gpumem-tui");
    std::fs::copy(PROGRAM, &copy).unwrap();
    assert!(place.command("chmod", &["-R", "a+rwX", "."]).status().unwrap().success());
    let mut job = Job::start(&place, &["python3"]);
    let (pid, python) = (job.pid(), job.ask("sys.executable"));
    let arguments = [&nobody[1..4], &[&copy, "attach", &pid, "--once"]].concat();
    let said = reason(Outcome::of(place.command("setpriv", &arguments).output().unwrap()));
    assert!(said.contains("belongs to root"), "{said}");
    job.ends();

    let mut job = Job::start(&place, &[&nobody[..], &[&python]].concat());
    assert_eq!(job.ask("import os; kept = array(100); os.geteuid()"), "65534");
    let attacher = follow(&place, &job.pid());
    job.ask("more = array(200);");
    assert_eq!(detach(&place, attacher)["figures"]["final_used"], 300 * MIB);
    job.ends();
}

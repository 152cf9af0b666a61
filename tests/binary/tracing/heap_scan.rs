//! The heap scan, on the stand-in for JAX. tests/pytorch/ tries modules, optimizers and graphs.

use std::collections::BTreeSet;

use gpumem_formats::{FileContents, load};

use super::*;

const RUNS_OUT: &str = "try: jax.Array(9 * 2**30)\nexcept jax.errors.JaxRuntimeError: pass";

/// What the program printed, and the report.
fn scan(python: &str, source: &str) -> (String, Value) {
    let outcome = with_frameworks().run(&["run", "--json", "--", python, "-c", source]);
    assert_eq!(outcome.code, Some(0), "{python}: {}", outcome.err);
    let report = report_of(&outcome);
    (outcome.out, report)
}

fn of_largest<'a>(report: &'a Value, field: &str) -> BTreeSet<&'a str> {
    report["largest"].as_array().unwrap().iter().filter_map(|it| it[field].as_str()).collect()
}

#[test]
fn an_array_is_named_as_the_program_would_write_it() {
    let source = "import collections, jax, types
box = types.SimpleNamespace(rows={'a\"b': [None] * 70 + [jax.Array(2**20)], 7: (jax.Array(2**21),)})
recent = collections.deque([0, jax.Array(2**22)])
def step():
    local, captured = jax.Array(2**23), jax.Array(2**24)
    try: (lambda: jax.Array(9 * 2**30) or captured)()
    except jax.errors.JaxRuntimeError: pass
step()";
    for python in pythons("TEST_PYTHONS") {
        let names = ["box.rows['a\"b'][70]", "box.rows[7][0]", "recent[1]", "local", "captured"];
        assert_eq!(of_largest(&scan(&python, source).1, "name"), names.into(), "{python}");
    }
}

#[test]
fn garbage_is_told_from_a_cycle_that_is_in_use_and_is_not_collected() {
    let source = format!(
        "import gc, jax, os, weakref
gc.disable()
class Knot:
    def __init__(self, size): self.itself, self.array = self, jax.Array(size)
os.in_use = Knot(2**20)
lost = weakref.ref(Knot(2**30))
{RUNS_OUT}
print(lost() is not None, gc.isenabled())"
    );
    for python in pythons("TEST_PYTHONS") {
        let (printed, report) = scan(&python, &source);
        assert_eq!(printed, "True False\n");
        if report["notes"].to_string().contains("cannot read this Python's lists") {
            let is_free_threaded = "import sys; assert 't' in sys.abiflags";
            assert!(
                Place::new()
                    .command(&python, &["-c", is_free_threaded])
                    .status()
                    .unwrap()
                    .success()
            );
            continue;
        }
        let keepers = report["keepers"].as_array().unwrap();
        let found: Vec<_> = keepers.iter().map(|it| (&it["held_by"], &it["bytes"])).collect();
        let cycle = "a reference cycle through an object of class Knot";
        let in_use = "an object of class Knot";
        let expected = [(&cycle.into(), &GIB.into()), (&in_use.into(), &MIB.into())];
        assert_eq!(found, expected, "{python}");
    }
}

/// The worker's two arrays do not fit in the pool together.
#[test]
fn what_another_thread_deletes_during_scans_is_freed_at_once() {
    let source = "import gc, jax, sys, threading
sys.setswitchinterval(1e-5)
jax.devices()
rounds, done = [], []
def work():
    while not done:
        array = jax.Array(5 * 2**30)
        for _ in range(1000): pass
        del array
        rounds.append(None)
(scanner,) = [it for it in gc.get_objects() if type(it) is sys.modules['gpumem_hook.scan'].HeapScanner]
worker = threading.Thread(target=work)
worker.start()
while len(rounds) < 300 and worker.is_alive():
    scanner.due = 0
    scanner.scan()
print(worker.is_alive())
done.append(None)";
    assert_eq!(scan("python3", source).0, "True\n");
}

#[test]
fn a_large_heap_costs_little_memory_and_the_report_says_that_the_scan_stopped() {
    let source = format!(
        "import jax, resource
weights = {{'first': {{'layer': [jax.Array(2**30)]}}}}
data = [{{'ids': [number]}} for number in range(1_000_000)]
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak()
{RUNS_OUT}
print(peak() / before)"
    );
    let (growth, report) = scan("python3", &source);
    assert!(growth.trim().parse::<f64>().unwrap() < 1.1, "{growth}");
    assert!(report["notes"].to_string().contains("heap scan stopped"), "{report}");
    assert_eq!(report["largest"][0]["name"], "weights['first']['layer'][0]");
}

#[test]
fn a_scan_with_no_address_space_left_does_not_end_the_program() {
    let source = format!(
        "import jax, resource
data = [[number] for number in range(1_000_000)], jax.Array(1024)
size = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**21, resource.RLIM_INFINITY))
{RUNS_OUT}
print('alive')"
    );
    assert_eq!(scan("python3", &source).0, "alive\n");
}

/// Each line has the holder's kind, its phrase, the name, the releasing statement and the scope.
#[test]
fn each_holder_is_named_and_its_statement_frees_the_array() {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/holder_cases.py");
    for python in pythons("TEST_PYTHONS") {
        let outcome = with_frameworks().run(&["run", "--", &python, "-B", program]);
        // Only in Python 3.10 does a generator have a frame that names its variables.
        let printed = outcome.out.replace("`stream` | x |", "`stream` | stream[...] |");
        let expected = include_str!("../../programs/holder_cases.txt");
        // Only a walk of the whole heap finds what no variable leads to.
        let sees_heap = !outcome.err.contains("cannot read this Python's lists");
        let is_compared = |line: &&str| sees_heap || !line.starts_with("library's");
        let [printed, expected]: [Vec<_>; 2] =
            [printed.as_str(), expected].map(|it| it.lines().filter(is_compared).collect());
        assert_eq!(printed, expected, "{python}: {}", outcome.err);
    }
}

const ASKS_FOR_SCANS: &str = "import ctypes, gc, jax, os, sys, time
from gpumem_hook import routine
request = routine.scans.scanners[0].channel.library.gpumem_request_scan
def scan():
    routine.scans.spent = 0
    request()
    for _ in range(9): time.sleep(0)
";

/// Returns the name, the holder, the statement and the scope of each block, in order.
fn holders_in(source: &str) -> Vec<String> {
    let place = with_frameworks();
    trace(&place, &["--record", "r.rec", "--", "python3", "-c", source]);
    let file = std::fs::File::open(place.path("r.rec")).unwrap();
    let Ok(FileContents::History(history)) = load(file, &Default::default(), |_| false) else {
        panic!("the recording was not read");
    };
    let track = &history.tracks[0];
    let texts = track.annotations().map(|(_, it)| [it.name, it.held_because, it.release, it.scope]);
    texts.map(|texts| texts.map(|it| track.names.text(it)).join("|")).collect()
}

#[test]
fn a_routine_scan_names_locals_and_yields_to_a_later_scan_but_an_oom_does_not() {
    let source = format!(
        "{ASKS_FOR_SCANS}
def main():
    first, second = jax.Array(1024), jax.Array(1024)
    scan()
    renamed = [second]; del second
    scan()
main()
early = jax.Array(1024); scan()
at_oom = early; del early
{RUNS_OUT}
late = at_oom; del at_oom; scan()"
    );
    let expected = [
        "first|`first`|del first|main",
        "renamed[0]|`renamed`|del renamed|main",
        "at_oom|`at_oom`|del at_oom|",
    ];
    assert_eq!(holders_in(&source), expected);
}

#[test]
fn routine_scans_keep_to_their_share_of_the_time_and_leave_no_note() {
    let source = format!(
        "{ASKS_FOR_SCANS}
data = [[number] for number in range(300_000)], jax.Array(1024)
began = time.monotonic()
while time.monotonic() < began + 1: request()
print(0 < routine.scans.spent < 0.2, flush=True)
os._exit(0)"
    );
    let (printed, report) = scan("python3", &source);
    assert_eq!(printed, "True\n");
    assert!(!report["notes"].to_string().contains("scan"), "{report}");
}

#[test]
fn a_routine_scan_at_the_limit_of_recursion_raises_nothing() {
    let source = format!(
        "{ASKS_FOR_SCANS}
array = jax.Array(1024)
def descend(action):
    try: action()
    except RecursionError: return 0
    for _ in range(9): pass
    try: return 1 + descend(action)
    except RecursionError: return 0
routine.FREE_SECONDS = 60
sys.setrecursionlimit(60)
print(descend(request) == descend(routine.scans.scanners[0].channel.library.gpumem_is_open))"
    );
    assert_eq!(scan("python3", &source).0, "True\n");
}

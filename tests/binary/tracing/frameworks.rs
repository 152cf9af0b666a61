//! XLA, CuPy, and a PyTorch that cannot be tracked. tests/pytorch/ tries the real one.

use serde_json::json;

use super::*;

fn trace_source(place: &Place, source: &str) -> Value {
    place.write("model.py", source);
    trace(place, &["--record", "r.rec", "python3", "model.py"])
}

fn has(report: &Value, field: &str, words: &str) -> bool {
    report[field].to_string().contains(words)
}

const FILLS_XLAS_POOL: &str = "import jax
weights = jax.Array(2**30)
history = []
try:
    while True:
        scratch = jax.Array(2**20)
        history.append(jax.Array(2 * 2**30))
except jax.errors.JaxRuntimeError: pass";

#[test]
fn pytorchs_own_history_stands_in_for_the_tracker_and_says_so() {
    let place = with_frameworks();
    let source = "import torch
def grow(): torch.empty(30 * 2**30)
try:
    while True: grow()
except torch.OutOfMemoryError: pass";
    let report = trace_source(&place, source);
    assert_eq!(
        json!([report["cause"], report["sites"], report["figures"]["allocations"]]),
        json!(["device-full", [["model.py:2 grow", 60 * GIB]], 2])
    );
    assert!(has(&report, "notes", "PyTorch's own history"), "{report}");
    assert_eq!(place.run(&["explain", "r.rec", "--json"]).last(), report);
}

#[test]
fn each_of_xlas_buffers_has_its_line_and_its_name() {
    let report = trace_source(&with_frameworks(), FILLS_XLAS_POOL);
    assert_eq!(report["cause"], "allocator-limit");
    assert_eq!(report["requested_bytes"], 2 * GIB);
    assert_eq!(report["figures"]["allocations"], 1 + 4 + 3);
    assert_eq!(report["sites"][0], json!(["model.py:7 <module>", 6 * GIB]), "{report}");
    assert_eq!(report["sites"][1], json!(["model.py:2 <module>", GIB]));
    assert_eq!(report["keepers"][0]["held_by"], "`history`", "{report}");
    assert_eq!(report["largest"][3]["name"], "weights");
}

#[test]
fn what_if_replays_xlas_buffers() {
    let place = with_frameworks();
    trace_source(&place, FILLS_XLAS_POOL);
    let variants = place.run(&["whatif", "r.rec", "--json"]).rows();
    let outcomes: Vec<_> =
        variants.iter().map(|it| json!([it["fits"], it["allocations"]])).collect();
    assert_eq!(
        outcomes,
        [json!([true, 11]), json!([true, 11]), json!([false, 8]), json!([false, 8])]
    );
}

/// Both the driver and XLA report the pool's 8 GiB.
#[test]
fn xlas_pool_counts_once_and_leaves_the_programs_own_memory_alone() {
    let source = "import ctypes, jax
jax.devices()
ctypes.CDLL('libcuda.so.1').cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(2**26))
kept = jax.Array(100 * 2**20)";
    for version in ["13", "12"] {
        let place = with_frameworks().with("STANDIN_XLA_CUDA", version);
        trace_source(&place, source);
        let mut events = place.run(&["export", "r.rec", "--to", "jsonl"]).rows();
        events.retain(|event| event["event"] != "sample");
        let last = events.last().unwrap();
        assert_eq!(last["total_committed"], 8 * GIB + 64 * MIB, "{version}");
        assert_eq!(last["total_used"], (100 + 64) * MIB, "{version}");
    }
}

#[test]
fn a_plugin_without_symbols_gives_totals_and_says_so() {
    let report = trace_source(&with_frameworks().with("STANDIN_XLA_CUDA", "12"), FILLS_XLAS_POOL);
    assert_eq!(report["cause"], "allocator-limit");
    assert!(has(&report, "evidence", "model.py:7"), "{report}");
    assert!(has(&report, "notes", "only as totals"), "{report}");
}

/// The plans are from an H200, for `sort(abs(p[:, None] - p[None]))` of 60,000 floats.
#[test]
fn a_failure_inside_jit_lists_its_temporaries_with_or_without_symbols() {
    let source = "import jax\ntry: jax.Array(86400240896)\nexcept jax.errors.JaxRuntimeError: pass";
    for version in ["13", "12"] {
        let place = with_frameworks()
            .with("STANDIN_XLA_CUDA", version)
            .with("STANDIN_XLA_PLANS", &fixture("jax/spread.xspace"));
        let report = trace_source(&place, source);
        let temporaries = report["temporaries"].as_array().unwrap();
        let describe = |it: &Value| json!([it["dtype"], it["shape"], it["operation"], it["site"]]);
        let gaps = json!(["float32", [60000, 60000], "abs", "spread.py:4 spread"]);
        assert!(temporaries.iter().map(describe).any(|it| it == gaps), "{report}");
        assert_eq!(temporaries.len(), 5);
        assert!(report["reasons"][0].to_string().contains("from sort at spread.py:5"), "{report}");
        assert_eq!(place.run(&["explain", "r.rec", "--json"]).last(), report);
    }
}

#[test]
fn plans_that_are_damaged_cost_only_the_temporaries() {
    let plans = std::fs::read(fixture("jax/spread.xspace")).unwrap();
    let place = with_frameworks().with("STANDIN_XLA_PLANS", "cut.xspace");
    place.write("cut.xspace", &plans[..plans.len() / 2]);
    let report = trace_source(&place, FILLS_XLAS_POOL);
    assert_eq!(json!([report["cause"], report["temporaries"]]), json!(["allocator-limit", []]));
}

#[test]
fn jax_is_followed_in_a_forked_child() {
    let source = "import jax, os
if os.fork() == 0:
    try: jax.Array(9 * 2**30)
    finally: os._exit(0)
os.wait()";
    let report = trace_source(&with_frameworks(), source);
    assert_eq!(report["requested_bytes"], 9 * GIB);
    assert!(has(&report, "evidence", "model.py:3"), "{report}");
}

#[test]
fn xlas_pinned_pool_at_its_limit_is_told_from_a_ceiling_of_the_system() {
    let source = "import jax
kept = []
try:
    while True: kept.append(jax.Array(100 * 2**20, is_on_host=True))
except jax.errors.JaxRuntimeError: pass";
    let report = trace_source(&with_frameworks(), source);
    assert_eq!(report["cause"], "pinned-host");
    assert!(has(&report, "summary", "its own limit"), "{report}");
    assert!(!has(&report, "advice", "WSL2"), "{report}");
}

#[test]
fn a_quota_that_is_exhausted_is_no_failure_of_memory() {
    let source = "import jax
kept = jax.Array(1024)
raise jax.errors.JaxRuntimeError('RESOURCE_EXHAUSTED: Quota exceeded for allocations per minute')";
    let outcome = with_frameworks().run(&["run", "--json", "--", "python3", "-c", source]);
    assert_eq!((outcome.code, &report_of(&outcome)["failures"]), (Some(1), &json!([])));
}

#[test]
fn an_oom_that_crashes_xla_is_still_explained() {
    let source = "import jax, os
kept = jax.Array(1024)
jax.backends['cuda'].plugin.standin_allocate(0, jax.c_uint64(9 * 2**30))
os.abort()";
    let outcome = with_frameworks().run(&["run", "--json", "--", "python3", "-c", source]);
    assert_eq!(report_of(&outcome)["requested_bytes"], 9 * GIB, "{}", outcome.err);
}

#[test]
fn a_crash_is_not_called_fine_where_ooms_cannot_be_seen() {
    let place = with_frameworks().with("STANDIN_XLA_CUDA", "12");
    let outcome =
        place.run(&["run", "--", "python3", "-c", "import jax, os; jax.Array(1); os.abort()"]);
    assert!(outcome.err.contains("undetermined: The program crashed"), "{}", outcome.err);
}

#[test]
fn the_programs_profiler_gets_cuptis_slot_and_buffers_are_still_traced() {
    for (function, more) in [("cuptiSubscribe", ""), ("cuptiSubscribe_v2", ", b'parameters'")] {
        // The function's address is taken before CUDA starts, as a linker does.
        let source = format!(
            "import ctypes, jax, os
subscribe = ctypes.CDLL(os.environ['GPUMEM_CUPTI']).{function}
before = jax.Array(1024)
assert subscribe(ctypes.byref(ctypes.c_void_p()), None, None{more}) == 0
after = jax.Array(1024)"
        );
        let report = trace_source(&with_frameworks(), &source);
        assert_eq!(report["figures"]["allocations"], 2);
        assert!(has(&report, "notes", "profiler took over CUPTI"), "{report}");
    }
}

#[test]
fn a_plugin_built_with_libcxx_tells_its_pinned_pool_from_the_devices() {
    let source = "import jax\nkept = jax.Array(2**30), jax.Array(2**20, is_on_host=True)";
    let report = trace_source(&with_frameworks().with("STANDIN_XLA_CUDA", "14"), source);
    assert_eq!(report["sites"], json!([["model.py:2 <module>", GIB]]), "{report}");
    assert_eq!(report["host"]["most_pinned"], 256 * MIB, "{report}");
}

#[test]
fn the_limit_of_cupys_pool_is_explained_from_the_error_that_ends_the_program() {
    let place = with_frameworks();
    place.write("model.py", "import cupy\nkept = []\nwhile True: kept.append(cupy.ndarray(2**29))");
    let outcome = place.run(&["run", "--json", "--", "python3", "model.py"]);
    let report = report_of(&outcome);
    assert_eq!((outcome.code, &report["cause"]), (Some(1), &json!("allocator-limit")));
    assert_eq!(report["sites"], json!([["model.py:3 <module>", 2 * GIB]]));
    assert_eq!(report["largest"][0]["held_by"], "`kept`", "{report}");
}

#[test]
fn an_error_that_nothing_else_saw_is_explained_from_its_message() {
    let place = Place::new();
    let log = fixture("logs/torch211-fragmented.log");
    let source = format!(
        "try: raise RuntimeError(open({log:?}).read())
except RuntimeError as error: raise SystemError('the worker failed') from error"
    );
    place.write("model.py", source);
    let report = report_of(&place.run(&["run", "--json", "--", "python3", "model.py"]));
    let from_the_log = place.run(&["explain", &log, "--json"]).last();
    assert_eq!(report["cause"], "fragmentation");
    assert_eq!(report["requested_bytes"], from_the_log["requested_bytes"]);
    assert!(has(&report, "evidence", "model.py:1"), "{report}");
}

//! Use tracking: which calls count as uses of a block, and where uses can hide.

use super::*;

const LAUNCHES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/launch_cases.py");

/// Returns the line of launch_cases.py that starts with `code`, as a report names it.
fn line_of(code: &str) -> String {
    let source = std::fs::read_to_string(LAUNCHES).unwrap();
    let index = source.lines().position(|line| line.trim().starts_with(code)).unwrap();
    format!("launch_cases.py:{}", index + 1)
}

fn unused_in(arguments: &[&str]) -> Option<Value> {
    let (case, flags) = arguments.split_last().unwrap();
    let report = trace(&Place::with_standins(), &[flags, &["python3", LAUNCHES, case]].concat());
    report["reasons"].as_array().unwrap().iter().find(|it| it["kind"] == "unused").cloned()
}

#[test]
fn a_block_is_unused_after_the_last_call_that_names_it() {
    for (case, last) in
        [("inside_a_structure", "cuda.standin_launch"), ("memset", "cuda.cuMemsetD8")]
    {
        let reason = unused_in(&[case]).unwrap_or_else(|| panic!("{case}"));
        assert_eq!(
            (&reason["bytes"], &reason["saves"]),
            (&(600 * MIB).into(), &(400 * MIB).into())
        );
        let summary = reason["summary"].as_str().unwrap();
        assert!(summary.ends_with(&format!("is not used after {}.", line_of(last))), "{summary}");
    }
}

#[test]
fn a_block_whose_uses_can_hide_is_never_called_unused() {
    for case in ["pointer_table", "shared", "unreadable", "graph"] {
        assert_eq!(unused_in(&[case]), None, "{case}");
    }
}

#[test]
fn without_use_tracking_nothing_is_called_unused() {
    assert_eq!(unused_in(&["nothing"]).unwrap()["saves"], 408 * MIB);
    assert_eq!(unused_in(&["--no-use-tracking", "nothing"]), None);
}

#[test]
fn a_launch_that_fails_for_local_memory_names_its_kernel() {
    let outcome =
        Place::with_standins().run(&["run", "--json", "python3", LAUNCHES, "local_memory"]);
    let reason = &report_of(&outcome)["reasons"][0];
    assert_eq!(reason["kind"], "local-memory");
    assert_eq!(reason["bytes"], 500_000_u64 * 100 * 2048);
    assert!(reason["summary"].as_str().unwrap().contains("smooth"), "{reason}");
}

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
    for (case, last) in [("inside_a_structure", "launch(7, 0"), ("memset", "cuda.cuMemsetD8")] {
        let reason = unused_in(&[case]).unwrap_or_else(|| panic!("{case}"));
        assert_eq!(
            (&reason["bytes"], &reason["saves"]),
            (&(600 * MIB).into(), &(400 * MIB).into())
        );
        let events = events_of(&Place::with_standins(), &["python3", LAUNCHES, case]);
        let made = |size: u64| events.iter().position(|it| it["size"] == size * MIB).unwrap();
        let last_used_before = events[made(600)]["last_used_before"].as_u64().unwrap();
        assert_eq!(last_used_before, made(400) as u64, "{case}: {}", line_of(last));
    }
    let summary = unused_in(&["nothing"]).unwrap()["summary"].to_string();
    assert!(summary.contains("600.0 MiB") && summary.contains("is not used after"), "{summary}");
}

#[test]
fn a_block_whose_uses_can_hide_is_never_called_unused() {
    for case in ["pointer_table", "shared", "unreadable", "graph"] {
        assert_eq!(unused_in(&[case]), None, "{case}");
    }
}

#[test]
fn without_use_tracking_nothing_is_called_unused() {
    assert_eq!(unused_in(&["--no-use-tracking", "nothing"]), None);
}

#[test]
fn a_launch_that_fails_for_local_memory_names_its_kernel() {
    let outcome =
        Place::with_standins().run(&["run", "--json", "python3", LAUNCHES, "local_memory"]);
    let reason = &report_of(&outcome)["reasons"][0];
    assert_eq!(reason["kind"], "local-memory");
    assert_eq!(reason["bytes"], 500_000_u64 * 100 * 2000);
    assert!(reason["summary"].as_str().unwrap().contains("smooth"), "{reason}");
}

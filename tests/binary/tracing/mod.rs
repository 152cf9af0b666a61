//! `run` and `attach`, with the injected library and the Python hook against stand-ins.

mod attach;
mod attach_access;
mod debugging;
mod driver_calls;
mod environment;
mod frameworks;
mod heap_scan;
mod measuring_runs;
mod program;
mod sharing;
mod signals;
mod stacks;
mod uses;

use serde_json::Value;

use crate::support::*;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/driver_cases.py");
const GIB: u64 = 1024 * MIB;

fn report_of(outcome: &Outcome) -> Value {
    let last_line = outcome.err.lines().last().unwrap_or_default();
    serde_json::from_str(last_line).unwrap_or_else(|_| panic!("no report in {}", outcome.err))
}

fn trace(place: &Place, program: &[&str]) -> Value {
    let outcome = place.run(&[&["run", "--json"], program].concat());
    assert_eq!(outcome.code, Some(0), "{}", outcome.err);
    report_of(&outcome)
}

/// The events of a traced program, as `export` gives them.
fn events_of(place: &Place, program: &[&str]) -> Vec<Value> {
    trace(place, &[&["--record", "r.rec"], program].concat());
    place.run(&["export", "r.rec", "--to", "jsonl"]).rows()
}

fn with_frameworks() -> Place {
    Place::with_standins().with("PYTHONPATH", &format!("{}/site-packages", STANDINS.display()))
}

/// `python3`, and any others that the variable lists with spaces between.
fn pythons(variable: &str) -> Vec<String> {
    let others = std::env::var(variable).unwrap_or_default();
    ["python3"].into_iter().chain(others.split_whitespace()).map(String::from).collect()
}

//! Whose bytes they are: roles, iterations and the largest blocks, as `explain` gives them.

use serde_json::{Value, json};

use crate::support::*;

const GIB: f64 = (1u64 << 30) as f64;

fn explain(name: &str) -> Value {
    Place::new().run(&["explain", &fixture(name), "--json"]).last()
}

fn text(name: &str) -> String {
    Place::new().run(&["explain", &fixture(name)]).out
}

fn training(case: &str) -> Value {
    explain(&format!("training/{case}.pickle.gz"))
}

fn most(report: &Value, role: &str) -> u64 {
    report["roles"][role]["most"].as_u64().unwrap_or(0)
}

fn gibibytes(size: &Value) -> String {
    format!("{:.1}", size.as_f64().unwrap() / GIB)
}

/// tests/programs/training_cases.py made each snapshot, and printed its tensors' own sizes.
fn truths() -> Vec<Value> {
    let lines = std::fs::read_to_string(fixture("training/truth.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn roles_agree_with_the_tensors_own_sizes() {
    assert!(truths().len() >= 30);
    for truth in truths() {
        let report = training(truth["case"].as_str().unwrap());
        assert_eq!(report["roles_inferred"], true);
        for role in ["parameter", "gradient", "optimizer"] {
            let Some(real) = truth[role].as_u64() else { continue };
            let found = most(&report, role);
            assert!(found.abs_diff(real) <= real / 1000, "{role} is {found} in {truth}");
        }
    }
}

#[test]
fn a_run_that_fails_in_its_first_step_says_in_which_phase() {
    let failed: Vec<_> = truths().into_iter().filter(|truth| truth["failed"] == true).collect();
    assert_eq!(failed.len(), 3);
    for truth in failed {
        let report = training(truth["case"].as_str().unwrap());
        assert_eq!(json!([report["iteration"], report["phase"]]), json!([1, truth["phase"]]));
    }
}

#[test]
fn every_requested_byte_has_one_role() {
    for name in ["torch/train-default.pickle.gz", "training/mlp-adamw-ddp.pickle.gz"] {
        let report = explain(name);
        let roles = report["roles"].as_object().unwrap().values();
        let sum: u64 = roles.map(|role| role["bytes"].as_u64().unwrap()).sum();
        assert_eq!(sum, report["figures"]["peak_requested"], "{name}");
    }
}

#[test]
fn activations_inputs_and_workspaces_follow_the_programs_habits() {
    let plain = training("mlp-adamw-plain");
    let batch = 6000 * 1024 * 4;
    assert_eq!(most(&plain, "input"), batch);
    // cuBLAS's for two threads, and cuBLASLt's.
    assert_eq!(most(&plain, "workspace"), 65 * MIB);
    assert_eq!(most(&plain, "other"), 0);
    for checkpointed in ["mlp-adamw-checkpoint", "mlp-adamw-reentrant"] {
        assert!(most(&training(checkpointed), "activation") < most(&plain, "activation") / 2);
    }
    let buckets = most(&training("mlp-adamw-ddp"), "workspace") - most(&plain, "workspace");
    assert_eq!(buckets / MIB, most(&plain, "parameter") / MIB);
    let inference = training("mlp-none-infer");
    assert_eq!([most(&inference, "gradient"), most(&inference, "input")], [0, batch]);
}

#[test]
fn iterations_are_counted_with_or_without_an_optimizer_that_allocates() {
    for (case, iterations) in [
        ("mlp-adamw-plain", 3),
        ("mlp-sgd-plain", 3),
        ("mlp-none-infer", 3),
        ("mlp-sgd-late", 3),
        ("mlp-momentum-accumulate", 9),
        ("mlp-adamw-reentrant", 3),
    ] {
        let file = fixture(&format!("training/{case}.pickle.gz"));
        let rows = Place::new().run(&["export", &file, "--to", "jsonl"]).rows();
        let last = rows.iter().filter_map(|row| row["iteration"].as_u64()).max();
        assert_eq!(last, Some(iterations), "{case}");
        let has_stepped =
            |row: &Value| row["iteration"] == iterations && row["phase"] == "optimizer";
        assert_eq!(rows.iter().any(has_stepped), case != "mlp-none-infer", "{case}");
    }
}

#[test]
fn what_cannot_be_told_comes_with_its_reason() {
    let resident = text("training/mlp-adamw-resident+evaluate.pickle.gz");
    assert!(resident.contains("other       made before the loop outside any module"), "{resident}");
    let report = explain("torch/oom-fraction.pickle");
    assert_eq!(report["roles"], Value::Null);
    assert!(
        report["notes"].to_string().contains("Roles cannot be inferred: no stack shows a module")
    );
}

#[test]
fn a_failed_optimizer_step_tells_its_state_from_its_temporaries() {
    let report = explain("traces/llama-15b.rec.gz");
    let sizes = ["parameter", "gradient", "optimizer", "temporary"]
        .map(|role| gibibytes(&report["roles"][role]["bytes"]));
    assert_eq!(sizes, ["28.8", "28.8", "57.5", "21.6"]);
    assert!(text("traces/llama-15b.rec.gz").contains("iteration 1, optimizer phase (inferred)"));
}

#[test]
fn the_largest_blocks_come_with_the_line_that_made_them() {
    let largest = &explain("traces/llama-batch-21.rec.gz")["largest"];
    let facts = |block: &Value| {
        json!([gibibytes(&block["bytes"]), block["role"], block["site"], block["called_from"]])
    };
    assert_eq!(
        facts(&largest[0]),
        json!([
            "20.5",
            "activation",
            "loss_utils.py:40 fixed_cross_entropy",
            "llama_ft.py:45 train"
        ])
    );
    assert_eq!(
        facts(&largest[1]),
        json!(["20.5", "temporary", "backward pass", "llama_ft.py:47 train"])
    );
}

#[test]
fn sites_are_lines_worth_reading() {
    let sites = |case| training(case)["sites"].to_string();
    let native = sites("mlp-adamw-native");
    assert!(native.contains("backward pass, AddmmBackward0") && !native.contains("??"), "{native}");
    let under_trainer = sites("opt-fused-trainer");
    assert!(under_trainer.contains("modeling_opt.py") && under_trainer.contains("loss_utils.py"));
}

#[test]
fn an_xla_dump_states_its_roles_and_shapes() {
    let report = explain("jax/buffer-assignment.txt");
    let sizes = ["parameter", "output"].map(|role| most(&report, role));
    assert_eq!(json!([sizes, report["roles_inferred"]]), json!([[240_000, 80_000], false]));
    let block = &report["largest"][0];
    assert_eq!(
        json!([block["bytes"], block["role"], block["dtype"], block["shape"]]),
        json!([1_600_000_000, "temporary", "f32", [20000, 20000]])
    );
}

#[test]
fn what_ran_out_is_listed() {
    let place = Place::new();
    let script = "limit address +200GiB; pool default; pool second";
    let reservations = &place.feed(&["explain", "--json"], script).last()["reservations"];
    assert_eq!(
        json!([reservations[0]["name"], gibibytes(&reservations[0]["reserved"])]),
        json!(["default", "158.4"])
    );
    assert!(text("traces/ulimit.rec.gz").contains("13.1 GiB  the program, its libraries"));
    let pinned =
        place.feed(&["explain"], "limit pinned 3GiB; host a 2GiB pinned; host b 2GiB pinned");
    assert!(pinned.out.contains("2.0 GiB  pinned    of 3.0 GiB"), "{}", pinned.out);
    assert!(explain("traces/upload.rec.gz")["host"]["most_pinned"].as_u64() > Some(100 * MIB));
    assert_eq!(explain("traces/train.rec.gz")["host"], Value::Null);
}

#[test]
fn figures_say_when_they_are_sums_and_agree_with_the_pool() {
    let ranks = text("traces/two-ranks-one-card.rec.gz");
    assert!(
        ranks.contains("Figures for PyTorch's allocator, over all 2 ")
            && ranks.contains("at the failure in python 1386")
    );
    assert_eq!(
        gibibytes(&explain("traces/flax-leak.rec.gz")["figures"]["final_committed"]),
        "28.0"
    );
}

#[test]
fn a_polled_pool_does_not_pass_for_one_large_block() {
    let report = explain("traces/flax-leak.rec.gz");
    assert_eq!(report["sites"][0][0], "XLA's buffers");
    assert_eq!(report["largest"], serde_json::json!([]));
}

#[test]
fn a_list_of_sites_ends_with_what_it_leaves_out() {
    let place = Place::new();
    let script: String = (0..14).map(|number| format!("alloc a{number} 5GiB\n")).collect();
    place.write("many.gpumem", &(script + "alloc z 30GiB\n"));
    let report = place.run(&["explain", "many.gpumem", "--sim", "h100"]).out;
    assert!(report.contains("30.0 GiB  6 more"), "{report}");
}

#[test]
fn a_launcher_that_took_no_memory_has_no_part_in_the_notes() {
    let notes = explain("traces/two-ranks-one-card.rec.gz")["notes"].to_string();
    assert!(
        notes.contains("This failure was in python 1386") && !notes.contains("torchrun"),
        "{notes}"
    );
}

#[test]
fn a_snapshot_without_history_has_no_peaks_and_no_count() {
    let figures = &explain("torch/no-history.pickle")["figures"];
    assert_eq!(figures["final_used"], 272 << 20);
    for unknown in ["allocations", "peak_requested", "peak_committed"] {
        assert_eq!(figures[unknown], Value::Null, "{unknown}");
    }
}

#[test]
fn the_markdown_has_the_rows_of_the_text() {
    let file = fixture("traces/llama-15b.rec.gz");
    let markdown = Place::new().run(&["export", &file, "--to", "markdown"]).out;
    assert!(markdown.contains("| optimizer | 57.5 GiB | llama\\_ft.py:49 train |"), "{markdown}");
}

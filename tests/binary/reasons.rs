//! Why the GPU was full, in recordings from an H200 of programs whose causes were planted.

use serde_json::Value;

use crate::support::{Place, fixture};

fn recording(name: &str) -> String {
    fixture(&format!("reasons/{name}.rec.gz"))
}

fn replayed(name: &str, fixes: &str) -> Value {
    Place::new().run(&["whatif", "--json", "--fix", fixes, &recording(name)]).last()
}

#[test]
fn the_planted_cause_and_its_fix_come_in_the_first_ten_lines() {
    for (name, kind, names, fix) in [
        ("activations", "activations", "vocoder.py:12", "checkpointing"),
        ("class-attribute", "unused", "`Reanalysis.loaded`", "`Reanalysis.loaded.clear()`"),
        ("closure", "unused", "closure of `scale`", "capture only"),
        ("destructor", "leak", "microscope.cu:17", "Free the block"),
        ("graph-allocation", "leak", "solver.cu:12", "Free the block"),
        ("hooks", "leak", "`net[1]._forward_hooks`", "`maps`"),
        ("local-memory", "local-memory", "median_filter", "local arrays"),
        ("notebook", "unused", "`Out[4]`", "sys.last_traceback"),
        ("optimizer", "optimizer", "clicks.py:19", "fused=True"),
        ("outlier", "outlier", "Iteration 48", "truncate"),
        ("scan-residuals", "temporaries", "2048, 2048", "jax.checkpoint"),
        ("server", "leak", "speech_api.py:12", "`self.inflight`"),
        ("teacher", "unused", "distill.py:12", "no_grad"),
        ("traceback", "unused", "kriging.py:7", "`model.skipped.clear()`"),
        ("two-frameworks", "idle-pool", "104.9 GiB idle", "PREALLOCATE=false"),
        ("view", "unused", "`terminal`", ".clone()"),
    ] {
        let report = Place::new().run(&["explain", "--json", &recording(name)]).last();
        let advice = report["advice"].as_array().unwrap();
        assert_eq!(report["reasons"][0]["kind"], kind, "{name}");
        assert!(advice.len() <= 3 && advice[0].as_str().unwrap().contains(fix), "{advice:?}");

        let text = Place::new().run(&["explain", &recording(name)]).out;
        let top =
            text.lines().take(10).flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        assert!(top.contains(names) && top.contains(fix), "{name}: {top}");
    }
}

#[test]
fn a_setting_is_advised_once() {
    let report = Place::new().run(&["explain", "--json", &recording("two-frameworks")]).last();
    assert_eq!(report["advice"].to_string().matches("PREALLOCATE=false").count(), 1);
}

/// The real peaks are those of tests/programs/use_cases.py, run again with each fix.
#[test]
fn a_replayed_fix_predicts_the_peak_of_a_real_run() {
    for (name, fix, real, tolerance) in [
        ("train", "del", 6_617_956_360_u64, 0.02),
        ("train", "checkpointing", 2_856_730_632, 0.10),
        ("step", "fused", 2_774_078_036, 0.02),
        ("evaluate", "no-grad", 974_651_392, 0.02),
    ] {
        let peak = replayed(name, fix)["combined"]["peak_requested"].as_f64().unwrap();
        assert!((peak / real as f64 - 1.0).abs() <= tolerance, "{fix}: {peak}");
    }
}

#[test]
fn fixes_combine_to_save_more_than_either() {
    let peak = |fixes| replayed("train", fixes)["combined"]["peak_requested"].as_u64().unwrap();
    assert!(peak("del,checkpointing") < peak("del").min(peak("checkpointing")));
}

#[test]
fn a_fix_that_is_unknown_or_does_not_apply_is_an_error_that_lists_the_others() {
    for fix in ["delete", "donate"] {
        let outcome = Place::new().run(&["whatif", "--fix", fix, &recording("train")]);
        assert_eq!(outcome.code, Some(2), "{}", outcome.err);
        assert!(outcome.err.contains("checkpointing"), "{}", outcome.err);
    }
}

fn advice_on(name: &str) -> String {
    Place::new().run(&["explain", "--json", &recording(name)]).last()["advice"].to_string()
}

/// Line 21 reads `ckpt["step"]`, which no kernel does.
#[test]
fn a_del_is_not_advised_without_the_line_that_still_reads_the_variable() {
    assert!(advice_on("resume").contains("having copied out what resume.py:21 reads"));
}

#[test]
fn the_prefill_of_a_healthy_generation_is_no_outlier() {
    assert_eq!(advice_on("generation"), "[]");
}

/// The run failed at 4.2 GiB. Its 24 layers each keep 256 MiB, beside an input and weights of 224 MiB.
#[test]
fn a_first_forward_pass_is_completed_by_the_weights_that_it_has_yet_to_use() {
    let fixes = replayed("first-pass", "smaller-batch");
    let of_fix = |field: &str| fixes["combined"][field].as_f64().unwrap();
    let whole = (of_fix("peak_requested") + of_fix("saves")) / f64::from(1 << 30);
    assert!((5.9..6.4).contains(&whole), "{whole}");
}

#[test]
fn the_screen_shows_unused_memory_and_combines_fixes() {
    let place = Place::new();
    place
        .terminal(&["open", &recording("traceback")])
        .shows("Why it failed: unused")
        .press("3")
        .shows("held but not used")
        .press("2")
        .shows("69.8 GiB not used");
    place
        .terminal(&["open", &recording("train")])
        .shows("The cursor is at the peak")
        .press("8")
        .shows("Run `del logits`")
        .press("\x1b[C")
        .shows("Recompute each layer")
        .press("\r")
        .shows("del + checkpointing");
}

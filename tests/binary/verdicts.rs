//! Verdicts, findings, advice and replays on files from real runs.

use serde_json::{Value, json};

use crate::support::{MIB, Place, fixture};

fn explain(name: &str) -> Value {
    Place::new().run(&["explain", "--json", "--sim", "h100", &fixture(name)]).last()
}

/// On one line, so that wrapping does not matter.
fn text_of(command: &str, name: &str) -> String {
    let outcome = Place::new().run(&[command, &fixture(name)]);
    assert_eq!(outcome.code, Some(0), "{}", outcome.err);
    outcome.out.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn as_recorded(name: &str) -> Value {
    Place::new().run(&["explain", "--json", &fixture(name)]).last()
}

fn replayed(name: &str, conf: &str) -> Value {
    Place::new().run(&["whatif", "--json", "--conf", conf, &fixture(name)]).last()
}

fn growth(name: &str) -> Vec<Value> {
    let findings = as_recorded(name)["findings"].as_array().unwrap().clone();
    findings.into_iter().filter(|finding| finding["kind"] == "growth").collect()
}

/// The peaks are those of running the same program again, on a GPU, with each setting.
#[test]
fn replays_respect_streams_private_pools_and_empty_cache() {
    let confs =
        ["", "expandable_segments:True", "max_split_size_mb:128", "roundup_power2_divisions:4"];
    for (habit, peaks) in [
        ("streams", [10192158720_u64, 6314524672, 24071110656, 11360272384]),
        ("empty-cache", [9401532416, 6356467712, 12987662336, 10605297664]),
        ("graphs", [5844762624, 5062524928, 8090812416, 6366953472]),
        ("mem-pool", [10307502080, 6461325312, 24186454016, 11481907200]),
    ] {
        for (conf, peak) in confs.into_iter().zip(peaks) {
            let row = replayed(&format!("torch/{habit}.pickle.gz"), conf);
            assert_eq!(row["peak_committed"], peak, "{habit} with {conf}");
        }
    }
}

#[test]
fn each_version_of_pytorch_breaks_ties_in_its_own_way() {
    for (walk, peak) in
        [("2.6-walk0", 2608857088_u64), ("2.16-walk0", 2600468480), ("2.16-walk1", 1344274432)]
    {
        assert_eq!(replayed(&format!("torch/torch-{walk}.pickle.gz"), "")["peak_committed"], peak);
    }
}

#[test]
fn a_setting_that_is_new_or_unknown_does_not_drop_the_others() {
    let name = "torch/torch-2.16-new-setting.pickle.gz";
    assert!(text_of("whatif", name).contains("roundup_power2_divisions:4 (recorded)"));

    let mut snapshot = Vec::new();
    let packed = std::fs::read(fixture(name)).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(&packed[..]), &mut snapshot).unwrap();
    let key = b"expandable_segments_reserve";
    let at = snapshot.windows(key.len()).position(|window| window == key).unwrap();
    snapshot[at..at + key.len()].copy_from_slice(b"some_setting_of_later_years");
    let place = Place::new();
    place.write("later.pickle", snapshot);
    let table = place.run(&["whatif", "later.pickle"]).out;
    assert!(table.contains("to the byte") && table.contains("divisions:4 (recorded)"), "{table}");
    assert!(
        place.run(&["explain", "later.pickle"]).out.contains("some_setting_of_later_years:0.5")
    );
}

/// Its three requests of 100, 150 and 200 MiB each follow an `empty_cache()`.
#[test]
fn empty_cache_before_the_same_line_is_no_retry() {
    let name = "torch/empty-cache-same-line.pickle";
    let row = replayed(name, "");
    assert_eq!((&row["peak_committed"], &row["retries"]), (&json!(200 * MIB), &json!(0)));
    assert_eq!(as_recorded(name)["summary"], "No request failed.");
}

#[test]
fn a_late_trace_is_replayed_from_the_layout_that_it_began_with() {
    assert!(text_of("whatif", "torch/leak-truncated.pickle").contains("to the byte"));
}

/// The remedies in the traces' rows were each tried on a GPU, or are the ones that cured the run.
#[test]
fn the_first_advice_fits_the_owner_and_the_program() {
    for (name, cause, first, never) in [
        ("traces/llama-batch-21.rec.gz", "device-full", "checkpointing", "expandable"),
        ("traces/llama-15b.rec.gz", "device-full", "fused=True", "batch"),
        ("traces/optimizer-step.rec.gz", "device-full", "fused=True", "batch"),
        ("traces/cycle.rec.gz", "device-full", "gc.collect()", "batch"),
        ("traces/cublas-beside-idle-cache.rec.gz", "device-full", "empty_cache", "`trim"),
        ("traces/graph-pool.rec.gz", "device-full", "CUDA graphs", "expandable"),
        ("torch/graph-pool.pickle", "device-full", "CUDA graphs", "expandable"),
        ("traces/two-ranks-one-card.rec.gz", "other-process", "each rank", "end that process"),
        ("traces/flax-leak.rec.gz", "fragmentation", "XLA_PYTHON_CLIENT_MEM_FRACTION", "batch"),
        ("traces/undonated.rec.gz", "allocator-limit", "XLA_CLIENT_MEM_FRACTION=0.9", "XLA_PYTHON"),
        ("traces/evaluation.rec.gz", "allocator-limit", "memory_fraction", "checkpoint"),
        ("logs/torch216-expandable-on.log", "fragmentation", "already on", "segments:True"),
    ] {
        let report = as_recorded(name);
        let advice = &report["advice"];
        assert_eq!(report["cause"], cause, "{name}");
        assert!(advice[0].as_str().unwrap().contains(first), "{name}: {advice}");
        assert!(!advice.to_string().contains(never), "{name}: {advice}");
    }
}

#[test]
fn further_advice_names_the_other_remedies_with_their_bytes() {
    for (name, remedy) in [
        (
            "traces/llama-batch-21.rec.gz",
            "not all there at once. By an estimate, that saves 46.2 GiB",
        ),
        ("traces/undonated.rec.gz", "donate_argnums=…). By an estimate, that saves 5.0 GiB"),
        ("traces/evaluation.rec.gz", "are kept. By an estimate, that saves 22.5 GiB"),
    ] {
        assert!(as_recorded(name)["advice"].to_string().contains(remedy), "{name}");
    }
}

#[test]
fn a_setting_is_advised_only_if_a_replay_gets_past_the_failure() {
    let advice = |name: &str| explain(&format!("scripts/{name}.gpumem"))["advice"].to_string();
    assert!(advice("setting-would-fit").contains("expandable_segments"));
    assert!(!advice("setting-would-fail").contains("expandable_segments"));
    assert!(advice("xla-and-torch").contains("FRACTION=0.02"));
}

#[test]
fn a_full_gpu_with_much_idle_memory_is_told_that_no_setting_helps() {
    let evidence = as_recorded("traces/llama-batch-21.rec.gz")["evidence"].to_string();
    assert!(evidence.contains("none of the usual settings"), "{evidence}");
}

#[test]
fn a_cache_that_starved_a_library_is_not_said_to_have_lacked_room() {
    let recording = fixture("traces/cublas-beside-idle-cache.rec.gz");
    let answer = Place::new().run(&["whatif", &recording]).out;
    assert!(answer.contains("It had that much"), "{answer}");
}

#[test]
fn a_replay_counts_what_lies_outside_the_allocator() {
    let whatif = |name: &str, more: &[&str]| {
        let script = fixture(&format!("scripts/{name}.gpumem"));
        Place::new().run(&[&["whatif", "--json", "--sim", "h100", &script], more].concat()).rows()
    };
    assert_eq!(whatif("torch-plus-plain", &["--conf", ""])[0]["fits"], false);
    for row in whatif("xla-and-torch", &[]).into_iter().filter(|row| row["fits"] == true) {
        assert!(row["pool"] == "x" && row["peak_committed"].as_u64() < Some(2048 * MIB), "{row}");
    }
}

#[test]
fn whatif_claims_no_more_than_the_history_shows() {
    for (name, never) in [
        ("traces/llama-15b.rec.gz", "run fits in"),
        ("traces/flax-leak.rec.gz", "FRACTION=0.20"),
        ("torch/no-history.pickle", "export "),
        ("torch/no-history.pickle", "expandable_segments"),
        ("torch/probe-then-fine.pickle", "110.0 GiB"),
    ] {
        assert!(!text_of("whatif", name).contains(never), "{name}");
    }
    assert!(text_of("whatif", "torch/probe-then-fine.pickle").contains("fits in 30.0 GiB"));
}

#[test]
fn healthy_runs_and_single_passes_do_not_leak() {
    for name in [
        "torch/one-step.pickle",
        "torch/graphs.pickle.gz",
        "traces/llama-batch-21.rec.gz",
        "traces/llama-15b.rec.gz",
        "traces/cublas-beside-idle-cache.rec.gz",
        "traces/compile-healthy.rec.gz",
        "traces/grids.rec.gz",
        "traces/uploads.rec.gz",
        "traces/undonated.rec.gz",
    ] {
        assert_eq!(growth(name), [] as [Value; 0], "{name}");
    }
}

#[test]
fn real_leaks_have_their_line_and_their_rate() {
    for (name, site, mebibytes) in [
        ("traces/kept-graph.rec.gz", "leaks.py:28 validate", 26),
        ("traces/slow-leak.rec.gz", "leaks.py:58 <module>", 4),
        ("traces/cycle.rec.gz", "leaks.py:48 <module>", 4096),
        ("torch/probe-then-dies.pickle", "train.py:40 main", 1024),
        (
            "torch/leak-truncated.pickle",
            "torch_cases.py:22 evaluate → torch_cases.py:4 <lambda>",
            24,
        ),
    ] {
        let leak = &growth(name)[0];
        let rate = leak["bytes_per_iteration"].as_u64().unwrap() / MIB;
        assert_eq!((&leak["site"], rate), (&json!(site), mebibytes), "{name}");
    }
}

/// It keeps 4 MiB a second on the host, after 1 GiB of importing.
#[test]
fn a_leak_on_the_host_is_judged_within_the_loop() {
    let leak = &growth("traces/slow-leak.rec.gz")[1];
    let mebibytes = leak["bytes"].as_u64().unwrap() / MIB;
    assert!(leak["memory"] == "host" && (150..280).contains(&mebibytes), "{leak}");
}

#[test]
fn a_caught_probe_is_listed_and_the_fatal_failure_explained() {
    let report = as_recorded("torch/probe-then-dies.pickle");
    assert_eq!(
        (&report["cause"], &report["requested_bytes"]),
        (&json!("device-full"), &json!(1 << 30))
    );
    let failures = report["failures"].as_array().unwrap().iter();
    let listed: Vec<_> =
        failures.map(|it| json!([it["cause"], it["count"], it["survived"]])).collect();
    assert_eq!(listed, [json!(["oversized-request", 1, true]), json!(["device-full", 1, false])]);
    assert!(
        text_of("explain", "torch/probe-then-dies.pickle")
            .contains("100.0 GiB oversized-request survived")
    );
}

#[test]
fn none_needs_evidence() {
    assert_eq!(as_recorded("traces/cupy-died-unseen.rec.gz")["cause"], "undetermined");
    assert_eq!(as_recorded("torch/no-history.pickle")["cause"], "undetermined");
    assert_eq!(as_recorded("traces/compile-healthy.rec.gz")["cause"], "none");
    assert!(!text_of("explain", "traces/compile-healthy.rec.gz").contains("were not traced"));
}

#[test]
fn a_verdict_says_where_the_memory_or_the_addresses_are() {
    let summary = &explain("scripts/two-streams.gpumem")["summary"];
    assert!(summary.as_str().unwrap().contains("in another stream's cache"), "{summary}");
    assert!(
        text_of("explain", "torch/graph-pool.pickle").contains("idle in private pools 4.88 GiB")
    );
    let addresses = text_of("explain", "traces/three-pools.rec.gz");
    assert!(addresses.contains("3 pools have reserved 838.9 GiB") && !addresses.contains("Alive"));
    assert!(text_of("explain", "traces/uploads.rec.gz").contains("pinned 256.0 MiB at its most"));
    assert_eq!(as_recorded("traces/grids.rec.gz")["requested_bytes"], 3904897024_u64);
}

#[test]
fn a_snapshots_pinned_history_is_read() {
    assert_eq!(as_recorded("torch/pinned-history.pickle")["figures"]["final_pinned"], 512 * MIB);
    assert_eq!(as_recorded("torch/graph-pool.pickle")["figures"]["final_pinned"], Value::Null);
}

#[test]
fn the_messages_of_pytorch_2_16_are_read() {
    for (name, cause, request) in [
        ("rejected", "oversized-request", 9438190632_u64),
        ("addresses", "address-space", 9667870720),
    ] {
        let report = as_recorded(&format!("logs/torch216-{name}.log"));
        assert_eq!(report["cause"], cause);
        assert!(report["requested_bytes"].as_u64().unwrap().abs_diff(request) < MIB);
    }
}

#[test]
fn a_limit_that_is_too_low_is_not_called_enough() {
    let run = fixture("traces/train.rec.gz");
    let words = Place::new().run(&["whatif", &run, "--limit", "100MiB"]).out.replace('\n', " ");
    assert!(
        words.contains("That is more than it had") && !words.contains("had that much"),
        "{words}"
    );
}

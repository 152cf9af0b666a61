//! What each of the driver's calls adds to the account.

use serde_json::json;

use super::*;

fn case(name: &str) -> Value {
    trace(&Place::with_standins(), &["python3", CASES, name, "20000"])
}

fn case_events(name: &str) -> Vec<Value> {
    events_of(&Place::with_standins(), &["python3", CASES, name])
}

fn address_of(event: &Value) -> u64 {
    let digits = event["address"].as_str().unwrap().trim_start_matches("0x");
    u64::from_str_radix(digits, 16).unwrap()
}

#[test]
fn only_the_callbacks_of_traced_functions_are_enabled() {
    let program = ["run", "--", "python3", CASES, "list_enabled_callbacks"];
    let asked = ["cuMemAlloc_v2", "cuMemSetAccess", "cuMemMap"];
    let outcome = Place::with_standins().run(&[&program[..], &asked].concat());
    assert_eq!(outcome.out, "cuMemAlloc_v2 cuMemMap\n", "{}", outcome.err);
}

#[test]
fn mappings_come_and_go_with_their_addresses_sizes_and_places() {
    let mut events = case_events("map_and_unmap");
    events.retain(|event| event["address"].is_string());
    let start = address_of(&events[0]);
    let describe = |event: &Value| {
        let offset = (address_of(event) - start) / MIB;
        let size = event["size"].as_u64().unwrap() / MIB;
        let what = event["event"].as_str().unwrap();
        let kind = event["kind"].as_str().unwrap();
        format!("{what} {kind} of {size} MiB at {offset}")
    };
    assert_eq!(
        events.iter().map(describe).collect::<Vec<_>>(),
        [
            "create window of 64 MiB at 0",
            "create block of 4 MiB at 0",
            "create block of 6 MiB at 4",
            "create block of 8 MiB at 10",
            "create block of 12 MiB at 18",
            "create pinned of 2 MiB at 32",
            "remove block of 6 MiB at 4",
            "remove block of 8 MiB at 10",
        ]
    );
}

#[test]
fn a_failed_cu_mem_create_gives_the_size_that_was_asked_for() {
    let events = case_events("create_too_much");
    let oom = events.iter().find(|event| event["event"] == "refusal").unwrap();
    assert_eq!(oom["call"], "cuMemCreate");
    assert_eq!(oom["requested"], 200 * 1024 * MIB);
}

/// What is still there at the end, as each object's kind and its size in MiB, sorted.
fn left_by(place: &Place, case: &str) -> Vec<String> {
    let mut alive: Vec<Value> = Vec::new();
    for event in events_of(place, &["python3", CASES, case]) {
        match event["event"].as_str() {
            Some("create") => alive.push(event),
            Some("remove") => alive.retain(|made| made["id"] != event["id"]),
            _ => {}
        }
    }
    let describe = |made: &Value| {
        format!("{} {}", made["kind"].as_str().unwrap(), made["size"].as_u64().unwrap() / MIB)
    };
    let mut left: Vec<_> = alive.iter().map(describe).collect();
    left.sort();
    left
}

#[test]
fn memory_goes_with_its_context() {
    assert_eq!(left_by(&Place::with_standins(), "end_contexts"), ["block 2"]);
}

#[test]
fn a_free_counts_whichever_device_is_current() {
    let place = Place::with_standins().with("CUDA_VISIBLE_DEVICES", "0,1");
    let figures = &trace(&place, &["python3", CASES, "free_from_another_device"])["figures"];
    assert_eq!(json!([figures["peak_used"], figures["final_used"]]), json!([64 * MIB, 0]));
}

#[test]
fn pitches_arrays_and_handles_count_as_the_memory_that_they_take() {
    for (name, mib) in [("pitch", 32), ("arrays", 64 + 5), ("handles", 8 + 4 + 16)] {
        assert_eq!(case(name)["figures"]["final_committed"], mib * MIB, "{name}");
    }
}

#[test]
fn a_pool_on_the_host_takes_nothing_of_the_gpu() {
    let report = case("host_pool");
    assert_eq!(report["figures"]["peak_committed"], 0, "{report}");
    assert_eq!(report["host"]["most_pinned"], 64 * MIB, "{report}");
}

#[test]
fn a_managed_pools_blocks_are_not_device_memory() {
    assert_eq!(case("managed_pool")["figures"]["peak_committed"], 0);
    let events = case_events("managed_pool");
    assert!(
        events.iter().any(|it| it["kind"] == "managed" && it["size"] == 64 * MIB),
        "{events:?}"
    );
}

#[test]
fn the_newest_forms_of_adding_a_node_and_of_copying_are_seen() {
    assert_eq!(case("newest_calls")["figures"]["peak_committed"], 64 * MIB);
    let mut events = case_events("newest_calls");
    events.retain(|event| event["event"] == "transfer");
    assert_eq!(events.iter().map(|event| &event["size"]).collect::<Vec<_>>(), [500, 24]);
}

#[test]
fn every_node_of_a_graph_counts_whether_it_was_added_or_captured() {
    for (name, mib) in [("graph_nodes", 3 * 64), ("captured_graph", 2 * 96)] {
        assert_eq!(case(name)["figures"]["peak_committed"], mib * MIB, "{name}");
    }
}

#[test]
fn an_allocation_that_outlives_its_graph_is_a_block_that_can_leak() {
    let report = case("graph_leak");
    let leaked = 30 * 288 * MIB;
    assert_eq!(report["figures"]["final_used"], leaked);
    assert_eq!(report["figures"]["final_committed"], leaked);
    assert_eq!(report["figures"]["peak_committed"], leaked + 64 * MIB);
    assert_eq!(report["findings"][0]["kind"], "growth");
}

#[test]
fn a_graphs_allocation_is_freed_by_a_call_or_by_the_launch_of_a_free_node() {
    let figures = &case("graph_frees")["figures"];
    assert_eq!(figures["peak_used"], 992 * MIB);
    assert_eq!([&figures["final_used"], &figures["final_committed"]], [512 * MIB; 2]);
}

#[test]
fn copies_of_every_shape_have_their_sizes() {
    let mut events = case_events("copies");
    events.retain(|event| event["event"] == "transfer");
    let sizes: Vec<_> = events.iter().map(|event| &event["size"]).collect();
    assert_eq!(sizes, [2000, 6000, 700, 300]);
}

#[test]
fn memory_that_another_process_shares_is_seen_and_counts_once() {
    let place = Place::with_standins();
    let report = trace(&place, &["--record", "r.rec", "python3", CASES, "share"]);
    assert_eq!(report["figures"]["peak_committed"], 64 * MIB);
    assert!(place.run(&["export", "r.rec", "--to", "jsonl"]).out.contains("cuIpcOpenMemHandle"));
}

#[test]
fn failing_driver_calls_get_their_verdicts() {
    assert_eq!(case("fill_the_card")["cause"], "device-full");
    assert_eq!(case("pin_too_much")["cause"], "pinned-host");
    assert_eq!(case("free_and_retry")["cause"], "none");
    assert_eq!(case("leak_pinned_memory")["findings"][0]["memory"], "pinned");
    let limited = format!("ulimit -v 100000000; python3 {CASES} look_up_default_pool");
    assert!(
        trace(&Place::with_standins(), &["sh", "-c", &limited])["summary"]
            .as_str()
            .unwrap()
            .starts_with("cuDeviceGetMemPool needs 160.0 GiB of address space")
    );
}

#[test]
fn a_child_that_ends_between_two_samples_gets_its_verdict() {
    let child = format!("python3 {CASES} fill_the_card; sleep 0.1");
    for _ in 0..5 {
        assert_eq!(trace(&Place::with_standins(), &["sh", "-c", &child])["cause"], "device-full");
    }
}

#[test]
fn every_call_is_counted_but_none_of_a_forked_child() {
    assert_eq!(case("use_a_pool")["figures"]["allocations"], 20000);
    assert_eq!(case("fork")["figures"]["final_used"], 4 * MIB);
    let twice = format!("python3 {CASES} fork & python3 {CASES} fork; wait");
    assert_eq!(trace(&Place::with_standins(), &["sh", "-c", &twice])["figures"]["allocations"], 2);
}

#[test]
fn peaks_add_up_only_over_processes_that_were_alive_together() {
    let peak = |script: String| {
        trace(&Place::with_standins(), &["sh", "-c", &script])["figures"]["peak_committed"].clone()
    };
    let hold = format!("python3 {CASES} hold 64");
    assert_eq!(peak(format!("{hold} 0; sleep 1; {hold} 0")), 64 * MIB);
    assert_eq!(
        peak(format!(
            "{hold} 600 > out & until test -s out; do sleep 0.02; done; {hold} 0.5; kill $!"
        )),
        128 * MIB
    );
}

#[test]
fn what_was_not_traced_is_said_and_never_called_fine() {
    let with_cupti_error = |error| Place::with_standins().with("STANDIN_CUPTI_ERROR", error);
    for (place, flag, words) in [
        (Place::with_standins(), "--no-cupti", "--no-cupti was given"),
        (with_cupti_error("39"), "--plain", "another tool is using"),
        (with_cupti_error("33"), "--plain", "virtual GPU"),
        (with_cupti_error("41"), "--plain", "confidential computing"),
        (with_cupti_error("43"), "--plain", "MIG"),
        (with_cupti_error("45"), "--plain", "WSL"),
        (
            Place::with_standins().with("CUDA_INJECTION64_PATH", "/nowhere.so"),
            "--plain",
            "another tool has set",
        ),
    ] {
        let report = trace(&place, &[flag, "python3", CASES, "fill_the_card"]);
        assert!(
            report["cause"] == "undetermined" && report["notes"].to_string().contains(words),
            "{report}"
        );
    }
}

//! Traces from a real profiler, and made-up ones whose truth is known.

use gpumem_analysis::diagnose;
use gpumem_analysis::query::address_layout::AddressLayout;
use gpumem_analysis::whatif;
use gpumem_analysis::whatif::{WhatIfError, WhatIfQuestion};
use gpumem_core::model::{Bytes, GIB, MIB, OomCause, Report, Role, Time};
use gpumem_core::store::History;
use gpumem_core::testing::seeded;
use gpumem_screen::testing::draw_every_view;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::tests::{read, unpacked};
use crate::unsupported::UnsupportedFormat;

/// Two steps of two layers with 4 MiB of weights each, and then a request for 4 GiB of 2.
pub const REAL: &str = "torch/profiler.json.gz";
const OPERATORS: [&str; 3] = ["aten::mm", "aten::add", "aten::cat"];

fn span(category: &str, name: &str, tid: u64, ts: u64, dur: u64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 7, "tid": tid, "ts": ts, "dur": dur})
}

/// On thread 1 and device 0.
fn memory(ts: u64, address: u64, bytes: i64, used: u64, committed: u64) -> Value {
    json!({"ph": "i", "name": "[memory]", "pid": 7, "tid": 1, "ts": ts, "args": {
        "Total Reserved": committed, "Total Allocated": used, "Bytes": bytes, "Addr": address,
        "Device Id": 0, "Device Type": 1,
    }})
}

fn trace_of(events: &[Value]) -> String {
    let gpus = json!([{"id": 0, "name": "A100", "totalGlobalMem": GIB * 40}]);
    format!("{:#}", json!({"schemaVersion": 1, "deviceProperties": gpus, "traceEvents": events}))
}

fn history_of(events: &[Value]) -> History {
    read(trace_of(events).as_bytes()).unwrap()
}

fn report_of(trace: &[u8]) -> Report {
    diagnose::report(&read(trace).unwrap())
}

/// One device of a made-up program.
#[derive(Default)]
pub struct Truth {
    /// Addresses and sizes, with the operator where the trace shows it.
    alive: Vec<(u64, u64, &'static str)>,
    allocations: u64,
    peak_used: u64,
    peak_committed: u64,
}

/// Two devices and two threads, with blocks from before the profile, and events in no order.
pub fn made_up(random: &mut fastrand::Rng) -> (String, [Truth; 2]) {
    const SLOT: u64 = 1 << 20;
    let mut devices = [Truth::default(), Truth::default()];
    let mut events = Vec::new();
    let unprofiled = random.u64(..10);
    for step in 0..unprofiled + random.u64(2..60) {
        let index = step as usize % devices.len();
        let device = &mut devices[index];
        let is_profiled = step >= unprofiled;
        let (ts, tid) = (step * 10, random.u64(1..3));
        let address = random.u64(1..8) * SLOT;
        let before: u64 = device.alive.iter().map(|block| block.1).sum();
        let bytes = match device.alive.iter().position(|block| block.0 == address) {
            Some(at) => -(device.alive.remove(at).1 as i64),
            None => {
                let size = random.u64(1..100) * 512;
                let operator = if is_profiled { random.choice(OPERATORS).unwrap() } else { "" };
                device.alive.push((address, size, operator));
                device.allocations += u64::from(is_profiled);
                events.push(span("cpu_op", operator, tid, ts, 8));
                events.push(span("cpu_op", "aten::empty", tid, ts + 1, 4));
                events.push(span("cpu_op", "aten::of_another_thread", 3, ts, 9));
                size as i64
            }
        };
        if is_profiled {
            let used = before.strict_add_signed(bytes);
            let committed = random.u64(8..16) * SLOT;
            device.peak_used = device.peak_used.max(used).max(before);
            device.peak_committed = device.peak_committed.max(committed);
            let mut event = memory(ts + 2, address, bytes, used, committed);
            event["tid"] = tid.into();
            event["args"]["Device Id"] = index.into();
            events.push(event);
        }
    }
    random.shuffle(&mut events);
    (trace_of(&events), devices)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_trace_in_any_order_gives_the_programs_figures_and_operators(seed in any::<u64>()) {
        let (trace, devices) = made_up(&mut fastrand::Rng::with_seed(seed));
        let history = read(trace.as_bytes()).unwrap();
        prop_assert_eq!(history.tracks.len(), devices.len());
        for (track, truth) in history.tracks.iter().zip(devices) {
            let peak = track.highest();
            prop_assert_eq!(track.allocations(), truth.allocations);
            prop_assert_eq!((peak.used.0, peak.committed.0), (truth.peak_used, truth.peak_committed));
            let end = track.latest();
            prop_assert_eq!(end.totals().used.0, truth.alive.iter().map(|it| it.1).sum::<u64>());
            for (address, size, operator) in truth.alive.into_iter().filter(|it| !it.2.is_empty()) {
                let block = end.objects().find(|it| it.object.address.0 == address).unwrap().object;
                prop_assert_eq!((block.size.0, track.names.call(block.origin)), (size, operator));
            }
            let on_the_map: Bytes = AddressLayout::of(end).pieces().iter().map(|it| it.extent.size).sum();
            prop_assert_eq!(on_the_map, end.totals().committed);
        }
    }

    #[test]
    fn a_trace_that_is_cut_off_never_passes_for_whole(seed in any::<u64>()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (trace, _) = made_up(&mut random);
        let end = random.usize(trace.find("traceEvents").unwrap()..trace.rfind(']').unwrap());
        match read(&trace.as_bytes()[..end]) {
            Ok(history) => prop_assert!(history.tracks.iter().all(|track| track.info.is_cut_off)),
            Err(error) => prop_assert!(error.to_string().contains("cut off"), "{error}"),
        }
    }
}

#[test]
fn a_real_trace_has_its_failure_lines_operators_and_roles() {
    let history = read(&unpacked(REAL)).unwrap();
    let report = diagnose::report(&history);
    assert_eq!(report.verdict.cause, OomCause::OversizedRequest);
    assert_eq!(report.verdict.requested_bytes, Some(GIB * 4));
    assert!(report.evidence().any(|line| line == "The request came from aten::empty."));
    assert_eq!(report.figures.peak_requested, None);
    assert_eq!(report.figures.final_used, Some(MIB * 24));
    assert!(report.notes.iter().any(|note| note.contains("no segments")));
    let roles = report.holdings.roles.unwrap();
    assert_eq!((roles[&Role::Optimizer].most, roles[&Role::Gradient].most), (MIB * 16, MIB * 8));
    let state = report.holdings.largest.iter().find(|it| it.role == Some(Role::Optimizer)).unwrap();
    assert_eq!(state.site, "train.py:11 step");
    assert_eq!(state.operation.as_deref(), Some("aten::zeros_like"));
    let replay = whatif::answer(&history, 0, &WhatIfQuestion::default());
    assert_eq!(replay.err(), Some(WhatIfError::NoSegments));
}

#[test]
fn without_stacks_a_block_is_named_by_its_operator_node_or_label() {
    let history = history_of(&[
        span("user_annotation", "ProfilerStep#3", 1, 0, 100),
        span("cpu_op", "CompiledFunction", 1, 1, 8),
        span("cpu_op", "aten::linear", 1, 2, 6),
        span("cpu_op", "aten::addmm", 1, 3, 4),
        memory(4, 0x1000, 400, 400, 2000),
        span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 1, 10, 9),
        span("cpu_op", "MmBackward0", 1, 11, 7),
        span("cpu_op", "aten::mm", 1, 12, 4),
        memory(13, 0x2000, 300, 700, 2000),
        span("user_annotation", "load", 1, 20, 5),
        memory(21, 0x3000, 200, 900, 2000),
        memory(30, 0x4000, 100, 1000, 2000),
    ]);
    let sites = diagnose::report(&history).holdings.sites;
    assert_eq!(
        sites.iter().map(|(site, _)| site).collect::<Vec<_>>(),
        [
            "aten::linear, no Python stack",
            "backward pass, MmBackward0",
            "load, no Python stack",
            "no stack recorded"
        ]
    );
}

#[test]
fn a_failure_is_judged_by_the_totals_and_the_gpu() {
    let cause = |used: Bytes, committed: Bytes| {
        let mut failure = memory(1, 0, (GIB * 2).0 as i64, used.0, committed.0);
        failure["name"] = "[OutOfMemory]".into();
        let verdict = diagnose::report(&history_of(&[failure])).verdict;
        (verdict.cause, verdict.inferred)
    };
    assert_eq!(cause(GIB * 38, GIB * 39), (OomCause::DeviceFull, true));
    assert_eq!(cause(GIB * 25, GIB * 39), (OomCause::Fragmentation, true));
    assert_eq!(cause(GIB * 5, GIB * 10).0, OomCause::Undetermined);
}

#[test]
fn the_header_is_read_before_or_after_the_events() {
    let keys = r#""distributedInfo": {"backend": "nccl", "rank": 3}, "host_name": "gpu7",
        "mine": not JSON, "baseTimeNanoseconds": 1700000000000000000"#;
    let mut event = memory(0, 0x1000, 512, 512, 512);
    event["ts"] = 7_358_242_968_860.939.into();
    let events = format!(r#""traceEvents": [{event}]"#);
    for trace in [format!("{{{keys}, {events}}}"), format!("{{{events}, {keys}}}")] {
        let track = &read(trace.as_bytes()).unwrap().tracks[0];
        assert_eq!(track.info.title(), "cuda:0, rank 3 on gpu7");
        assert_eq!((track.info.pid, track.info.device_total), (Some(7), None));
        assert_eq!(track.period().start, Time(1_707_358_242_968_860_939));
    }
}

#[test]
fn names_that_break_the_json_cost_only_their_own_events() {
    let sound = String::from_utf8(unpacked(REAL)).unwrap();
    let figures = report_of(sound.as_bytes()).figures;
    for (name, is_lost) in [(r"torch\cuda", true), (r#"a("b", [1])"#, true), ("\n\u{1}", false)] {
        let report = report_of(sound.replace("typing.py", name).as_bytes());
        assert_eq!(report.figures, figures, "{name}");
        assert_eq!(report.notes.iter().any(|note| note.contains("not valid JSON")), is_lost);
    }
}

#[test]
fn a_trace_that_was_pasted_in_a_fence_is_read() {
    let fenced = [b"```json\n", &unpacked(REAL)[..], b"\n```\n"].concat();
    assert_eq!(report_of(&fenced).figures, report_of(&unpacked(REAL)).figures);
}

#[test]
fn events_that_straddle_the_readers_chunks_are_whole() {
    let allocate = |step: u64| memory(step, (step + 1) << 10, 512, (step + 1) * 512, GIB.0);
    let history = history_of(&(0..10_000).map(allocate).collect::<Vec<_>>());
    assert_eq!(history.tracks[0].allocations(), 10_000);
}

#[test]
fn a_trace_with_nothing_to_show_says_how_to_get_one() {
    let mut on_the_cpu = memory(1, 0x1000, 8, 8, 0);
    on_the_cpu["args"]["Device Type"] = 0.into();
    let mut old = memory(1, 0x1000, 8, 8, 0);
    old["args"]["Addr"].take();
    let operator = span("cpu_op", "aten::mm", 1, 0, 1);
    for (trace, words) in [
        (json!([operator]).to_string(), "profile_memory=True"),
        (trace_of(&[operator]), "profile_memory=True"),
        (trace_of(&[on_the_cpu]), "all of the CPU"),
        (trace_of(&[old]), "later PyTorch"),
    ] {
        let error = read(trace.as_bytes()).unwrap_err();
        assert!(error.is::<UnsupportedFormat>() && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn totals_that_contradict_each_other_can_be_drawn() {
    draw_every_view(history_of(&[memory(1, 0x1000, 512, u64::MAX, 512)]));
}

#[test]
fn an_endless_event_is_rejected() {
    let start = br#"{"traceEvents": [{"ph": "X", "name": ""#;
    let endless = std::io::Read::chain(&start[..], std::io::repeat(b'a'));
    assert!(super::read(endless).unwrap_err().to_string().contains("at most 16 MiB"));
}

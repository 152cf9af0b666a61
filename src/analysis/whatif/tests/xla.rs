//! XLA's fixed, growing and unified pools, in advice and in replays.

use gpumem_core::model::{
    AllocatorLimit, AllocatorState, Change, Event, Framework, GIB, PoolKind, Record, RecordEntry,
    RequestedResource,
};
use gpumem_core::testing::quoting;
use gpumem_formats::parse_oom;
use gpumem_formats::testing::fixture_history;
use gpumem_sandbox::testing::played;

use super::*;

fn script(pool: &str, commands: &str) -> History {
    played("t4", &format!("pool x kind=xla {pool}; {commands}")).history().clone()
}

fn advice(history: &History) -> String {
    report(history).verdict.advice.join(" ")
}

#[test]
fn a_pool_that_can_take_the_whole_gpu_is_never_told_to_set_a_fraction() {
    let commands = "alloc a 10GiB pool=x; alloc b 2GiB pool=x";
    assert!(advice(&script("", commands)).contains("MEM_FRACTION=0.9"));
    assert!(script("fraction=0.75+", commands).tracks[0].first_failure().is_none());

    let full = script("fraction=0.75+", "alloc a 10GiB pool=x; alloc b 6GiB pool=x");
    assert_eq!(report(&full).verdict.cause, OomCause::DeviceFull);
    assert!(!advice(&full).to_lowercase().contains("fraction"), "{}", advice(&full));
    assert_eq!(ask(&full, None, None).unwrap().line_to_paste, None);
}

#[test]
fn a_smaller_preallocation_keeps_the_growth() {
    let history = script("fraction=0.75+", "alloc a 1GiB pool=x");
    let line = ask(&history, None, None).unwrap().line_to_paste.unwrap();
    assert_eq!(line, "export XLA_FLAGS=\"$XLA_FLAGS --xla_gpu_memory_fraction_policy=0.06+\"");
    let pasted = ask(&history, Some(&line), None).unwrap().variants.remove(0);
    assert!(pasted.fits && pasted.limit > Some(GIB * 14) && pasted.peak_committed < GIB * 3);
}

#[test]
fn a_fraction_or_no_preallocation_turns_the_growth_off() {
    let history = script("fraction=0.75+", "alloc a 10GiB pool=x; alloc b 2GiB pool=x");
    let fits = |conf| ask(&history, Some(conf), None).unwrap().variants[0].fits;
    assert!(fits("XLA_FLAGS=--xla_gpu_memory_fraction_policy=0.7-0.9"));
    assert!(!fits("XLA_CLIENT_MEM_FRACTION=0.75") && !fits("XLA_PYTHON_CLIENT_PREALLOCATE=false"));
    assert!(ask(&history, Some("XLA_CLIENT_MEM_FRACTION=0.75+"), None).is_err());

    let on_demand =
        script("fraction=0.75+ preallocate=false", "alloc a 10GiB pool=x; alloc b 2GiB pool=x");
    let advice = advice(&on_demand);
    assert!(
        advice.contains("XLA_CLIENT_MEM_FRACTION=") && advice.contains("PREALLOCATE=true"),
        "{advice}"
    );
}

#[test]
fn a_fraction_above_one_needs_unified_memory_and_then_exceeds_the_gpu() {
    let history = script("", "alloc a 20GiB pool=x");
    let fraction = "XLA_CLIENT_MEM_FRACTION=2";
    assert_eq!(ask(&history, Some(fraction), None).err(), Some(WhatIfError::BeyondTheGpu(2.0)));
    let unified = format!("TF_FORCE_UNIFIED_MEMORY=1 {fraction}");
    assert!(ask(&history, Some(&unified), None).unwrap().variants[0].fits);
}

#[test]
fn a_unified_pool_is_stopped_by_its_limit_and_not_by_the_gpu() {
    let allocator = AllocatorState {
        kind: Some(PoolKind::Xla),
        limit: AllocatorLimit::Known(GIB * 160),
        used: Some(GIB * 70),
        ..AllocatorState::of(Framework::Xla)
    };
    let history = quoting(&Oom {
        allocator: Some(allocator),
        device_total: Some(GIB * 80),
        ..Oom::new("", RequestedResource::Device, Some(GIB * 100))
    });
    assert_eq!(report(&history).verdict.cause, OomCause::AllocatorLimit);
    assert!(advice(&history).contains("MEM_FRACTION=2.13 or higher"), "{}", advice(&history));

    let log = "+ export TF_FORCE_UNIFIED_MEMORY=1\nRESOURCE_EXHAUSTED: Out of memory while trying \
               to allocate 107374182400 bytes.";
    let quoted = Oom { device_total: Some(GIB * 80), ..parse_oom(log).unwrap() };
    assert_eq!(report(&quoting(&quoted)).verdict.cause, OomCause::AllocatorLimit);
}

#[test]
fn a_traced_unified_pool_is_advised_a_fraction_above_one() {
    let unify = |mut record: Record| {
        if let RecordEntry::Event(Event { change: Change::Pool(pool), .. }) = &mut record.entry {
            pool.settings += " TF_FORCE_UNIFIED_MEMORY=1";
        }
        record
    };
    let mut history = History::default();
    history.extend(fixture_history("traces/broadcast.rec.gz").records().map(unify));
    let verdict = report(&history).verdict;
    assert!(!verdict.summary.contains("whole GPU"), "{}", verdict.summary);
    let advised = advised(&history, &ask(&history, None, None).unwrap()).unwrap();
    assert!(advised.fits && advised.limit > Some(GIB * 140), "{advised:?}");
}

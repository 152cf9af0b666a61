use gpumem_core::model::{
    AllocatorLimit, AllocatorState, Bytes, Framework, GIB, Oom, OomCause, PoolKind,
    RequestedResource, SuggestedSetting, Verdict,
};
use gpumem_core::testing::quoting;

mod accounting;
mod dry_run;
mod growth;
mod incomplete;
mod owners;
mod reruns;

/// On an OOM's own figures, with no history round it.
fn verdict(oom: &Oom) -> Verdict {
    super::report(&quoting(oom)).verdict
}

/// A PyTorch OOM on an 80 GiB GPU; sizes in GiB.
fn torch(request: u64, used: u64, idle: u64, free: u64, limit: AllocatorLimit) -> Oom {
    let (committed, used) = (Some(GIB * (used + idle)), Some(GIB * used));
    let allocator = AllocatorState {
        name: "PyTorch".into(),
        framework: Some(Framework::PyTorch),
        kind: Some(PoolKind::Torch),
        limit,
        committed,
        used,
        ..Default::default()
    };
    let oom = Oom::new("", RequestedResource::Device, Some(GIB * request));
    Oom {
        device_total: Some(GIB * 80),
        device_free: Some(GIB * free),
        allocator: Some(allocator),
        ..oom
    }
}

#[test]
fn the_same_error_has_different_causes() {
    let capped = AllocatorLimit::Known(GIB * 20);
    for (oom, cause) in [
        (torch(90, 1, 0, 78, AllocatorLimit::Absent), OomCause::OversizedRequest),
        (torch(30, 1, 0, 78, capped), OomCause::OversizedRequest),
        (torch(4, 18, 0, 61, capped), OomCause::AllocatorLimit),
        (torch(4, 10, 9, 60, capped), OomCause::Fragmentation),
        (torch(4, 18, 0, 1, capped), OomCause::OtherProcess),
        (torch(4, 18, 0, 61, AllocatorLimit::Unrecorded), OomCause::AllocatorLimit),
        (torch(4, 18, 0, 61, AllocatorLimit::Absent), OomCause::Undetermined),
        (torch(4, 10, 0, 1, AllocatorLimit::Absent), OomCause::OtherProcess),
        (torch(4, 40, 38, 1, AllocatorLimit::Absent), OomCause::Fragmentation),
        (torch(4, 77, 1, 1, AllocatorLimit::Absent), OomCause::DeviceFull),
    ] {
        let verdict = verdict(&oom);
        assert_eq!(verdict.cause, cause, "{verdict:?}");
        assert!(!verdict.advice.is_empty());
    }
}

#[test]
fn a_near_miss_prints_its_shortfall_and_the_fraction_that_fits() {
    let limit = AllocatorLimit::Known(Bytes(4_829_478_912));
    let allocator = AllocatorState {
        name: "XLA".into(),
        kind: Some(PoolKind::Xla),
        limit,
        ..Default::default()
    };
    let oom = Oom::new("", RequestedResource::Device, Some(Bytes(4_843_897_104)));
    let verdict =
        verdict(&Oom { allocator: Some(allocator), device_total: Some(Bytes::mib(6141)), ..oom });
    assert_eq!(verdict.evidence[0].text, "4.51 GiB asked - 4.50 GiB limit = 13.8 MiB short.");
    assert!(verdict.advice[0].contains("=0.76"));
}

#[test]
fn the_messages_advice_is_contradicted_only_when_it_is_wrong() {
    let advised = |oom| {
        verdict(&Oom { recommends: Some(SuggestedSetting::ExpandableSegments), ..oom }).warnings
    };
    assert!(advised(torch(4, 78, 0, 1, AllocatorLimit::Absent))[0].contains("would not help"));
    assert!(advised(torch(4, 40, 38, 1, AllocatorLimit::Absent)).is_empty());
}

#[test]
fn a_bare_error_lists_what_is_possible() {
    let verdict = verdict(&Oom::default());
    assert_eq!(verdict.cause, OomCause::Undetermined);
    assert!(
        verdict.possible.contains(&OomCause::AddressSpace)
            && verdict.advice[1].contains("gpumem-tui run")
    );
}

fn reported(script: &str) -> gpumem_core::model::Report {
    super::report(gpumem_sandbox::testing::played("h100", script).history())
}

#[test]
fn memory_that_can_be_won_back_leads_the_advice() {
    for (script, remedy) in [
        (
            "stream s; pool p; alloc a 60G pool=p stream=s; busy s 5s; free a; alloc b 60G pool=p",
            "Synchronise that stream",
        ),
        (
            "pool x kind=xla; alloc a 1M pool=x; alloc b 30G",
            "Set XLA_PYTHON_CLIENT_PREALLOCATE=false",
        ),
        ("pool t kind=torch; alloc a 60G pool=t; free a; alloc b 30G", "Empty PyTorch's cache"),
        ("pool t kind=torch; alloc a 1G pool=t; free a; alloc b 70G; alloc c 30G", "Hold less"),
    ] {
        let verdict = reported(script).verdict;
        assert!(
            verdict.cause == OomCause::DeviceFull && verdict.advice[0].starts_with(remedy),
            "{verdict:?}"
        );
    }
}

#[test]
fn one_staging_pool_that_grows_is_not_a_leak() {
    let copies = [120, 200, 500, 600].map(|size| format!("copy h d {size}M via=s")).join("; ");
    assert!(
        reported(&format!("pool s kind=xla-host; alloc d 2G; host h 2G; {copies}"))
            .findings
            .is_empty()
    );
}

//! The limits that a replay must keep, and scripts that go on after an OOM.

use gpumem_core::model::{
    Change, GIB, Pool, ProcessLimit, ProcessLimitSource, Reading, Record, RecordEntry, Sample, Time,
};
use gpumem_core::testing::edits::with_event;
use gpumem_formats::testing::fixture_history;
use gpumem_sandbox::testing::played;

use super::*;

fn only(history: &History, conf: &str, limit: Option<u64>) -> WhatIfVariant {
    ask(history, Some(conf), limit.map(Bytes::mib)).unwrap().variants.remove(0)
}

/// One block after another, in MiB.
fn run(blocks: &[u64]) -> History {
    let mut run = TorchRun::under(GIB * 8);
    for &mebibytes in blocks {
        let block = run.alloc("a.py:1 f", mebibytes);
        run.free(block);
    }
    run.history()
}

fn with_limit(history: &History, position: usize, mebibytes: u64) -> History {
    let pool = history.tracks[0].latest().pools().next().unwrap().clone();
    let pool = Pool { limit: Some(Bytes::mib(mebibytes)), ..pool };
    with_event(history, position, Change::Pool(Box::new(pool)))
}

#[test]
fn a_warm_cache_serves_nothing_beyond_the_limit_and_yields_to_it() {
    let whole = run(&[1000, 300, 300]);
    let late = begun_at(&whole, whole.tracks[0].end() - 4, LateStart::AfterWarmUp);
    assert_eq!(only(&late, "", None).peak_committed, Bytes::mib(1000));
    assert!(!only(&late, "", Some(100)).fits);
    let under = only(&late, "", Some(400));
    assert!(under.fits && under.peak_committed == Bytes::mib(300), "{under:?}");
}

#[test]
fn the_programs_own_limit_holds_under_other_settings_from_when_it_was_set() {
    let rounding = "roundup_power2_divisions:2";
    let limited = with_limit(&run(&[1100]), 1, 1200);
    assert!(only(&limited, "", None).fits && !only(&limited, rounding, None).fits);
    assert!(only(&limited, rounding, Some(2000)).fits);

    let unlimited = run(&[1100, 100]);
    let set_late = with_limit(&unlimited, unlimited.tracks[0].events_in_memory() - 2, 500);
    assert!(only(&set_late, "", None).fits && only(&set_late, rounding, None).fits);
}

#[test]
fn a_setting_that_overfills_the_gpu_or_the_processs_limit_does_not_fit() {
    let mut history = fixture_history("fit/llama-8.rec.gz");
    let run = main_track(&history).unwrap();
    let room = |history: &History| Workload::of(&history.tracks[run], None).unwrap().bounds.room;
    assert!((Some(GIB * 138)..Some(GIB * 140)).contains(&room(&history)));
    let rounding = "roundup_power2_divisions:2";
    assert!(only(&history, rounding, None).fits);

    let last = *history.tracks[run].samples().last().unwrap();
    let limit = track_figures(&history.tracks[run]).peak_committed.unwrap() + GIB;
    let process_limit =
        Some(ProcessLimit { by: ProcessLimitSource::Mps, size: limit, shared: Bytes::ZERO });
    let reading = Reading { process_limit, ..last.reading };
    let sample = Sample { time: Time(last.time.0 + 1), reading };
    history.apply(Record { track: run as u32, entry: RecordEntry::Sample(Box::new(sample)) });
    assert!(room(&history) < Some(limit));
    assert!(only(&history, "", None).fits && !only(&history, rounding, None).fits);
}

#[test]
fn a_script_with_many_ooms_is_judged_at_its_first_as_a_rerun_is() {
    let mut cured = 0;
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut commands = String::new();
        let mut live = Vec::new();
        for number in 0..150 {
            if !live.is_empty() && random.u8(..100) < 40 {
                commands += &format!("; free a{}", live.swap_remove(random.usize(..live.len())));
            } else {
                let size = 2_f64.powf(22.0 + 9.0 * random.f64()) as u64;
                commands += &format!("; alloc a{number} {size} pool=t");
                live.push(number);
            }
        }
        let rerun = |conf: &str| {
            let option = if conf.is_empty() { String::new() } else { format!("conf={conf}") };
            let script = format!("limit device 6GiB; pool t kind=torch {option}{commands}");
            played("h100", &script).history().clone()
        };
        let first_oom = |history: &History| {
            let track = &history.tracks[0];
            track.first_failure().map_or(usize::MAX, |(index, _)| track.steps_before(index))
        };
        let history = rerun("");
        cured += usize::from(assert_invariants(&history, &format!("seed {seed}")));
        for variant in ask(&history, None, None).unwrap().variants {
            let gets_past = first_oom(&rerun(&variant.conf)) > first_oom(&history);
            assert_eq!(variant.fits, gets_past, "seed {seed}: {variant:?}");
        }
    }
    assert!((5..25).contains(&cured), "both outcomes must be tried, but {cured} were cured");
}

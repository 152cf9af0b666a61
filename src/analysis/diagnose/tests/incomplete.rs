//! Histories that lack events or end in a program's exit, and weights that do not stay put.

use std::time::Duration;

use gpumem_core::model::{
    Bytes, Coverage, GIB, ProcessEnd, Reading, Report, Role, Time, TrackInfo,
};
use gpumem_core::store::{History, Journal};
use gpumem_formats::testing::TorchRun;

use super::growth::{BUILD, FORWARD, SEED, train_once, with_a_model};
use crate::diagnose::report;

/// Thirty iterations that each leave a block behind, as far as the history shows.
fn leaving_blocks(loses_events: impl Fn(usize) -> bool) -> Report {
    let mut run = with_a_model(GIB * 8);
    for iteration in 0..30 {
        train_once(&mut run);
        run.alloc("t.py:7 main", 50);
        if loses_events(iteration) {
            run.lose_events();
        }
    }
    report(&run.history())
}

#[test]
fn blocks_whose_frees_may_be_lost_are_no_leak() {
    assert!(leaving_blocks(|_| true).findings.is_empty());

    let mut run = with_a_model(GIB * 8);
    for _ in 0..20 {
        train_once(&mut run);
        run.alloc("t.py:7 main", 50);
    }
    run.lose_events();
    (0..3).for_each(|_| train_once(&mut run));
    let Report { findings, tables, .. } = report(&run.history());
    assert!(findings.is_empty(), "{findings:?}");
    let tables = format!("{tables:?}");
    assert!(tables.contains("perhaps freed") && !tables.contains("leak"), "{tables}");
}

#[test]
fn a_leak_is_found_on_either_side_of_lost_events() {
    for gap in [2, 15, 28] {
        let findings = leaving_blocks(|iteration| iteration == gap).findings;
        let rates: Vec<_> = findings.iter().map(|it| it.bytes_per_iteration).collect();
        assert_eq!(rates, [Some(Bytes::mib(50))], "{gap}");
    }
}

/// A process that is watched for a minute, with a sample each second, in MiB.
fn watched(resident: impl Iterator<Item = u64>) -> History {
    let covers = Coverage { samples: true, ..Coverage::NOTHING };
    let mut journal = Journal::new(0, TrackInfo { covers, ..TrackInfo::default() });
    for (mebibytes, second) in resident.zip(0..) {
        let reading = Reading { host_rss: Some(Bytes::mib(mebibytes)), ..Reading::default() };
        journal.sample(Time(0) + Duration::from_secs(second), reading);
    }
    journal.revise(|info| info.ended = Some(ProcessEnd::Gone));
    let mut history = History::default();
    history.extend(journal.drain());
    history
}

#[test]
fn the_samples_of_an_exit_do_not_hide_a_host_leak() {
    let leak = || (0..60).map(|second| 500 + second * 10);
    for exit in [&[][..], &[0], &[700, 90], &[700, 90, 0, 0]] {
        let history = watched(leak().chain(exit.iter().copied()));
        assert_eq!(report(&history).findings.len(), 1, "{exit:?}");
        let samples = history.tracks[0].samples();
        assert!(samples.iter().all(|sample| sample.reading.host_rss != Some(Bytes::ZERO)));
    }
    assert!(report(&watched(leak().chain([400; 20]))).findings.is_empty());
}

const STEP: &str = "t.py:7 main > site-packages/torch/optim/optimizer.py:4 wrapper > o.py";

/// The bytes of parameters and of optimizer state at the peak, where `update` is the stack
/// that replaces each weight, if any does.
fn parameters_and_state(update: Option<&str>, steps: usize) -> [Option<Bytes>; 2] {
    let mut run = TorchRun::under(GIB * 8);
    let sizes = [12, 12, 16];
    let mut weights = sizes.map(|size| run.alloc(BUILD, size));
    for step in 0..steps {
        let saved = run.alloc(FORWARD, 100);
        let seed = run.alloc(SEED, 1);
        let gradients = sizes.map(|size| run.alloc("", size));
        run.free(saved.into_iter().chain(seed));
        for size in sizes.into_iter().filter(|_| step == 0) {
            run.alloc(&format!("{STEP}:30 step"), size);
        }
        for (weight, size) in weights.iter_mut().zip(sizes) {
            let change = run.alloc(update.unwrap_or(&format!("{STEP}:35 step")), size);
            if let Some(update) = update {
                let old = std::mem::replace(weight, run.alloc(update, size));
                run.free(old);
            }
            run.free(change);
        }
        run.free(gradients.into_iter().flatten());
    }
    run.alloc(FORWARD, 1000);
    run.free(weights.into_iter().flatten());
    let roles = report(&run.history()).holdings.roles.unwrap();
    [Role::Parameter, Role::Optimizer].map(|role| roles[&role].bytes)
}

#[test]
fn a_weight_that_an_update_replaces_is_still_a_parameter() {
    for update in [None, Some(&*format!("{STEP}:36 step")), Some("t.py:8 main")] {
        for steps in [1, 4] {
            let found = parameters_and_state(update, steps);
            assert_eq!(found, [Some(Bytes::mib(40)); 2], "{update:?}, {steps}");
        }
    }
}

#[test]
fn a_second_model_has_parameters_too() {
    let mut run = with_a_model(GIB * 8);
    train_once(&mut run);
    // One has the size of a gradient, and the other is data.
    for size in [4, 6] {
        run.alloc("t.py:9 main > m.py:2 __init__", size);
    }
    (0..2).for_each(|_| train_once(&mut run));
    let roles = report(&run.history()).holdings.roles.unwrap();
    assert_eq!(roles[&Role::Parameter].most, Bytes::mib(24 * 4 + 4));
}

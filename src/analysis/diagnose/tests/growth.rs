//! Leaks, and what only looks like one.

use gpumem_core::model::{Bytes, Extent, Finding, GIB};
use gpumem_formats::testing::TorchRun;

use crate::diagnose::{GrowthWatch, report};

pub const BUILD: &str = "t.py:1 main > site-packages/torch/nn/modules/linear.py:9 __init__";
pub const FORWARD: &str =
    "t.py:5 main > site-packages/torch/nn/modules/module.py:1 _call_impl > m.py:3 forward";
pub const SEED: &str = "t.py:6 main > site-packages/torch/autograd/__init__.py:1 _make_grads";
const VALIDATE: &str =
    "t.py:8 main > t.py:20 validate > site-packages/torch/nn/modules/module.py:1 _call_impl";

type Program = fn(&mut TorchRun);

fn many(run: &mut TorchRun, stack: &str, count: usize, mebibytes: u64) -> Vec<Extent> {
    (0..count).map_while(|_| run.alloc(stack, mebibytes)).collect()
}

pub fn with_a_model(gpu: Bytes) -> TorchRun {
    let mut run = TorchRun::under(gpu);
    many(&mut run, BUILD, 24, 4);
    run
}

pub fn train_once(run: &mut TorchRun) {
    let input = run.alloc("t.py:4 main", 2);
    let saved = many(run, FORWARD, 24, 16);
    let seed = run.alloc(SEED, 1);
    let gradients = many(run, "", 24, 4);
    run.free(saved.into_iter().chain(seed).chain(input).chain(gradients));
}

fn findings_of(program: impl FnOnce(&mut TorchRun)) -> Vec<Finding> {
    let mut run = with_a_model(GIB * 8);
    program(&mut run);
    report(&run.history()).findings
}

fn train(run: &mut TorchRun, iterations: usize, mut also: impl FnMut(&mut TorchRun, usize)) {
    for iteration in 0..iterations {
        train_once(run);
        also(run, iteration);
    }
}

#[test]
fn work_that_is_under_way_or_levels_off_is_no_leak() {
    let programs: [(&str, Program); 10] = [
        ("building", |run| drop(many(run, BUILD, 200, 16))),
        ("a forward pass that fails", |run| drop(many(run, FORWARD, 200, 64))),
        ("training", |run| train(run, 30, |_, _| {})),
        ("too few iterations", |run| train(run, 3, |run, _| _ = run.alloc("t.py:7 main", 50))),
        ("a longer sequence through an unrolled loop", |run| {
            for length in [10, 10, 700] {
                let states = many(run, "t.py:3 main", length, 32);
                if states.len() == length {
                    train_once(run);
                    run.free(states);
                }
            }
        }),
        ("data loaded before the loop", |run| {
            many(run, "t.py:2 main", 100, 8);
            train(run, 2, |_, _| {});
        }),
        ("weights read by hand", |run| {
            for size in (2..9).cycle().take(70) {
                let copy = run.alloc("t.py:3 main", size * 2);
                run.alloc("t.py:2 main", size);
                run.free(copy);
            }
        }),
        ("a cache that fills", |run| {
            train(run, 40, |run, iteration| {
                drop(many(run, "t.py:7 main", (iteration < 15).into(), 8))
            });
        }),
        ("a queue of fixed length", |run| {
            let mut queue = std::collections::VecDeque::new();
            train(run, 40, |run, _| {
                queue.extend(run.alloc("t.py:7 main", 8));
                run.free((queue.len() > 10).then(|| queue.pop_front().unwrap()));
            });
        }),
        ("a list that each epoch empties", |run| {
            let mut list = Vec::new();
            train(run, 29, |run, iteration| {
                run.free(list.drain(..if iteration % 10 == 0 { list.len() } else { 0 }));
                list.extend(run.alloc("t.py:7 main", 8));
            });
        }),
    ];
    for (name, program) in programs {
        assert_eq!(findings_of(program), [], "{name}");
    }
}

#[test]
fn a_leak_is_given_per_iteration_and_as_time_left() {
    let findings = findings_of(|run| train(run, 20, |run, _| _ = run.alloc("t.py:7 main", 100)));
    let [leak] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!(leak.site.as_deref(), Some("t.py:7 main"));
    assert_eq!(leak.bytes_per_iteration, Some(Bytes::mib(100)));
    // The GPU's 8192 MiB, less the last iteration's peak of 1900 leaked and 579 of its own.
    assert_eq!(leak.iterations_left, Some(57));
    assert!(leak.seconds_left.is_some_and(|seconds| (5..8).contains(&seconds)), "{leak:?}");
}

#[test]
fn growth_is_warned_of_once_it_has_gone_on_and_again_when_time_is_short() {
    let warnings_after = |checks: &[usize], leaks: fn(usize) -> bool| {
        let mut watch = GrowthWatch::default();
        let check = |&iterations: &usize| {
            let mut run = with_a_model(GIB * 8);
            train(&mut run, iterations, |run, it| {
                _ = leaks(it).then(|| run.alloc("t.py:7 main", 100))
            });
            let warnings = watch.check_tracks(&run.history());
            warnings.into_iter().map(|it| (it.finding.site, it.finding.iterations_left)).next()
        };
        checks.iter().map(check).collect::<Vec<_>>()
    };
    let warning = |left| Some((Some("t.py:7 main".into()), Some(left)));
    let expected = [None, None, warning(47), warning(7), None];
    assert_eq!(warnings_after(&[10, 20, 30, 70, 71], |_| true), expected);
    assert_eq!(warnings_after(&[10, 20, 30], |iteration| iteration < 10), [None, None, None]);
}

#[test]
fn leaks_of_other_shapes_are_found() {
    let programs: [(&str, Program); 6] = [
        ("t.py:7", |run| {
            for iterations in [20, 30] {
                let mut list = Vec::new();
                train(run, iterations, |run, _| list.extend(run.alloc("t.py:7 main", 8)));
                run.free(list.into_iter().filter(|_| iterations == 20));
            }
        }),
        ("no_grad", |run| {
            train(run, 3, |_, _| {});
            for _ in 0..10 {
                let input = run.alloc("t.py:8 main > t.py:19 validate", 2);
                many(run, VALIDATE, 12, 4);
                run.free(input);
            }
        }),
        ("t.py:7", |run| {
            train(run, 60, |run, it| drop(many(run, "t.py:7 main", (it % 10 == 9).into(), 8)))
        }),
        ("t.py:7", |run| {
            train(run, 20, |run, it| _ = run.alloc("t.py:7 main", 2 + it as u64 * 7 % 11))
        }),
        ("t.py:7", |run| {
            let mut all = None;
            train(run, 20, |run, iteration| {
                let longer = run.alloc("t.py:7 main", 12 * (iteration as u64 + 1));
                run.free(std::mem::replace(&mut all, longer));
            });
        }),
        ("t.py:7", |run| {
            train(run, 10, |run, _| _ = run.alloc("t.py:7 main", 8));
            for _ in 0..100 {
                let blocks = many(run, VALIDATE, 12, 4);
                run.free(blocks);
            }
        }),
    ];
    for (number, (word, program)) in programs.into_iter().enumerate() {
        let findings = findings_of(program);
        let advice = findings.first().and_then(|leak| leak.advice.as_deref()).unwrap_or_default();
        assert!(advice.contains(word), "{number}: {findings:?}");
    }
}

#[test]
fn a_leak_is_found_in_a_track_whose_events_are_mostly_evicted() {
    let mut run = with_a_model(GIB * 8);
    train(&mut run, 60, |run, _| {
        run.alloc("t.py:7 main", 8);
        for _ in 0..10 {
            train_once(run);
        }
    });
    let mut bounded = gpumem_core::store::History::bounded(3000);
    bounded.extend(run.history().records());
    assert_eq!(report(&bounded).findings.len(), 1);
}

#[test]
fn a_leak_that_gains_little_in_the_kept_events_is_still_named_with_its_rate() {
    let whole = gpumem_formats::testing::fixture_history("traces/slow-leak.rec.gz");
    let truth = &report(&whole).findings[0];
    let bounded = gpumem_core::testing::history_of(whole.records(), 3000);
    let found = &report(&bounded).findings[0];
    assert!(found.summary.contains("for the last"), "{}", found.summary);
    assert_eq!((&found.site, found.bytes_per_iteration), (&truth.site, truth.bytes_per_iteration));
}

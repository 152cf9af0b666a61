//! Advice fits whose bytes filled the GPU, and what the program already does.

use gpumem_core::model::{Annotation, Bytes, GIB};
use gpumem_formats::testing::TorchRun;

use super::growth::{FORWARD, SEED, train_once, with_a_model};
use crate::diagnose::report;

/// After some healthy iterations, a deeper forward pass from `stack` fills the GPU.
fn advice_on(stack: &str, shape: [u64; 2]) -> String {
    let mut run = with_a_model(GIB * 2);
    for _ in 0..3 {
        train_once(&mut run);
    }
    let input = run.alloc("t.py:4 main", 2);
    run.annotate(input, Annotation { shape: Some(shape.into()), ..Annotation::default() });
    while run.alloc(stack, 16).is_some() {}
    report(&run.history()).verdict.advice.join("\n")
}

#[test]
fn activations_are_checkpointed_unless_they_already_are() {
    assert!(advice_on(FORWARD, [8, 512]).contains("checkpointing"));
    let checkpointed = format!("site-packages/torch/utils/checkpoint.py:1 checkpoint > {FORWARD}");
    let advice = advice_on(&checkpointed, [8, 512]);
    assert!(!advice.contains("checkpoint") && advice.contains("Halve the batch"), "{advice}");
}

#[test]
fn a_gpu_that_the_batch_filled_points_to_fit() {
    assert!(advice_on(FORWARD, [8, 512]).contains("gpumem-tui fit"));
    assert!(!advice_on(FORWARD, [1, 512]).contains("gpumem-tui fit"));
}

#[test]
fn a_batch_of_one_is_not_made_smaller() {
    let advice = advice_on(FORWARD, [1, 512]);
    assert!(advice.contains("batch is 1 already") && !advice.contains("Halve"), "{advice}");
}

#[test]
fn an_evaluation_that_saves_its_graph_is_told_of_no_grad() {
    let advice = advice_on(&format!("t.py:9 evaluate > {FORWARD}"), [8, 512]);
    assert!(advice.contains("no_grad") && !advice.contains("checkpoint"), "{advice}");
}

#[test]
fn a_server_is_given_its_own_flag() {
    let advice =
        advice_on(&format!("site-packages/vllm/v1/worker/a.py:9 run > {FORWARD}"), [8, 512]);
    assert!(advice.starts_with("Lower --gpu-memory-utilization"), "{advice}");
}

#[test]
fn an_optimizer_without_a_fused_form_is_told_of_foreach() {
    let mut run = with_a_model(Bytes::mib(500));
    run.alloc(FORWARD, 2);
    let seed = run.alloc(SEED, 1);
    run.free(seed);
    let step = "t.py:7 main > site-packages/torch/optim/rmsprop.py:1 _multi_tensor_rmsprop";
    while run.alloc(step, 20).is_some() {}
    let advice = report(&run.history()).verdict.advice;
    assert!(advice[0].starts_with("Give the optimizer foreach=False"), "{advice:?}");
}

#[test]
fn a_search_for_a_batch_size_is_listed_and_the_last_failure_explained() {
    let mut run = TorchRun::under(Bytes::mib(100));
    for size in [400, 400, 200] {
        assert_eq!(run.alloc("a.py:1 probe", size), None);
    }
    run.fragment_and_fail();
    let report = report(&run.history());
    let listed = report.failures.iter().map(|it| (it.cause.word(), it.count, it.survived));
    assert_eq!(
        listed.collect::<Vec<_>>(),
        [
            ("oversized-request", 2, true),
            ("oversized-request", 1, true),
            ("fragmentation", 1, false)
        ]
    );
    assert_eq!(report.verdict.requested_bytes, Some(Bytes::mib(70)));
}

#[test]
fn of_a_cascade_the_first_failure_is_explained() {
    let mut run = TorchRun::under(Bytes::mib(100));
    run.fragment_and_fail();
    assert_eq!(run.alloc("a.py:9 save", 90), None);
    assert_eq!(report(&run.history()).verdict.requested_bytes, Some(Bytes::mib(70)));
}

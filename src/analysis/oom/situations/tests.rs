use gpumem_core::model::ReasonKind::{Activations, Leak, Optimizer, Temporaries, Weights};
use gpumem_core::model::{ReasonKind, TrackInfo, TrackSource};
use gpumem_core::store::Journal;

use super::{CATALOGUE, known_fix};

/// `stack` has `PATH:FUNCTION` for each frame in an installed package, innermost first.
fn fix(stack: &str, kind: ReasonKind) -> &'static str {
    let mut journal = Journal::new(0, TrackInfo::new(TrackSource::Trace));
    let frames = stack.split(' ').filter_map(|frame| frame.split_once(':'));
    let mut frame = |(path, function)| {
        journal.frame(function, &format!("/envs/diffusers/lib/site-packages/{path}"), 1)
    };
    let frames = frames.map(&mut frame).collect();
    let origin = journal.origin("", frames);
    known_fix(&journal.into_history().tracks[0].names, origin, kind).unwrap_or_default()
}

#[test]
fn a_stack_and_a_kind_give_the_librarys_own_fix() {
    let gathering =
        "transformers/trainer_pt_utils.py:nested_concat transformers/trainer.py:evaluate";
    let attention = "transformers/models/a/modeling_a.py:eager_attention_forward";
    let vae =
        "diffusers/models/autoencoders/autoencoder_kl.py:decode diffusers/pipelines/a.py:__call__";
    for (stack, kind, words) in [
        (gathering, Leak, "eval_accumulation_steps"),
        (gathering, Leak, "preprocess_logits_for_metrics"),
        ("torchmetrics/classification/auroc.py:update", Leak, "compute_on_cpu"),
        ("transformers/generation/utils.py:generate", Activations, "max_new_tokens"),
        ("transformers/trainer.py:training_step", Activations, "gradient_checkpointing"),
        ("torch/optim/adam.py:_init_group transformers/trainer.py:train", Optimizer, "adamw_8bit"),
        ("transformers/modeling_utils.py:from_pretrained", Weights, "quantization_config"),
        (attention, Activations, "sdpa"),
        (attention, Temporaries, "sdpa"),
        (vae, Temporaries, "enable_tiling"),
    ] {
        assert!(fix(stack, kind).contains(words), "{stack}: {}", fix(stack, kind));
    }
}

#[test]
fn other_kinds_and_plain_pytorch_have_no_known_fix() {
    assert_eq!(fix("transformers/generation/utils.py:generate", Leak), "");
    assert_eq!(fix("torch/nn/modules/module.py:_apply", Weights), "");
    assert_eq!(fix("torch/autograd/graph.py:_engine_run_backward", Activations), "");
    assert_eq!(fix("", Activations), "");
}

#[test]
fn the_catalogue_is_consistent() {
    let situations = || CATALOGUE.topics.values().flatten();
    let named: Vec<_> = situations().flat_map(|it| it.when.iter().chain(&it.unless)).collect();
    for name in &named {
        assert!(CATALOGUE.signs.contains_key(*name), "{name} is not defined");
    }
    for name in CATALOGUE.signs.keys() {
        assert!(named.contains(&name), "{name} is not used");
    }
    for situation in situations() {
        assert!(!situation.advice.is_empty());
        assert_eq!(situation.kinds.is_empty(), situation.reason.is_none(), "{:?}", situation.when);
    }
}

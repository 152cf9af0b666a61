//! Infers how a program works from the file and function names in its stacks.

use gpumem_core::model::{NameTable, OriginId};

use super::frames::{CodeKind, classified_frames};

/// The memory-saving techniques that a program already uses, judged by the files in its stacks.
pub struct MemorySavingTechniques {
    /// Activation checkpointing.
    pub checkpoints: bool,
    /// Sharding with FSDP or DeepSpeed ZeRO.
    pub shards: bool,
    /// An optimizer with compact state: one from bitsandbytes or torchao, or Adafactor.
    pub compact_state: bool,
}

impl MemorySavingTechniques {
    pub fn of(names: &NameTable) -> Self {
        let uses = |paths: &[&str]| {
            let is_in = |name: &str| paths.iter().any(|path| name.contains(path));
            names.symbols().iter().any(|name| is_in(&name.replace('\\', "/")))
        };
        Self {
            checkpoints: uses(&["torch/utils/checkpoint.py", "/activation_checkpointing/"]),
            shards: uses(&["torch/distributed/fsdp/", "deepspeed/runtime/zero/"]),
            compact_state: uses(&["bitsandbytes/optim/", "torchao/optim/", "adafactor.py"]),
        }
    }
}

/// What the program was doing in a call stack, for the cases in which a remedy or a finding depends
/// on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackPurpose {
    /// Building, loading or compiling.
    SettingUp,
    /// The update of a `foreach` optimizer, which works on all tensors at once. `can_fuse` says
    /// whether it has a fused implementation.
    ForeachStep { can_fuse: bool },
    /// Computing the loss.
    Loss,
    /// Evaluating the model, or running it for inference.
    Evaluation,
}

const FUSED_OPTIMIZERS: [&str; 4] = ["adam", "adamw", "sgd", "adagrad"];
const LOSSES: [&str; 4] = ["cross_entropy", "log_softmax", "nll_loss", "ForCausalLMLoss"];
/// The first words of the names of functions that set a program up.
const SETTING_UP: [&str; 8] =
    ["init", "initialize", "load", "restore", "build", "compile", "warmup", "deserialize"];
const EVALUATING: [&str; 8] =
    ["eval", "evaluate", "validate", "validation", "test", "infer", "inference", "predict"];

/// Returns a stack's purpose, decided by the innermost frame that shows one.
pub fn stack_purpose(names: &NameTable, origin: OriginId) -> Option<StackPurpose> {
    classified_frames(names, origin).find_map(|(code, place)| {
        let function = place.function;
        let first_word = function.split('_').find(|word| !word.is_empty()).unwrap_or_default();
        if let Some(optimizer) = function.strip_prefix("_multi_tensor_") {
            Some(StackPurpose::ForeachStep { can_fuse: FUSED_OPTIMIZERS.contains(&optimizer) })
        } else if LOSSES.iter().any(|loss| function.contains(loss)) {
            Some(StackPurpose::Loss)
        } else if SETTING_UP.contains(&first_word)
            || function == "from_pretrained"
            || place.file.starts_with("<frozen importlib")
        {
            Some(StackPurpose::SettingUp)
        } else {
            (code == CodeKind::User && EVALUATING.contains(&first_word))
                .then_some(StackPurpose::Evaluation)
        }
    })
}

//! What the names in a program's stacks say of how it works.

use gpumem_core::model::{Names, OriginId};

use super::frames::{Code, places};

/// The ways of saving memory that a program already uses.
pub struct Habits {
    pub checkpoints: bool,
    pub shards: bool,
    pub has_8_bit_state: bool,
}

impl Habits {
    pub fn of(names: &Names) -> Self {
        let uses = |paths: &[&str]| {
            let is_in = |name: &str| paths.iter().any(|path| name.contains(path));
            names.symbols().iter().any(|name| is_in(&name.replace('\\', "/")))
        };
        Self {
            checkpoints: uses(&["torch/utils/checkpoint.py", "/activation_checkpointing/"]),
            shards: uses(&["torch/distributed/fsdp/", "deepspeed/runtime/zero/"]),
            has_8_bit_state: uses(&["bitsandbytes/optim/", "torchao/optim/", "adafactor.py"]),
        }
    }
}

/// What a stack was doing, where a remedy or a finding depends on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Building, loading or compiling.
    SettingUp,
    /// The update of an optimizer that works on all tensors at once.
    ForeachStep {
        can_fuse: bool,
    },
    Loss,
    Evaluation,
}

const FUSED_OPTIMIZERS: [&str; 4] = ["adam", "adamw", "sgd", "adagrad"];
const LOSSES: [&str; 4] = ["cross_entropy", "log_softmax", "nll_loss", "ForCausalLMLoss"];
/// The first words of functions' names.
const SETTING_UP: [&str; 8] =
    ["init", "initialize", "load", "restore", "build", "compile", "warmup", "deserialize"];
const EVALUATING: [&str; 8] =
    ["eval", "evaluate", "validate", "validation", "test", "infer", "inference", "predict"];

/// The innermost frame that says anything decides.
pub fn purpose(names: &Names, origin: OriginId) -> Option<Purpose> {
    places(names, origin).find_map(|(code, place)| {
        let function = place.function;
        let first_word = function.split('_').find(|word| !word.is_empty()).unwrap_or_default();
        if let Some(optimizer) = function.strip_prefix("_multi_tensor_") {
            Some(Purpose::ForeachStep { can_fuse: FUSED_OPTIMIZERS.contains(&optimizer) })
        } else if LOSSES.iter().any(|loss| function.contains(loss)) {
            Some(Purpose::Loss)
        } else if SETTING_UP.contains(&first_word)
            || function == "from_pretrained"
            || place.file.starts_with("<frozen importlib")
        {
            Some(Purpose::SettingUp)
        } else {
            (code == Code::Own && EVALUATING.contains(&first_word)).then_some(Purpose::Evaluation)
        }
    })
}

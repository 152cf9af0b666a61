//! What a stack says about the work that PyTorch was doing, from the names of its own functions.

use gpumem_core::model::{FastMap, Frame, Names, OriginId, StackId};

use crate::query::frames::is_native;

/// The part of a training step that a stack lies in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Work {
    /// Autograd's threads run no Python, so this is most often the backward pass.
    #[default]
    NoStack,
    /// The program's own code, outside any module.
    Loop,
    Forward,
    /// The gradient of the loss itself. `backward()` makes it first and frees it on returning.
    Seed,
    Backward,
    /// A forward pass that checkpointing runs again during the backward pass.
    Recompute,
    Optimizer,
}

/// Code whose allocations have a known purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Maker {
    #[default]
    Unknown,
    /// Some `__init__`: a model's, but perhaps a data set's.
    Constructor,
    /// One of PyTorch's layers being built, moved or loaded.
    Layer,
    OptimizerState,
    /// The arithmetic of one of PyTorch's optimizers that makes its state elsewhere.
    OptimizerUpdate,
    /// DistributedDataParallel's flat copies of the gradients.
    Buckets,
    /// FSDP's copies of weights that it gathers for a pass.
    Gather,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clue {
    pub work: Work,
    pub maker: Maker,
}

/// What one frame adds to the clue of its callers.
#[derive(Clone, Copy)]
enum Sign {
    Nothing,
    ModuleCall,
    /// A function named `forward`. Inductor puts such frames into its backward stacks too.
    ForwardMethod,
    Enters(Work),
    Makes(Maker),
    Optimizer(Maker),
}

/// Where weights are read onto the card. Some loaders do that on threads of their own.
const LOADERS: [&str; 4] = [
    "torch/nn/parameter.py",
    "model_loading.py",
    "accelerate/utils/modeling.py",
    "bitsandbytes/nn/",
];

fn sign_in_optim(file: &str, function: &str) -> Sign {
    let is_update =
        function.starts_with("_multi_tensor_") || function.starts_with("_single_tensor_");
    match function {
        _ if file.ends_with("swa_utils.py") || file.ends_with("lr_scheduler.py") => Sign::Nothing,
        "__init__" | "load_state_dict" => Sign::Makes(Maker::OptimizerState),
        "_init_group" => Sign::Optimizer(Maker::OptimizerState),
        // SGD alone makes its state, the momentum, in the middle of its update.
        _ if is_update && !file.ends_with("sgd.py") => Sign::Optimizer(Maker::OptimizerUpdate),
        _ => Sign::Enters(Work::Optimizer),
    }
}

fn python_sign(file: &str, function: &str) -> Sign {
    let is_in = |part: &str| file.contains(part);
    match function {
        _ if is_in("torch/optim/") => sign_in_optim(file, function),
        "_call_impl" => Sign::ModuleCall,
        "forward" => Sign::ForwardMethod,
        "_make_grads" => Sign::Enters(Work::Seed),
        "backward" | "unpack_hook" | "recompute_fn" if is_in("torch/utils/checkpoint.py") => {
            Sign::Enters(Work::Recompute)
        }
        "backward" | "_engine_run_backward" => Sign::Enters(Work::Backward),
        // Lightning and L-BFGS run the whole step inside the optimizer's.
        "closure" | "training_step" => Sign::Enters(Work::Loop),
        // Other optimizers derive from PyTorch's, whose wrapper is then on the stack.
        "step" if is_in("deepspeed/runtime/") => Sign::Enters(Work::Optimizer),
        "unscale_" => Sign::Enters(Work::Optimizer),
        _ if is_in("torch/nn/utils/clip_grad.py") => Sign::Enters(Work::Optimizer),
        "_ddp_init_helper" | "_pre_forward" if is_in("parallel/distributed.py") => {
            Sign::Makes(Maker::Buckets)
        }
        "unshard" | "wait_for_unshard" if is_in("torch/distributed/") => Sign::Makes(Maker::Gather),
        "__init__" if is_in("torch/distributed/fsdp/") => Sign::Makes(Maker::Layer),
        "__init__" | "_apply" if is_in("torch/nn/modules/") => Sign::Makes(Maker::Layer),
        _ if LOADERS.into_iter().any(is_in) => Sign::Makes(Maker::Layer),
        "__init__" | "from_pretrained" => Sign::Makes(Maker::Constructor),
        _ => Sign::Nothing,
    }
}

fn sign(names: &Names, frame: &Frame) -> Sign {
    let function = names.text(frame.function);
    if !is_native(names, frame) {
        python_sign(&names.text(frame.file).replace('\\', "/"), function)
    } else if function.starts_with("torch::autograd::Engine::evaluate_function") {
        Sign::Enters(Work::Backward)
    } else {
        Sign::Nothing
    }
}

impl Clue {
    /// The clue of a stack that goes one frame deeper.
    fn then(self, sign: Sign) -> Self {
        let work = if self.work == Work::NoStack { Work::Loop } else { self.work };
        let is_backward = matches!(work, Work::Backward | Work::Recompute);
        match sign {
            Sign::ModuleCall if is_backward => Self { work: Work::Recompute, ..self },
            Sign::ForwardMethod if is_backward => self,
            // What a wrapper such as DDP was doing says nothing about the module that it calls.
            Sign::ModuleCall | Sign::ForwardMethod => {
                Self { work: Work::Forward, maker: Maker::Unknown }
            }
            Sign::Enters(work) => Self { work, ..self },
            Sign::Optimizer(maker) => Self { work: Work::Optimizer, maker },
            Sign::Makes(Maker::Constructor) if self.maker != Maker::Unknown => {
                Self { work, ..self }
            }
            Sign::Makes(maker) => Self { work, maker },
            Sign::Nothing => Self { work, ..self },
        }
    }
}

/// The clue of every stack of a track.
pub struct Clues(Vec<Clue>);

impl Clues {
    /// A caller's id is smaller than its callees', so one pass in order serves the whole tree.
    pub fn of(names: &Names) -> Self {
        let mut signs = FastMap::default();
        let mut clues = vec![Clue::default()];
        for node in (1..=names.stack_count() as u32).filter_map(|id| names.node(StackId(id))) {
            let frame = &node.frame;
            let sign =
                *signs.entry((frame.function, frame.file)).or_insert_with(|| sign(names, frame));
            let caller = clues.get(node.caller.0 as usize).copied().unwrap_or_default();
            clues.push(caller.then(sign));
        }
        Self(clues)
    }

    pub fn get(&self, names: &Names, origin: OriginId) -> Clue {
        self.0.get(names.stack(origin).0 as usize).copied().unwrap_or_default()
    }

    /// Whether any stack shows a model being built, run or trained.
    pub fn show_a_model(&self) -> bool {
        let is_telling = |clue: &Clue| {
            clue.maker == Maker::Layer || !matches!(clue.work, Work::NoStack | Work::Loop)
        };
        self.0.iter().any(is_telling)
    }
}

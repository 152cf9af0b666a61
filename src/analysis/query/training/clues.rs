//! Works out what PyTorch was doing at an allocation from the function names in its stack.

use gpumem_core::model::{FastMap, Frame, Names, OriginId, StackId};

use crate::query::frames::is_native;

/// The part of a training step that a call stack is in, judged from that stack alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Work {
    /// No stack was recorded. Autograd's threads run no Python, so this is most often the backward
    /// pass.
    #[default]
    NoStack,
    /// The program's own code, outside any module.
    Loop,
    Forward,
    /// The initial gradient of the loss, which `backward()` allocates first and frees when it
    /// returns.
    Seed,
    Backward,
    /// A forward pass that checkpointing runs again during the backward pass.
    Recompute,
    Optimizer,
}

/// The kind of code that made an allocation, where that reveals the allocation's purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Maker {
    #[default]
    Unknown,
    /// An `__init__` method: usually a model's, but possibly a data set's.
    Constructor,
    /// One of PyTorch's layers being built, moved or loaded.
    Layer,
    OptimizerState,
    /// The update arithmetic of a PyTorch optimizer that allocates its state elsewhere.
    OptimizerUpdate,
    /// DistributedDataParallel allocating its gradient buckets.
    Buckets,
    /// FSDP all-gathering weights for a pass.
    Gather,
}

/// What a call stack reveals about an allocation: the part of the training step, and the kind of
/// code that made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clue {
    pub work: Work,
    pub maker: Maker,
}

/// What one stack frame adds to the `StackClue` of its callers.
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

/// Files that load weights onto the GPU. Some loaders do that on threads of their own.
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
        // Only SGD allocates its state, the momentum buffer, in the middle of its update.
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
        // Lightning and L-BFGS run the whole training step inside the optimizer's `step`.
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
    /// Returns the clue of this stack with one more callee frame.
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

/// The `StackClue` of every stack in a track, indexed by `StackId`.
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

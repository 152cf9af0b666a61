//! Works out what PyTorch was doing at an allocation from the function names in its stack.

use gpumem_core::model::{FastMap, NameTable, OriginId, StackFrame};

use self::FrameClue::{Enters, ForwardMethod, Makes, ModuleCall, Nothing, Optimizer};
use crate::query::frames::is_native;

/// The part of a training step that a call stack is in, judged from that stack alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackPhase {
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
pub enum AllocatingCode {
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
pub struct StackClue {
    pub phase: StackPhase,
    pub code: AllocatingCode,
}

/// What one stack frame reveals about an allocation's purpose, beyond what its callers reveal.
#[derive(Clone, Copy)]
enum FrameClue {
    Nothing,
    ModuleCall,
    /// A function named `forward`. Inductor puts such frames into its backward stacks too.
    ForwardMethod,
    Enters(StackPhase),
    Makes(AllocatingCode),
    Optimizer(AllocatingCode),
}

/// Files that load weights onto the GPU. Some loaders do that on threads of their own.
const LOADERS: [&str; 4] = [
    "torch/nn/parameter.py",
    "model_loading.py",
    "accelerate/utils/modeling.py",
    "bitsandbytes/nn/",
];

fn optimizer_frame_clue(file: &str, function: &str) -> FrameClue {
    let is_update =
        function.starts_with("_multi_tensor_") || function.starts_with("_single_tensor_");
    let is_step = !file.ends_with("swa_utils.py") && !file.ends_with("lr_scheduler.py");
    match function {
        _ if !is_step => Nothing,
        "__init__" | "load_state_dict" => Makes(AllocatingCode::OptimizerState),
        "_init_group" => Optimizer(AllocatingCode::OptimizerState),
        // Only SGD allocates its state, the momentum buffer, in the middle of its update.
        _ if is_update && !file.ends_with("sgd.py") => Optimizer(AllocatingCode::OptimizerUpdate),
        _ => Enters(StackPhase::Optimizer),
    }
}

fn python_frame_clue(file: &str, function: &str) -> FrameClue {
    let is_in = |part: &str| file.contains(part);
    match function {
        _ if is_in("torch/optim/") => optimizer_frame_clue(file, function),
        "_call_impl" => ModuleCall,
        "forward" => ForwardMethod,
        "_make_grads" => Enters(StackPhase::Seed),
        "backward" | "unpack_hook" | "recompute_fn" if is_in("torch/utils/checkpoint.py") => {
            Enters(StackPhase::Recompute)
        }
        "backward" | "_engine_run_backward" => Enters(StackPhase::Backward),
        // Lightning and L-BFGS run the whole training step inside the optimizer's `step`.
        "closure" | "training_step" => Enters(StackPhase::Loop),
        // Other optimizers derive from PyTorch's, whose wrapper is then on the stack.
        "step" if is_in("deepspeed/runtime/") => Enters(StackPhase::Optimizer),
        "unscale_" => Enters(StackPhase::Optimizer),
        _ if is_in("torch/nn/utils/clip_grad.py") => Enters(StackPhase::Optimizer),
        "_ddp_init_helper" | "_pre_forward" if is_in("parallel/distributed.py") => {
            Makes(AllocatingCode::Buckets)
        }
        "unshard" | "wait_for_unshard" if is_in("torch/distributed/") => {
            Makes(AllocatingCode::Gather)
        }
        "__init__" if is_in("torch/distributed/fsdp/") => Makes(AllocatingCode::Layer),
        "__init__" | "_apply" if is_in("torch/nn/modules/") => Makes(AllocatingCode::Layer),
        _ if LOADERS.into_iter().any(is_in) => Makes(AllocatingCode::Layer),
        "__init__" | "from_pretrained" => Makes(AllocatingCode::Constructor),
        _ => Nothing,
    }
}

fn frame_clue(names: &NameTable, frame: &StackFrame) -> FrameClue {
    let function = names.text(frame.function);
    if !is_native(names, frame) {
        python_frame_clue(&names.text(frame.file).replace('\\', "/"), function)
    } else if function.starts_with("torch::autograd::Engine::evaluate_function") {
        Enters(StackPhase::Backward)
    } else {
        Nothing
    }
}

impl StackClue {
    /// Works out one stack's clue, for a stack that is newer than a `StackClues`.
    pub fn of(names: &NameTable, origin: OriginId) -> Self {
        let frames: Vec<_> = names.frames(origin).collect();
        let outermost_first = frames.into_iter().rev();
        outermost_first.fold(Self::default(), |clue, it| clue.with_frame(frame_clue(names, it)))
    }

    /// Returns all that a request's phase depends on, given the phase of the one before.
    pub fn phase_evidence(self) -> (StackPhase, bool) {
        (self.phase, self.code == AllocatingCode::Layer)
    }

    /// Returns the clue of this stack with one more callee frame.
    fn with_frame(self, sign: FrameClue) -> Self {
        let phase = if self.phase == StackPhase::NoStack { StackPhase::Loop } else { self.phase };
        let is_backward = matches!(phase, StackPhase::Backward | StackPhase::Recompute);
        let (phase, code) = match sign {
            ModuleCall if is_backward => (StackPhase::Recompute, self.code),
            ForwardMethod if is_backward => (phase, self.code),
            // What a wrapper such as DDP was doing says nothing about the module that it calls.
            ModuleCall | ForwardMethod => (StackPhase::Forward, AllocatingCode::Unknown),
            Enters(phase) => (phase, self.code),
            Optimizer(code) => (StackPhase::Optimizer, code),
            Makes(AllocatingCode::Constructor) if self.code != AllocatingCode::Unknown => {
                (phase, self.code)
            }
            Makes(code) => (phase, code),
            Nothing => (phase, self.code),
        };
        Self { phase, code }
    }
}

/// What each of a process's call stacks reveals about its allocations, indexed by `StackId`.
pub struct StackClues(Vec<StackClue>);

impl StackClues {
    /// A caller's id is smaller than its callees', so one pass in order serves the whole tree.
    pub fn of(names: &NameTable) -> Self {
        let mut signs = FastMap::default();
        let mut clues = vec![StackClue::default()];
        for node in names.stacks() {
            let frame = &node.frame;
            let key = (frame.function, frame.file);
            let sign = *signs.entry(key).or_insert_with(|| frame_clue(names, frame));
            let caller = clues.get(node.caller.0 as usize).copied().unwrap_or_default();
            clues.push(caller.with_frame(sign));
        }
        Self(clues)
    }

    pub fn get(&self, names: &NameTable, origin: OriginId) -> StackClue {
        self.0.get(names.stack(origin).0 as usize).copied().unwrap_or_default()
    }

    /// Whether any stack shows a model being built, run or trained.
    pub fn show_a_model(&self) -> bool {
        let is_telling = |clue: &StackClue| {
            clue.code == AllocatingCode::Layer
                || !matches!(clue.phase, StackPhase::NoStack | StackPhase::Loop)
        };
        self.0.iter().any(is_telling)
    }
}

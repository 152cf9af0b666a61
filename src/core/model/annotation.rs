//! Facts that are learnt about a block after it was allocated, such as its role and shape.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, EnumIter};

use super::{Bytes, EventId, OriginId, Symbol};

/// What a block is for in training or inference. The variants are in the order in which charts
/// stack them, with the steadiest at the bottom.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumCount,
    EnumIter,
    Serialize,
    Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Parameter,
    Optimizer,
    Gradient,
    Activation,
    Temporary,
    Input,
    Output,
    Workspace,
    Other,
}

/// The kind of Python object that keeps a block alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HolderKind {
    /// A variable, or an attribute or item that one leads to.
    Variable,
    /// An autograd graph that has saved the tensor for a backward pass.
    Graph,
    /// An unreachable reference cycle, which the garbage collector has yet to free.
    Garbage,
    /// A function's cache, such as `functools.lru_cache`.
    Cache,
    Closure,
    /// The frames of an exception's traceback.
    Traceback,
    /// IPython's history of results: `Out`, `_` and their like.
    History,
    /// A pytest fixture's cached value.
    Fixture,
}

/// The last kernel launch, copy or memset that named a block in its arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LastUse {
    /// The use came before this event. For a block that was never used, it is the event after the
    /// block's allocation.
    pub before: EventId,
    /// The stack of that use. It is the default if there was no use, or no stack.
    pub origin: OriginId,
    /// No later use came before this event. Nothing is known about the events from there on.
    pub until: EventId,
    pub was_used: bool,
    /// Uses may have gone unseen, as in a CUDA graph or another process, so the block must never
    /// be called unused.
    pub may_be_hidden: bool,
    /// Autograd was recording a graph when the block was allocated.
    pub with_grad: bool,
}

/// What is learnt about a block after it was allocated: its role (such as gradient), module, shape
/// and dtype, and what keeps it alive. `None` and the empty symbol mean unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotation {
    pub role: Option<Role>,
    pub module: Symbol,
    pub shape: Option<Box<[u64]>>,
    pub dtype: Symbol,
    /// The operation or autograd node that allocated the block.
    pub operation: Symbol,
    /// If an autograd node allocated the block, this is the stack of the forward operation that
    /// created that node.
    pub forward: OriginId,
    /// What keeps the block alive, such as "a reference cycle".
    pub held_because: Symbol,
    /// The expression by which the program refers to the block, such as `history[3]`.
    pub name: Symbol,
    pub holder: Option<HolderKind>,
    /// The heap scan that found the holder came before this event.
    pub held_at: EventId,
    /// The Python statement that makes the holder drop the block, such as `embed.cache_clear()`.
    pub release: Symbol,
    /// The function whose local variable leads to the block. It is empty for a global.
    pub scope: Symbol,
    /// The size of the largest tensor on the block, if only views of a part of it are alive.
    pub viewed: Option<Bytes>,
    /// Only large blocks have this, and only under use tracking.
    pub last_use: Option<LastUse>,
    /// The program's own ranges in which the block was allocated, outermost first: a test or a
    /// notebook's cell, NVTX ranges and `record_function` blocks.
    pub range: Symbol,
}

impl Annotation {
    /// Whether the block is unreachable, but Python's garbage collector has not run yet.
    pub fn is_garbage(&self) -> bool {
        self.holder == Some(HolderKind::Garbage)
    }
}

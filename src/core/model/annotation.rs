//! Facts that are learnt about a block after it was allocated, such as its role and shape.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, EnumIter};

use super::{OriginId, Symbol};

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
    /// The block is unreachable, but Python's garbage collector has not run yet.
    pub is_garbage: bool,
}

//! What is learnt about a block after its birth.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, EnumIter};

use super::Symbol;

/// What a block is for, in the order in which charts stack them: the steadiest at the bottom.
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

/// `None` and the empty symbol are unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotation {
    pub role: Option<Role>,
    pub module: Symbol,
    pub shape: Option<Box<[u64]>>,
    pub dtype: Symbol,
    /// The operation or autograd node that made it.
    pub operation: Symbol,
    /// What keeps it alive: "a reference cycle".
    pub held_because: Symbol,
    /// As the program would write it: `history[3]`.
    pub name: Symbol,
    /// The program cannot reach it, and Python's collector has yet to run.
    pub is_garbage: bool,
}

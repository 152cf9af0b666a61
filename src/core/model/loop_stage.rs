//! Where in a training or inference loop a moment lies.

use std::fmt;

use serde::Serialize;

/// The part of a training or inference iteration that a program is in, such as the forward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// The program is building or loading a model.
    Setup,
    Forward,
    Backward,
    Optimizer,
    /// The program's own code between two iterations.
    Between,
}

/// Where a moment lies in a training or inference loop: the iteration, and the phase within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopStage {
    /// The number of the forward pass within the history, from 1. It is `None` before the first,
    /// and where part of the history was evicted.
    pub iteration: Option<u32>,
    pub phase: Phase,
}

impl fmt::Display for LoopStage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let phase = match (self.phase, self.iteration) {
            (Phase::Setup, _) => return f.write_str("set-up"),
            (Phase::Between, Some(number)) => return write!(f, "after iteration {number}"),
            (Phase::Between, None) => return f.write_str("between iterations"),
            (Phase::Forward, _) => "forward pass",
            (Phase::Backward, _) => "backward pass",
            (Phase::Optimizer, _) => "optimizer phase",
        };
        match self.iteration {
            Some(number) => write!(f, "iteration {number}, {phase}"),
            None => f.write_str(phase),
        }
    }
}

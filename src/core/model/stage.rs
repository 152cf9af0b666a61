//! Where in a training or inference loop a moment lies.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Building or loading a model.
    Setup,
    Forward,
    Backward,
    Optimizer,
    /// The program's own code between two iterations.
    Between,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage {
    /// Counts forward passes from 1, within the history. `None` before the first, and where part of
    /// events were evicted.
    pub iteration: Option<u32>,
    pub phase: Phase,
}

impl fmt::Display for Stage {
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

//! Builds a track's prefix tree of stacks from whole lists of frames.

use crate::model::{FastMap, StackFrame, StackId, StackNode};

/// Interns call stacks in a prefix tree, so that each is defined once.
#[derive(Default)]
pub(super) struct StackInterner {
    /// The nodes, each at the index of its id minus one.
    nodes: Vec<StackNode>,
    /// The nodes that do not come straight after their callers. A new stack is one branch and then
    /// a chain, so these are few, and most steps need no hashing.
    branches: FastMap<StackNode, StackId>,
}

impl StackInterner {
    /// Returns the id of a stack whose `frames` have the innermost first. `define` is called with
    /// each new node, callers before callees.
    pub fn intern(&mut self, frames: &[StackFrame], mut define: impl FnMut(StackNode)) -> StackId {
        let mut caller = StackId::default();
        for &frame in frames.iter().rev() {
            let node = StackNode { caller, frame };
            let new = StackId(self.nodes.len() as u32 + 1);
            caller = match self.nodes.get(caller.0 as usize) {
                Some(&after_caller) if after_caller == node => StackId(caller.0 + 1),
                Some(_) => *self.branches.entry(node).or_insert(new),
                None => new,
            };
            if caller == new {
                self.nodes.push(node);
                define(node);
            }
        }
        caller
    }
}

#[cfg(test)]
mod tests;

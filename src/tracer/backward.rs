//! Works out which module of the forward pass an autograd node belongs to.
//!
//! Each thread numbers its nodes as it makes them, and makes a node before it runs the operation.
//! So the first allocation after a node's number was taken is that operation's.

use std::collections::BTreeMap;

use gpumem_core::model::{Annotation, FastMap, Object, Symbol};
use itertools::Itertools;

use super::call::Call;
use super::key_table::KeyTable;
use super::track_writer::TrackWriter;

/// This is far more nodes than one forward pass creates.
const MOST_REMEMBERED: usize = 1 << 18;
/// A view allocates nothing, and goes with the next operation that does if it is within this many.
const REACH: u64 = 8;
/// This is the C++ class of every autograd node that is written in Python.
const PYTHON_NODE: &str = "PyNode";

/// Remembers which module was running as each autograd sequence number was handed out, so that the
/// backward pass's allocations get a module too.
#[derive(Default)]
pub struct ForwardModules {
    /// This maps the next sequence number and the thread to the keys of the module and the stack.
    modules: BTreeMap<(u64, u64), (u64, u64)>,
    /// This holds the sequence number at each thread's latest allocation.
    reached: FastMap<u64, u64>,
}

impl ForwardModules {
    fn learn(&mut self, call: &Call) {
        let thread = call.thread;
        // A count that goes back is a new thread's, with the tag of one that has ended.
        if self.reached.insert(thread, call.sequence) > Some(call.sequence) {
            self.modules.retain(|&(_, owner), _| owner != thread);
        }
        self.modules.entry((call.sequence, thread)).or_insert((call.module, call.stack));
        if self.modules.len() > MOST_REMEMBERED {
            self.modules.pop_first();
        }
    }

    /// Returns the module and the stack of a node's operation. A node does not tell which thread made
    /// it, so there is a pair for each that has used its number.
    fn makers_of(&self, sequence: u64, reach: u64) -> impl Iterator<Item = (u64, u64)> {
        let after = (sequence.saturating_add(1), 0)..(sequence.saturating_add(1 + reach), 0);
        self.modules.range(after).unique_by(|((_, thread), _)| thread).map(|(_, &keys)| keys)
    }

    /// Returns whether a call is for a node that the forward pass has made.
    fn is_of_forward_node(call: &Call, keys: &KeyTable) -> bool {
        // Python lies below a node of PyTorch's own if a checkpoint has started a backward pass
        // inside another. Its nodes were numbered by autograd's thread.
        let is_nested = keys.is_python(call.stack) && keys.name(call.node) != PYTHON_NODE;
        call.node != 0 && call.module == 0 && !is_nested
    }

    /// Returns the stack of the forward operation that made the running node. A view allocates
    /// nothing, so its node gets none rather than that of a later line.
    fn forward_stack(&self, call: &Call, keys: &KeyTable) -> Option<u64> {
        Self::is_of_forward_node(call, keys).then_some(())?;
        self.makers_of(call.sequence, 1).map(|(_, stack)| stack).all_equal_value().ok()
    }

    /// Returns the path of the module that an allocation is for, or an empty one. Each forward call
    /// also adds to what is remembered.
    pub fn module_of<'a>(&mut self, call: &Call, keys: &'a KeyTable) -> &'a str {
        if call.node == 0 {
            self.learn(call);
        }
        if !Self::is_of_forward_node(call, keys) {
            return keys.module(call.module);
        }
        let paths = self.makers_of(call.sequence, REACH).map(|(module, _)| keys.module(module));
        paths.filter(|path| !path.is_empty()).all_equal_value().unwrap_or_default()
    }

    /// Gives the block that a call has made its range, its module, its autograd node and that one's
    /// origin.
    pub fn annotate(&mut self, journal: &mut TrackWriter, call: &Call, block: Option<&Object>) {
        let stack = self.forward_stack(call, &journal.process.borrow().keys);
        let forward = stack.map(|it| journal.origin_of_stack("", it)).unwrap_or_default();
        let TrackWriter { journal, process, .. } = journal;
        let keys = &process.borrow().keys;
        let module = journal.symbol(self.module_of(call, keys));
        // A module that runs during the backward pass is being computed again.
        let node = if call.module == 0 { keys.name(call.node) } else { "" };
        let operation = journal.symbol(node);
        let range = journal.symbol(keys.name(call.range));
        if let Some(block) = block
            && [module, operation, range] != [Symbol::default(); 3]
        {
            journal.annotate(
                block,
                Annotation { module, operation, forward, range, ..Annotation::default() },
            );
        }
    }
}

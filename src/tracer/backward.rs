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
    /// This maps the next sequence number and the thread to the running module's key.
    modules: BTreeMap<(u64, u64), u64>,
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
        self.modules.entry((call.sequence, thread)).or_insert(call.module);
        if self.modules.len() > MOST_REMEMBERED {
            self.modules.pop_first();
        }
    }

    /// A node does not tell which thread made it, so all that have used its number must agree.
    fn maker_of<'a>(&self, sequence: u64, keys: &'a KeyTable) -> &'a str {
        let after = (sequence.saturating_add(1), 0)..(sequence.saturating_add(1 + REACH), 0);
        let firsts = self.modules.range(after).unique_by(|((_, thread), _)| thread);
        let paths = firsts.map(|(_, &module)| keys.module(module));
        paths.filter(|path| !path.is_empty()).all_equal_value().unwrap_or_default()
    }

    /// Returns the path of the module that an allocation is for, or an empty one. Each forward call
    /// also adds to what is remembered.
    pub fn module_of<'a>(&mut self, call: &Call, keys: &'a KeyTable) -> &'a str {
        if call.node == 0 {
            self.learn(call);
        }
        if call.node == 0 || call.module != 0 {
            return keys.module(call.module);
        }
        // Python lies below a node of PyTorch's own if a checkpoint has started a backward pass
        // inside another. Its nodes were numbered by autograd's thread.
        if keys.is_python(call.stack) && keys.name(call.node) != PYTHON_NODE {
            return "";
        }
        self.maker_of(call.sequence, keys)
    }

    /// Gives the block that a call has made its module and its autograd node.
    pub fn annotate(&mut self, journal: &mut TrackWriter, call: &Call, block: Option<&Object>) {
        let TrackWriter { journal, process, .. } = journal;
        let keys = &process.borrow().keys;
        let module = journal.symbol(self.module_of(call, keys));
        // A module that runs during the backward pass is being computed again.
        let node = if call.module == 0 { keys.name(call.node) } else { "" };
        let operation = journal.symbol(node);
        if let Some(block) = block
            && [module, operation] != [Symbol::default(); 2]
        {
            journal.annotate(block, Annotation { module, operation, ..Annotation::default() });
        }
    }
}

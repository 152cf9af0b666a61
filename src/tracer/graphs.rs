//! Works out what launching each CUDA graph does to memory: how much it needs, which allocations
//! it leaves behind, and which earlier ones it frees.

use gpumem_core::model::{Address, Bytes, Extent, FastMap, Object, coalesce};
use gpumem_protocol::record::op;

use super::call::Call;

/// The allocation nodes and free nodes of one graph.
#[derive(Clone, Default)]
pub struct MemoryNodes {
    allocated: Vec<Extent>,
    /// These are the blocks of the allocation nodes that have no free node in the graph.
    pub kept: Vec<Object>,
    /// The graph frees these, which other graphs allocate.
    pub freed: Vec<Address>,
}

impl MemoryNodes {
    fn allocate(&mut self, block: Object) {
        self.allocated.push(block.extent());
        self.kept.push(block);
    }

    fn position_of(&self, address: Address) -> Option<usize> {
        self.kept.iter().rposition(|block| block.address == address)
    }

    fn free(&mut self, address: Address) {
        match self.position_of(address) {
            Some(index) => drop(self.kept.remove(index)),
            None => self.freed.push(address),
        }
    }

    fn append(&mut self, later: Self) {
        later.freed.into_iter().for_each(|address| self.free(address));
        self.allocated.extend(later.allocated);
        self.kept.extend(later.kept);
    }

    /// The driver gives a node the addresses of one that is freed before it, and then they share.
    pub fn size(&self) -> Bytes {
        coalesce(self.allocated.iter().copied()).iter().map(|extent| extent.size).sum()
    }
}

/// The memory nodes of a process's CUDA graphs, including those that are still being captured.
#[derive(Default)]
pub struct GraphMemory {
    /// This holds the nodes of each graph and executable graph that has any, by its handle.
    nodes: FastMap<u64, MemoryNodes>,
    /// This lists the streams under capture with their nodes so far, the latest last.
    captures: Vec<(u64, MemoryNodes)>,
}

impl GraphMemory {
    pub fn nodes_of(&self, handle: u64) -> Option<&MemoryNodes> {
        self.nodes.get(&handle)
    }

    pub fn is_capturing(&self) -> bool {
        !self.captures.is_empty()
    }

    fn capture_of(&self, stream: u64) -> Option<usize> {
        self.captures.iter().position(|&(captured, _)| captured == stream)
    }

    fn set(&mut self, handle: u64, nodes: MemoryNodes) {
        if nodes.allocated.is_empty() && nodes.freed.is_empty() {
            self.nodes.remove(&handle);
        } else {
            self.nodes.insert(handle, nodes);
        }
    }

    /// Adds the node that a `GRAPH_NODE` call or a captured `POOL_ALLOC` has made for this block.
    pub fn add_allocation(&mut self, call: &Call, block: Object) {
        if call.op == op::GRAPH_NODE {
            return self.nodes.entry(call.graph()).or_default().allocate(block);
        }
        let latest = self.captures.len().checked_sub(1);
        if let Some(index) = self.capture_of(call.stream()).or(latest) {
            self.captures[index].1.allocate(block);
        }
    }

    /// Returns whether a stream-ordered free became a node. A stream can join a capture unseen, but
    /// only its own capture can free what a node has yet to allocate.
    pub fn capture_free(&mut self, call: &Call) -> bool {
        let has_node =
            |(_, nodes): &(u64, MemoryNodes)| nodes.position_of(call.address()).is_some();
        let capture =
            self.capture_of(call.stream()).or_else(|| self.captures.iter().position(has_node));
        capture.inspect(|&index| self.captures[index].1.free(call.address())).is_some()
    }

    pub fn apply(&mut self, call: &Call) {
        match call.op {
            op::GRAPH_NODE => {
                if let Some(address) = call.freed_by_node() {
                    self.nodes.entry(call.graph()).or_default().free(address);
                }
            }
            op::CAPTURE_BEGIN => self.captures.push((call.handle(), MemoryNodes::default())),
            op::CAPTURE_END => {
                if let Some(index) = self.capture_of(call.handle()) {
                    // A capture can add to a graph that has nodes already.
                    let mut nodes = self.nodes.remove(&call.graph()).unwrap_or_default();
                    nodes.append(self.captures.remove(index).1);
                    self.set(call.graph(), nodes);
                }
            }
            op::INSTANTIATE => {
                let mut nodes = self.nodes_of(call.graph()).cloned().unwrap_or_default();
                nodes.allocated = coalesce(nodes.allocated);
                self.set(call.handle(), nodes);
            }
            op::GRAPH_DESTROY => self.set(call.handle(), MemoryNodes::default()),
            _ => {}
        }
    }
}

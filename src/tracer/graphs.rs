//! Works out how much memory each CUDA graph needs when it is launched.

use gpumem_core::model::{Bytes, Extent, FastMap, coalesce};
use gpumem_protocol::record::op;

use super::call::Call;

/// The allocation nodes of a process's CUDA graphs, including those that are still being captured.
#[derive(Default)]
pub struct GraphMemory {
    /// This holds the allocation nodes of each graph and executable graph, by its handle.
    nodes: FastMap<u64, Vec<Extent>>,
    /// This lists the streams under capture with their nodes so far, the latest last.
    captures: Vec<(u64, Vec<Extent>)>,
}

/// The driver gives a node the addresses of one that is freed before it, and then they share.
fn size_of(nodes: &[Extent]) -> Bytes {
    coalesce(nodes.iter().copied()).iter().map(|extent| extent.size).sum()
}

impl GraphMemory {
    pub fn knows(&self, handle: u64) -> bool {
        self.nodes.contains_key(&handle)
    }

    pub fn is_capturing(&self) -> bool {
        !self.captures.is_empty()
    }

    fn capture_of(&self, stream: u64) -> Option<usize> {
        self.captures.iter().position(|&(captured, _)| captured == stream)
    }

    fn set(&mut self, handle: u64, nodes: Vec<Extent>) {
        if nodes.is_empty() {
            self.nodes.remove(&handle);
        } else {
            self.nodes.insert(handle, nodes);
        }
    }

    /// Returns the memory that the call needs committed, which only a launch does.
    pub fn apply(&mut self, call: &Call) -> Bytes {
        match call.op {
            op::GRAPH_NODE => self.nodes.entry(call.graph()).or_default().push(call.extent()),
            op::CAPTURE_BEGIN => self.captures.push((call.handle(), Vec::new())),
            op::POOL_ALLOC => {
                let latest = self.captures.len().checked_sub(1);
                if let Some(index) = self.capture_of(call.stream()).or(latest) {
                    self.captures[index].1.push(call.extent());
                }
            }
            op::CAPTURE_END => {
                if let Some(index) = self.capture_of(call.handle()) {
                    let (_, mut nodes) = self.captures.remove(index);
                    // A capture can add to a graph that has nodes already.
                    nodes.extend(self.nodes.remove(&call.graph()).unwrap_or_default());
                    self.set(call.graph(), nodes);
                }
            }
            op::INSTANTIATE => {
                let nodes = self.nodes.get(&call.graph()).into_iter().flatten().copied();
                self.set(call.handle(), coalesce(nodes));
            }
            op::GRAPH_DESTROY => self.set(call.handle(), Vec::new()),
            op::GRAPH_LAUNCH => {
                return self.nodes.get(&call.handle()).map_or(Bytes::ZERO, |nodes| size_of(nodes));
            }
            _ => {}
        }
        Bytes::ZERO
    }
}

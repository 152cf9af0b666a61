//! Reads PyTorch's memory history, from a snapshot file or from the allocator trace that a traced
//! program sends.

mod cache;
mod device;
mod entry;
mod idle;
mod import;
mod object_map;
mod pickle;
mod pinned;
mod pipeline;
mod snapshot;
mod sorted_map;
mod tables;
#[cfg(test)]
mod tests;
mod traces;
mod undo;

pub use cache::TorchCacheMirror;
pub use entry::{PoolId, StateEntry, TraceAction, TraceEntry};
pub(crate) use snapshot::read_snapshot;
pub use undo::state_before_trace;

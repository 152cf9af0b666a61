//! Reads PyTorch's memory history, from a snapshot file or from the allocator trace that a traced
//! program sends.

mod cache;
mod device;
mod entry;
mod fields;
mod idle;
mod import;
mod ordered;
mod pickle;
mod pinned;
mod placed;
mod relay;
mod snapshot;
#[cfg(test)]
mod tests;
mod traces;
mod undo;

pub use cache::Cache;
pub use entry::{Action, Held, PoolId, TraceEntry};
pub use snapshot::read_snapshot;
pub use undo::undo;

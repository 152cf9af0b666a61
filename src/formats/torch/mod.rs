//! PyTorch's memory history: the snapshot file, and the allocator's trace that a traced program
//! also sends.

mod cache;
mod entry;
mod fields;
mod import;
mod pickle;
mod pinned;
mod snapshot;
mod undo;

pub use cache::Cache;
pub use entry::{Action, Held, PoolId, TraceEntry};
pub use snapshot::read_snapshot;
pub use undo::undo;

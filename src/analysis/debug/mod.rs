//! Answers the debugger's questions: what an event was, and where a move or a breakpoint stops.
//! Files and live programs share these answers, so a command means the same in both.

mod allocator;
mod breakpoint;
mod event;
mod line_bytes;
mod request;
mod search;
mod stack;
mod summary;
mod variables;

pub use allocator::allocator_action;
pub use breakpoint::{Breakpoint, Breakpoints, Condition};
pub use event::{EventAction, MemoryEvent, event_number, position_of_number, requested_at};
pub use line_bytes::{FileIndex, LineBytes, largest_lines};
pub use request::DebugRequest;
pub use search::{Direction, Hit, Motion, Search, SearchOutcome};
pub use stack::{DebugFrame, FrameRole, default_frame, frames_of};
pub use summary::{EventSummary, one_line, tensor_type};
pub use variables::{UnnamedBlocks, recorded_variables, root_of, unnamed_blocks};

#[cfg(test)]
mod tests;

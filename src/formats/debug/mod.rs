//! The debugger's command language, and its searches of a recording that is read in place.

mod command;
mod stored_search;

pub use command::{DebugCommand, MoveTarget, complete, parse_commands, usage};
pub use stored_search::search_stored;

#[cfg(test)]
mod tests;

//! What a screen or `debug -x` asks of a live program.

use gpumem_core::model::EventId;
use serde::{Deserialize, Serialize};

use super::search::Search;

/// A request to the supervisor, which answers with a `ProgramStop`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DebugRequest {
    /// Runs the program until the search finds an event.
    Run {
        search: Search,
        /// The track that moves, and the position up to which it has been searched. With `None`, any
        /// track can, from its next event on.
        from: Option<(usize, EventId)>,
    },
    /// Lists the variables of a program that has stopped.
    Variables,
    /// Lets the program run freely.
    Release,
}

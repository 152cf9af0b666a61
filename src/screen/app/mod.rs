//! The screen's state, and how messages change it. This module does no drawing and no I/O: it
//! returns effects for the caller to perform.
//!
//! `App` is made of parts that know nothing of it. Only `routing` passes data between them.

mod action;
mod bench;
mod cursor;
mod detail;
mod diagnosis;
mod field;
mod form;
mod job;
mod keys;
mod log;
mod map;
mod menu;
mod message;
mod monitor;
mod offers;
mod outbox;
mod overlay;
mod owners;
mod perform;
mod playback;
mod presentation;
mod program;
mod prompt;
mod rehearsal;
mod reply;
mod routing;
mod search;
mod sizing;
mod sources;
mod state;
mod stories;
mod teaching;
mod timeline;
mod tree;
mod tree_work;
mod view;
mod what_if;

pub use action::{Action, Deed, Gesture, Turn};
pub use form::Form;
pub use keys::{Hint, available, hints};
pub use map::{Row, RowKind, Zoom};
pub use menu::Menu;
pub use message::{Batch, Effect, Measures, Message, NamedGpu, Notice, Saving};
pub use overlay::Overlay;
pub use perform::{joined, perform};
pub use playback::TICK;
pub use program::Program;
pub use prompt::Prompt;
pub use rehearsal::Rehearsal;
pub use sizing::Sizing;
pub use state::{App, Block, LIVE_EVENTS};
pub use tree::Tree;
pub use view::{Mode, View};

#[cfg(test)]
mod tests;

//! Runs an `App` on a terminal: the event loop, and the threads that feed it.

mod event_loop;
mod feed;
pub mod lab;
mod picture;
mod saver;
mod signals;
mod stage;
mod terminal;
pub mod watch;

pub use event_loop::{Screen, Settings, exit_code};
pub use feed::Feed;
pub use picture::picture;
pub use signals::finish_on_signal;

pub use crate::platform::{Signal, Signals};

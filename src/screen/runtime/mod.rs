//! Runs an `App` on a terminal: the event loop, and the threads that feed it.

mod event_loop;
mod feed;
pub mod sandbox_thread;
mod saver;
mod screenshot;
mod signals;
mod terminal;
mod terminal_io;
pub mod watch;

pub use event_loop::{EventLoop, ScreenSettings, exit_code};
pub use feed::ScreenSender;
pub use screenshot::screenshot;
pub use signals::finish_on_signal;

pub use crate::platform::{Signal, SignalListener};

//! The terminal interface: its state, its keys, its drawing and its event loop.

pub mod app;
mod platform;
pub mod runtime;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod ui;

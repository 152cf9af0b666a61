//! The terminal interface: its state, its keys and its drawing.

pub mod app;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod ui;

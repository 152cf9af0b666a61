//! The events that every source produces, the store that keeps them, and their file format.

pub mod model;
mod platform;
pub mod signal;
pub mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

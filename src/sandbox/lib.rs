//! Runs scripts and lessons on a GPU or on the simulator, and records what each command did.

pub mod interpreter;
pub mod lessons;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

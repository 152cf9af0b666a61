//! Every question about a history is answered here, once. Screens, text and JSON only render the
//! answers.
//!
//! Each module uses only those before it: `query`, `debug`, `oom`, `whatif`, `diagnose`, `fit`.

mod bisection;
pub mod debug;
pub mod diagnose;
pub mod fit;
mod oom;
pub mod query;
pub mod whatif;

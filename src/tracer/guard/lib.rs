//! This library is preloaded into every process of a dry run, whose results are garbage and must
//! not replace real ones.
//!
//! It puts a copy-on-write overlay over the file system, so that the program sees its own changes
//! and the real files keep their contents. It also hides the GPU's devices, and stops native code
//! from connecting to anything outside the run. It guards against accidents, not against a program
//! that tries to get out.
#![cfg(target_os = "linux")]

mod calls;
mod changes;
mod listing;
mod lookup;
mod places;
mod system;

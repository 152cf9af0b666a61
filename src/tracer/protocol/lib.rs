//! Defines what the supervisor and the libraries inside a traced program must agree on: the ring
//! buffer, its records, the debugger's controls, the traced driver functions, and the environment variables.
//!
//! The shell's library links this crate, so it uses neither std nor an allocator.
#![cfg(target_os = "linux")]
#![cfg_attr(not(test), no_std)]

pub mod attach;
pub mod debug;
pub mod environment;
pub mod functions;
pub mod guard;
pub mod launcher;
pub mod record;
pub mod ring;
pub mod simulated;
pub mod uses;

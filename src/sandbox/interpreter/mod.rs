//! Runs script commands on a driver, keeps their names, applies guards and emits events. It works
//! the same on the real GPU and on the simulator.
//!
//! `session` gives each line to `steps`, which has it checked by `guards`, carried out by `memory`,
//! `pools`, `stream_commands`, `graphs` or `transfers`, and recorded by `record_changes` and
//! `oom_record`. They all work on the `Interpreter` in `state`.
//!
//! A step costs the same however much is alive: a command notes what it has touched, and only that
//! is updated in `recorded_objects`.

mod address_map;
mod calibrate;
mod error;
mod figure_cursor;
mod figures;
mod graphs;
mod guarded_driver;
mod guards;
mod host_buffers;
mod memory;
mod named;
mod oom_record;
mod overlap_counts;
mod pending_frees;
mod pools;
mod record_changes;
mod recorded_objects;
mod session;
mod state;
mod state_index;
mod steps;
mod stream_commands;
mod streams;
mod transfers;

pub use calibrate::calibrate;
pub use figures::{describe_figure, last_command};
pub use session::{Session, SessionTarget, check_profile, check_profiles};

#[cfg(test)]
mod tests;

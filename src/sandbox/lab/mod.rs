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
mod cover;
mod directory;
mod evidence;
mod figures;
mod frees;
mod graphs;
mod guards;
mod held;
mod host_buffers;
mod memory;
mod meter;
mod pools;
mod redraw;
mod scene;
mod session;
mod standpoint;
mod state;
mod steps;
mod stop;
mod streams;
mod transfers;
mod work;

pub use calibrate::calibrate;
pub use figures::{describe_figure, last_command};
pub use session::{Session, Target, check_profile, check_profiles};

#[cfg(test)]
mod tests;

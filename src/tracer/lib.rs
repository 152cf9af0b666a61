//! The tracer starts a program with the injected library and the Python hook, and its supervisor
//! turns what they report into events.
//!
//! Everything that a process reports comes through one ring, in the order in which it happened.
//! Each process and device is one track, in which no byte counts twice.

#![cfg(target_os = "linux")]

mod allocations;
mod backward;
mod bfc;
mod call;
mod card;
mod chunks;
mod clock;
mod companion;
mod cupti;
mod device;
mod devices;
mod dictionary;
mod environment;
mod error;
mod evidence;
mod folder;
mod gpu_sampler;
mod gpu_view;
mod graphs;
mod history;
mod identity;
mod mapped_ring;
mod message;
mod physical;
mod pools;
mod process;
mod program;
mod queue;
mod scribe;
mod settings;
mod signals;
mod sink;
mod supervisor;
mod symbols;
mod terminal;
mod torch;
mod tracer;
mod trial;
mod viewer;
mod xla;

pub use cupti::{INSTALL_ADVICE, find_cupti};
pub use environment::is_injection_taken;
pub use folder::Folder;
pub use program::end_like;
pub use signals::{Inherited, Pending, Sent, Taken};
pub use terminal::Pane;
pub use tracer::{Outlet, Plan, Tracer};
pub use trial::{Judge, Trial, TrialEnd};
pub use viewer::Control;

/// Runs this process as the helper that `name` stands for, if any, and returns its exit code. `pid`
/// is the argument after the name.
pub fn serve_as_companion(name: &str, pid: &str) -> Option<u8> {
    let result = match (name.parse().ok()?, pid.parse::<u32>()) {
        (companion::Companion::Witness, _) => signals::bear_witness().map(|()| 0),
        (companion::Companion::SessionLeader, Ok(pid)) => {
            terminal::lead_session(pid as i32).map(end_like)
        }
        (companion::Companion::Guard, Ok(pid @ 2..)) => trial::guard(pid).map(|()| 0),
        _ => return None,
    };
    Some(result.unwrap_or(1))
}

#[cfg(test)]
mod tests;

//! Stops a measuring run at an allocation, when the supervisor asks for that.
//!
//! The thread that allocates stops the process itself, so the place is exact: inside a forward or a
//! backward pass, and so not in the middle of saving a checkpoint.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::record::RawCall;
use gpumem_protocol::ring::HaltAt;

use super::{system, writer};

/// Without passes, as in JAX or C++, any allocation will have to do.
static HAS_PASSES: AtomicBool = AtomicBool::new(false);
static WAS_IN_BACKWARD: AtomicBool = AtomicBool::new(false);

/// RawCall this once a successful allocation has been reported.
pub fn after_allocation(call: &RawCall) {
    let Some(ring) = writer::ring() else { return };
    let wanted = ring.halt();
    if matches!(wanted, HaltAt::Never | HaltAt::Halted) {
        return;
    }
    ring.note_allocation();
    let is_in_backward = call.node != 0;
    let is_in_pass = is_in_backward || call.module != 0;
    let has_passes = HAS_PASSES.fetch_or(is_in_pass, Relaxed);
    let begins_backward = !WAS_IN_BACKWARD.swap(is_in_backward, Relaxed) && is_in_backward;
    let is_due = match wanted {
        HaltAt::Backward => begins_backward,
        _ => is_in_pass || !has_passes,
    };
    if is_due && ring.change_halt(wanted, HaltAt::Halted) {
        system::raise(system::SIGSTOP);
    }
}

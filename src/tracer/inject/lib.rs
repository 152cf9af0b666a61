//! The library that CUDA and the Python hook load into a traced program. It uses only std, makes
//! no CUDA call, raises no signal unless `fit` asks, and lets no panic out: whatever goes wrong
//! here, the program goes on.
#![allow(unsafe_code)]

mod arguments;
mod callback;
mod cpython;
mod cupti;
mod device;
mod entry_trap;
mod exports;
// The supervisor uses the other halves of `functions`, `record` and `ring`.
#[allow(dead_code)]
mod functions;
mod halt;
mod keys;
mod maps;
mod modules;
mod native;
mod python;
mod python_stack;
#[allow(dead_code)]
mod record;
#[allow(dead_code)]
mod ring;
mod scan;
mod system;
mod torch;
mod writer;
mod xla;

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use record::{Call, op};

/// What the driver expects of an injected library that has started.
const STARTED: c_int = 1;

/// A panic that reached C would abort the program.
fn guarded(work: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(work));
}

fn hello(cupti_status: u64) {
    let has_hook = exports::HAS_HOOK.load(Ordering::Relaxed);
    let arguments = [cupti_status, has_hook.into(), python::running().is_some().into(), 0];
    writer::report(&Call { time: system::now(), op: op::HELLO, arguments, ..Call::default() });
}

fn start() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    // The driver may call again, and without a ring there is no one to tell.
    if HAS_STARTED.swap(true, Ordering::Relaxed) || !writer::open() {
        return;
    }
    maps::prepare();
    native::prepare();
    hello(cupti::subscribe());
}

/// Called by the driver from `cuInit`.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub extern "C" fn InitializeInjection() -> c_int {
    guarded(start);
    STARTED
}

//! CUDA and the Python hook load this library into a traced program. It uses only std, asks CUDA
//! only about kernels and addresses, raises no signal unless `fit` asks, and lets no panic out: whatever goes
//! wrong here, the program goes on.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod arguments;
mod attach;
mod callback;
mod cpython;
mod cupti;
mod debug;
mod definitions;
mod device;
mod entry_trap;
mod existing;
mod exports;
mod gate;
mod halt;
mod handshake;
mod keys;
mod maps;
mod modules;
mod native;
mod nvtx;
mod python;
mod python_stack;
mod python_thread;
mod ranges;
mod scan;
mod settings;
mod system;
mod torch;
mod tracker_list;
mod uses;
mod writer;
mod xla;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

/// The driver expects this result from an injected library that has started.
const STARTED: c_int = 1;

fn start() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    // The driver may call again, and without a ring there is no one to tell.
    if HAS_STARTED.swap(true, Ordering::Relaxed) || !writer::open() {
        return;
    }
    handshake::hello(trace_driver());
}

/// Returns the status that `op::HELLO` reports.
fn trace_driver() -> u64 {
    maps::prepare();
    native::prepare();
    uses::prepare();
    cupti::subscribe()
}

/// The driver calls this from `cuInit`, because `CUDA_INJECTION64_PATH` names the library.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub extern "C" fn InitializeInjection() -> c_int {
    system::catch_panic(start);
    STARTED
}

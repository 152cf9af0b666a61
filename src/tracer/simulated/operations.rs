//! Learns from the Python hook which PyTorch operation a thread is in, and what that uses. No
//! kernel's parameters are known here, so the operation's tensors stand for them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::{SUCCESS, Status, checked, locked};
use crate::cupti::traced;
use crate::driver::current_ordinal;
use crate::node;
use crate::properties::resident_threads;
use crate::runtime::{in_context, take_for_driver};

// These are the keys in a launch's `extra`.
const CU_LAUNCH_PARAM_BUFFER_POINTER: u64 = 1;
const CU_LAUNCH_PARAM_BUFFER_SIZE: u64 = 2;
/// A device's first kernel takes this many bytes for each thread that it can hold: 92 MiB on an H100.
const FIRST_KERNEL_SIZE: u64 = 357;
// These bits tell the hook what has happened since it last asked. Its dry_operations.py has them too.
const READ_OUTSIDE: u32 = 1;
const LAUNCHED_OUTSIDE: u32 = 2;
const UNSUPPORTED_INSIDE: u32 = 4;

thread_local! {
    /// This counts the operations that the thread is in, since one may call another.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static HAPPENED: Cell<u32> = const { Cell::new(0) };
}

fn is_inside() -> bool {
    DEPTH.get() > 0
}

fn remember(bit: u32) {
    HAPPENED.set(HAPPENED.get() | bit);
}

pub fn note_read() {
    if !is_inside() {
        remember(READ_OUTSIDE);
    }
}

/// Reports a call that is not simulated. Inside an operation, the hook decides what follows.
pub fn unsupported(what: &str) {
    static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if is_inside() {
        remember(UNSUPPORTED_INSIDE);
    } else if locked(&REPORTED).insert(what.into()) {
        node::note(&format!("A dry run does not simulate {what}, so that call failed."));
    }
}

/// Simulates a launch. One outside any operation, as from a C++ extension, may use any block.
#[unsafe(no_mangle)]
pub extern "C" fn cuLaunchKernel() -> Status {
    static LAUNCHED_ON: AtomicU64 = AtomicU64::new(0);
    // Like any call of the runtime, a launch gives its thread a context.
    in_context(|| SUCCESS);
    let device = 1 << current_ordinal();
    if LAUNCHED_ON.load(Relaxed) & device == 0 {
        if let Err(error) = checked(take_for_driver(resident_threads() * FIRST_KERNEL_SIZE)) {
            return traced("cuLaunchKernel", &[0; 8], || error);
        }
        LAUNCHED_ON.fetch_or(device, Relaxed);
    }
    if is_inside() {
        return SUCCESS;
    }
    remember(LAUNCHED_OUTSIDE);
    traced("cuLaunch", &[], || SUCCESS)
}

/// Enters an operation with a `step` of 1, or leaves it with -1, and reports a use of the tensors
/// whose addresses fill `size` bytes. Returns the bits for what has happened since the last call.
///
/// # Safety
/// `addresses` must point to `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpumem_cross_operation(step: i32, addresses: u64, size: u32) -> u32 {
    DEPTH.set(DEPTH.get().saturating_add_signed(step));
    let size = u64::from(size);
    let size_at = &raw const size as u64;
    let extra =
        [CU_LAUNCH_PARAM_BUFFER_POINTER, addresses, CU_LAUNCH_PARAM_BUFFER_SIZE, size_at, 0];
    if size > 0 {
        traced("cuLaunchKernel", &[0, 0, 0, 0, 0, 0, 0, extra.as_ptr() as u64], || SUCCESS);
    }
    HAPPENED.take()
}

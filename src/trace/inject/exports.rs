//! What the Python hook calls, through ctypes and with the GIL held.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::record::{Call, op};
use super::system::now;
use super::{cupti, hello, modules, python, python_stack, torch, writer, xla};

pub static HAS_HOOK: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_hook_loaded() {
    HAS_HOOK.store(true, Relaxed);
}

/// # Safety
/// The layout must be the running interpreter's, and the GIL held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_read_python(layout: &python::Layout) -> bool {
    // SAFETY: the caller vouches for both.
    unsafe {
        python_stack::watch_code();
        python::start(*layout).is_some()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_python_ends() {
    python::stop();
}

/// The address of the object in a local variable of this thread, or 0. `skipped` counts the frames
/// of the same code that lie further in.
///
/// # Safety
/// The code must have that many locals and cells.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_local(code: usize, skipped: usize, index: usize) -> usize {
    let Some(python) = python::running() else { return 0 };
    let frame = python.own_frames().filter(|frame| frame.code() == code).nth(skipped);
    // SAFETY: the caller vouches for the index.
    frame.and_then(|frame| unsafe { frame.local(index) }).unwrap_or(0)
}

/// # Safety
/// As for `modules::start`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_name_modules(calls: &modules::Calls) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe { modules::start(*calls) }.is_some()
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_model_died(_reference: usize) {
    modules::forget_models();
}

/// # Safety
/// As for `torch::follow_autograd`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_follow_autograd(autograd: &torch::Autograd) {
    // SAFETY: the caller vouches for it.
    unsafe { torch::follow_autograd(*autograd) }
}

/// # Safety
/// As for `torch::track`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_track_torch(
    attach: torch::Attach,
    allocator: usize,
    layout: &torch::EntryLayout,
) {
    cupti::ignore_launches();
    // SAFETY: the caller vouches for it.
    unsafe { torch::track(attach, allocator, *layout) }
}

/// # Safety
/// As for `xla::track`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_track_xla(bfc: &xla::Bfc) -> bool {
    cupti::ignore_launches();
    // SAFETY: the caller vouches for it.
    unsafe { xla::track(*bfc) }
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_give_up_cupti() {
    if cupti::give_up() {
        hello(op::SLOT_GIVEN_UP);
    }
}

/// Makes the ring if need be. Says whether there is one.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_open() -> bool {
    std::panic::catch_unwind(writer::open).unwrap_or(false)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_is_open() -> bool {
    writer::is_open()
}

/// Gives a file of the hook's its place among the calls.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_post(number: u64) -> bool {
    let arguments = [number, 0, 0, 0];
    writer::report(&Call { time: now(), op: op::MESSAGE, arguments, ..Call::default() })
}

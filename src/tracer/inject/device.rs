//! Finds the device that a call's CUDA context belongs to.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;

/// This holds `cuptiGetDeviceId` once CUPTI has been found.
pub static DEVICE_OF: OnceLock<unsafe extern "C" fn(*mut c_void, *mut u32) -> u32> =
    OnceLock::new();

thread_local! {
    // A thread seldom changes its context, so CUPTI is asked only when it does.
    static LAST_CONTEXT: Cell<usize> = const { Cell::new(0) };
    static LAST_DEVICE: Cell<u16> = const { Cell::new(0) };
}

/// # Safety
/// `context` must come from a callback that is still running.
unsafe fn ask_cupti(context: *mut c_void) -> Option<u16> {
    let device_of = DEVICE_OF.get()?;
    let mut device = 0;
    // SAFETY: CUPTI allows this call inside a callback, and the pointer is to a live local.
    let result = unsafe { device_of(context, &mut device) };
    (result == 0).then_some(device as u16)
}

/// A call without a context is put down to the thread's last device.
///
/// # Safety
/// `context` must be null, or come from a callback that is still running.
pub unsafe fn of_context(context: *mut c_void, context_id: u32) -> u16 {
    // A new context can have a destroyed one's address, but not its id.
    let key = context as usize ^ context_id as usize;
    if !context.is_null() && LAST_CONTEXT.get() != key {
        LAST_CONTEXT.set(key);
        // SAFETY: `context` is not null here, so the caller guarantees that its callback is still
        // running.
        LAST_DEVICE.set(unsafe { ask_cupti(context) }.unwrap_or(0));
    }
    LAST_DEVICE.get()
}

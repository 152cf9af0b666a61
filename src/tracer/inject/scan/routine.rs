//! Schedules routine scans, which name the variables of a healthy run while they still exist.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::cpython::{PyRef, api};
use crate::python;

/// This is the address of the hook's function that scans, or 0.
static SCAN: AtomicUsize = AtomicUsize::new(0);
/// This is the address of Dynamo's `set_eval_frame`, or 0.
static SET_COMPILER: AtomicUsize = AtomicUsize::new(0);
/// Python's queue of pending calls is short, and the program may need it too.
static IS_PENDING: AtomicBool = AtomicBool::new(false);

/// # Safety
/// Each address must be 0 or that of an immortal callable.
pub unsafe fn set_functions(scan: usize, set_compiler: usize) {
    SCAN.store(scan, Relaxed);
    SET_COMPILER.store(set_compiler, Relaxed);
}

/// Asks the main thread for a routine scan, which the hook skips if scans have had their share of
/// the time. Any thread may call this, without the GIL and under an allocator's lock.
pub fn request_soon() {
    if let Some(python) = python::running()
        && SCAN.load(Relaxed) != 0
        && !IS_PENDING.swap(true, Relaxed)
        && !python.ask_main_thread(scan_now)
    {
        IS_PENDING.store(false, Relaxed);
    }
}

/// Dynamo is switched off before any Python runs, so that torch.compile never sees the hook's
/// frames. The hook lets only the program's own exceptions out, such as `KeyboardInterrupt`.
unsafe extern "C" fn scan_now(_: *mut c_void) -> c_int {
    IS_PENDING.store(false, Relaxed);
    if python::running().is_none() {
        return 0;
    }
    let api = api();
    // SAFETY: a pending call holds the GIL, and `set_functions` was given immortal callables. The
    // exception that is fetched is either restored or released.
    unsafe {
        let set_compiler = PyRef::at(SET_COMPILER.load(Relaxed));
        let none = PyRef::at(api._Py_NoneStruct);
        let compiler = set_compiler.as_ref().and_then(|set| set.call(none.as_ref()));
        if set_compiler.is_some() && compiler.is_none() {
            return 0;
        }
        (api.Py_DecRef)((api.PyObject_CallFunctionObjArgs)(SCAN.load(Relaxed), 0usize));
        // A program at its limit of recursion has no room for the hook's frames.
        if (api.PyErr_ExceptionMatches)(*api.PyExc_RecursionError) != 0 {
            (api.PyErr_Clear)();
        }
        let [mut kind, mut error, mut traceback] = [0; 3];
        (api.PyErr_Fetch)(&mut kind, &mut error, &mut traceback);
        set_compiler.and_then(|set| set.call(compiler.as_ref()));
        (api.PyErr_Restore)(kind, error, traceback);
        if kind == 0 { 0 } else { -1 }
    }
}

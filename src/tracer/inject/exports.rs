//! What the Python hook calls, through ctypes and with the GIL held.

use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::record::op;

use super::cpython::{self, Object, Type};
use super::handshake::HAS_HOOK;
use super::system::guarded;
use super::{cupti, modules, python, python_stack, scan, torch, writer, xla};

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_hook_loaded() {
    HAS_HOOK.store(true, Relaxed);
}

/// # Safety
/// The layout must be the running interpreter's, its API loaded, and the GIL held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_read_python(layout: &python::Layout) -> bool {
    // SAFETY: the caller vouches for both.
    unsafe {
        // A thread's copy of some bytecode can go, and its addresses be reused, while the code lives.
        if !cpython::is_free_threaded() {
            python_stack::watch_code();
        }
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
    unsafe { modules::start(calls.clone()) }.is_some()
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
    after_loss: python::HookFunction,
) {
    cupti::ignore_launches();
    // SAFETY: the caller vouches for it.
    unsafe { torch::track(attach, allocator, *layout, after_loss) }
}

/// # Safety
/// As for `xla::track`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_track_xla(bfc: &xla::Bfc) -> bool {
    cupti::ignore_launches();
    // SAFETY: the caller vouches for it.
    unsafe { xla::track(*bfc) }
}

/// Says whether `gpumem_scan` and `gpumem_on_raise` may be called.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_load_api() -> bool {
    cpython::load()
}

/// # Safety
/// The heads must be those of circular lists of the collector's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_count_objects(heap: &scan::Generations) -> usize {
    // SAFETY: counting frees nothing.
    unsafe { heap.objects() }.count()
}

/// Says whether the scan ran to its end.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_scan(request: &scan::Request) -> bool {
    let mut is_complete = false;
    guarded(|| is_complete = scan::run(request));
    is_complete
}

/// The callback of `sys.monitoring` for exceptions. One in Python would need a frame of its own,
/// and so replace an exception at the limit of recursion by a `RecursionError`.
///
/// # Safety
/// `kinds` must be a tuple of types, and the others live objects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_on_raise(
    kinds: usize,
    notice: usize,
    _code: usize,
    _offset: usize,
    error: usize,
) {
    let api = cpython::api();
    // SAFETY: the caller vouches for the objects. An exception that stays set is the program's own,
    // such as `KeyboardInterrupt`, and ctypes raises it.
    unsafe {
        let mut kinds = Object::at(kinds).into_iter().flat_map(Object::items);
        if !kinds.any(|kind| Type::of(error).extends(Type(kind.id()))) {
            return;
        }
        let result = (api.PyObject_CallFunctionObjArgs)(notice, error, 0usize);
        (api.Py_DecRef)(result);
        if result == 0 && (api.PyErr_ExceptionMatches)(*api.PyExc_RecursionError) != 0 {
            (api.PyErr_Clear)();
        }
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

/// Has the hook asked again for the state that it could not send.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_note_loss() {
    writer::note_loss();
}

/// It changes with every record that is written.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_position() -> u64 {
    writer::position()
}

/// Gives a file of the hook's its place among the calls, unless `only_at` is a position that the
/// ring has left.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_post(number: u64, only_at: u64) -> bool {
    (only_at == 0 || only_at == writer::position())
        && writer::report_now(op::MESSAGE, [number, 0, 0, 0])
}

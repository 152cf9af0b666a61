//! The Python hook calls these functions, through ctypes and with the GIL held unless one says
//! otherwise.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::attach::AgentRequest;
use gpumem_protocol::record::op;

use super::cpython::{self, PyRef, PyType};
use super::handshake::HAS_HOOK;
use super::settings::{self, TraceSettings};
use super::system::catch_panic;
use super::{
    attach, cupti, debug, existing, gate, modules, python, python_stack, python_thread, scan,
    torch, tracker_list, writer, xla,
};

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_hook_loaded() {
    HAS_HOOK.store(true, Relaxed);
}

/// # Safety
/// The layout must be the running interpreter's, its API loaded, and the GIL held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_read_python(layout: &python::FrameLayout) -> bool {
    // SAFETY: the hook has checked the layout against this interpreter, and ctypes holds the GIL
    // during the call.
    unsafe {
        // A thread's copy of some bytecode can go, and its addresses be reused, while the code
        // lives.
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

/// Returns the address of the object in a local variable of this thread, or 0. `skipped` counts the
/// frames of the same code that lie further in.
///
/// # Safety
/// The code object must have more than `index` locals and cells.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_local(code: usize, skipped: usize, index: usize) -> usize {
    let Some(python) = python::running() else { return 0 };
    let frame = python.own_frames().filter(|frame| frame.code() == code).nth(skipped);
    // SAFETY: the frame runs `code`, and the hook has taken `index` from that code object.
    frame.and_then(|frame| unsafe { frame.local(index) }).unwrap_or(0)
}

/// # Safety
/// `calls` must meet the conditions of `modules::start`, which the hook's `name_modules` checks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_name_modules(calls: &modules::CallImplInfo) -> bool {
    // SAFETY: the hook has tested the index on a real call, and made the objects immortal.
    unsafe { modules::start(calls.clone()) }.is_some()
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_model_died(_reference: usize) {
    modules::forget_models();
}

/// # Safety
/// `autograd` must meet the conditions of `torch::follow_autograd`, which the hook's function of
/// that name checks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_follow_autograd(autograd: &torch::AutogradAccess) {
    // SAFETY: the hook has tested both functions and the offset on real nodes, and PyTorch stays
    // loaded.
    unsafe { torch::follow_autograd(*autograd) }
}

/// # Safety
/// The arguments must meet the conditions of `torch::track`, which the hook's `TraceTracker`
/// checks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_track_torch(
    attach: tracker_list::AttachTracker,
    allocator: usize,
    layout: &torch::TraceEntryLayout,
    after_loss: python::HookFunction,
) {
    cupti::ignore_launches();
    // SAFETY: the hook has found `attach` in this allocator's vtable, and the layout in PyTorch's
    // own header.
    unsafe { torch::track(attach, allocator, *layout, after_loss) }
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_tracker_mark() -> usize {
    tracker_list::mark()
}

/// # Safety
/// There must be `count` addresses, each of the end pointer in a lasting vector of trackers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_set_tracker_lists(ends: *const &'static AtomicUsize, count: usize) {
    // SAFETY: the hook has found each vector by our tracker at its end.
    tracker_list::set_list_ends(unsafe { std::slice::from_raw_parts(ends, count) });
}

/// # Safety
/// `bfc` must meet the conditions of `xla::track`, which the hook's `xla_plugin.track` checks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_track_xla(bfc: &xla::BfcMethods) -> bool {
    cupti::ignore_launches();
    // SAFETY: the hook has found each function once in the plugin's vtable, and the plugin stays
    // loaded.
    unsafe { xla::track(*bfc) }
}

/// Returns whether `gpumem_scan` and `gpumem_on_raise` may be called.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_load_api() -> bool {
    cpython::load()
}

/// # Safety
/// Each head must be 0, or the head of one of the garbage collector's lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_count_objects(heap: &scan::GcLists) -> usize {
    // SAFETY: the hook has checked the heads, ctypes holds the GIL, and counting frees no object.
    unsafe { heap.objects() }.count()
}

/// Returns whether the scan ran to its end.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_scan(request: &scan::ScanRequest) -> bool {
    let mut is_complete = false;
    catch_panic(|| is_complete = scan::run(request));
    is_complete
}

/// Returns whether the names are complete.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_scan_attached(request: &scan::ScanRequest, is_idle: bool) -> bool {
    let mut is_complete = false;
    catch_panic(|| is_complete = scan::run_attached(request, is_idle));
    is_complete
}

/// Returns whether the scan ran to its end.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_scan_routine(request: &scan::ScanRequest) -> bool {
    let mut is_complete = false;
    catch_panic(|| is_complete = scan::run_routine(request));
    is_complete
}

/// # Safety
/// `scan` must be an immortal callable, and `set_compiler` another or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_set_routine_scan(scan: usize, set_compiler: usize) {
    // SAFETY: the hook has made both immortal.
    unsafe { scan::set_routine_functions(scan, set_compiler) }
}

/// Has the main thread call the hook's function for routine scans.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_request_scan() {
    scan::request_soon();
}

/// Returns whether the list is complete.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_scan_variables(request: &scan::ScanRequest, with_autograd: usize) -> bool {
    let mut is_complete = false;
    catch_panic(|| is_complete = scan::list_variables(request, with_autograd != 0));
    is_complete
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_set_variable_lister(function: python::HookFunction) {
    python_thread::set_lister(function);
}

/// Returns one word of `python_thread::request`.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_variable_request(index: usize) -> usize {
    python_thread::request().get(index).copied().unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_is_listing_variables() -> bool {
    python_thread::is_running()
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_hook_pauses_at_oom() {
    debug::HOOK_PAUSES_AT_OOM.store(true, Relaxed);
}

/// The hook calls this without the GIL, which listing the variables needs.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_pause_at_oom() {
    catch_panic(debug::pause_at_oom);
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_is_debugged() -> bool {
    debug::is_on()
}

/// This is the `sys.monitoring` callback for exceptions. One in Python would need a frame of its
/// own, and so replace an exception at the limit of recursion by a `RecursionError`.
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
    // SAFETY: ctypes holds the GIL and a reference to each argument during the call. An exception
    // that stays set is the program's own, such as `KeyboardInterrupt`, and ctypes raises it.
    unsafe {
        let mut kinds = PyRef::at(kinds).into_iter().flat_map(PyRef::items);
        if !kinds.any(|kind| PyType::of(error).extends(PyType(kind.id()))) {
            return;
        }
        let result = (api.PyObject_CallFunctionObjArgs)(notice, error, 0usize);
        (api.Py_DecRef)(result);
        if result == 0 && (api.PyErr_ExceptionMatches)(*api.PyExc_RecursionError) != 0 {
            (api.PyErr_Clear)();
        }
    }
}

/// Makes the ring if need be. Returns whether there is one.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_open() -> bool {
    std::panic::catch_unwind(writer::open).unwrap_or(false)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_is_open() -> bool {
    writer::is_open()
}

/// Records a loss, so that the hook is asked again for the state that it could not send.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_note_loss() {
    writer::note_loss();
}

/// Returns the ring's write position, which changes with every record.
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

/// Works like `gpumem_post` for a message that is not worth a ring of its own.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_post_when_open(number: u64) {
    catch_panic(|| writer::post_when_open(number));
}

/// Returns the address of the main thread's `PyThreadState`, which is the oldest.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_main_thread() -> usize {
    // SAFETY: ctypes holds the GIL.
    unsafe { cpython::thread_states() }.last().unwrap_or(0)
}

/// Returns whether there is a ring. The agent calls this without the GIL.
///
/// # Safety
/// `folder` and `cupti` must be C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_attach(
    folder: *const c_char,
    cupti: *const c_char,
    pid: usize,
    traces: usize,
    with_uses: usize,
) -> bool {
    // SAFETY: the caller's strings outlive this call.
    let (folder, cupti) = unsafe { (CStr::from_ptr(folder), CStr::from_ptr(cupti)) };
    let settings = TraceSettings {
        folder: OsStr::from_bytes(folder.to_bytes()).into(),
        cupti: cupti.to_string_lossy().into(),
        with_uses: with_uses != 0,
        attached_as: Some(pid as u32),
    };
    std::panic::catch_unwind(|| attach::begin(settings, traces != 0)).unwrap_or(false)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_gate_ticket() -> u64 {
    gate::ticket()
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_open_gate_with(ticket: u64) -> bool {
    gate::open_with(ticket)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_open_gate() {
    gate::open();
}

/// The agent calls this without the GIL.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_subscribe() {
    catch_panic(attach::subscribe);
}

/// The agent calls this without the GIL.
///
/// # Safety
/// `addresses` must point to `count` words.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_list_existing(
    addresses: *const u64,
    count: usize,
    with_small: usize,
) {
    // SAFETY: the hook passes an array of that many words, which outlives this call.
    let addresses = unsafe { std::slice::from_raw_parts(addresses, count) };
    catch_panic(|| {
        _ = existing::has_cuda_started().then(|| existing::report_all(addresses, with_small != 0))
    });
}

/// The agent calls this without the GIL.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_await_request() -> usize {
    std::panic::catch_unwind(attach::await_request).unwrap_or(AgentRequest::End) as usize
}

#[unsafe(no_mangle)]
pub extern "C" fn gpumem_detach() {
    catch_panic(attach::end);
}

/// Returns whether `attach` has loaded the library and left, or this is a forked child of such a
/// process.
#[unsafe(no_mangle)]
pub extern "C" fn gpumem_is_detached() -> bool {
    settings::is_of_attach() && !writer::is_open()
}

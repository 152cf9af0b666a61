//! Runs Python for the debugger on a thread of its own, while one of the program's is paused.
//!
//! The paused thread may hold its allocator's lock, so it never waits for this one. If this one
//! cannot get the GIL, it gets it once the program goes on, and its result is then ignored.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use gpumem_protocol::debug::{DebugControl, PythonAccess};

use super::cpython::{self, api};
use super::python::{self, HookFunction};
use super::{modules, system};

/// This is the hook's function that lists variables.
static LIST_VARIABLES: OnceLock<HookFunction> = OnceLock::new();
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static LAST_SCAN: AtomicU64 = AtomicU64::new(0);
/// These are the paused thread's `threading.get_ident()` and its `PyThreadState`, which may be null.
static PAUSED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

pub fn set_lister(function: HookFunction) {
    LIST_VARIABLES.get_or_init(|| function);
}

/// Python must not finalize while this is true, since it would end the thread in mid-call.
pub fn is_running() -> bool {
    IS_RUNNING.load(Acquire)
}

/// A forked child has no other threads.
pub fn forget() {
    IS_RUNNING.store(false, Relaxed);
}

/// Returns the number of the scan that is wanted, and then the two words of `PAUSED`.
pub fn request() -> [usize; 3] {
    [LAST_SCAN.load(Relaxed) as usize, PAUSED[0].load(Relaxed), PAUSED[1].load(Relaxed)]
}

/// Remembers the calling thread as the one that is paused.
pub fn note_paused_thread() -> PythonAccess {
    let Some(python) = python::running().filter(|_| LIST_VARIABLES.get().is_some()) else {
        return PythonAccess::NoFramework;
    };
    PAUSED[0].store(system::pthread_self(), Relaxed);
    PAUSED[1].store(python.own_thread(), Relaxed);
    // SAFETY: `PyGILState_Check` takes no pointer, and any thread may call it at any time.
    let holds_gil = unsafe { (api().PyGILState_Check)() } != 0;
    // Without a GIL the hook says why it cannot scan, and that needs no waiting.
    if holds_gil && !cpython::is_free_threaded() {
        PythonAccess::HoldsGil
    } else {
        PythonAccess::Available
    }
}

/// Starts the work with the GIL, unless earlier work has yet to end. Returns whether it did.
fn start(work: impl FnOnce() + Send + 'static) -> bool {
    if IS_RUNNING.swap(true, AcqRel) {
        return false;
    }
    let with_gil = || {
        if python::running().is_some() {
            // SAFETY: the interpreter is running, and the hook keeps it from finalizing until
            // `IS_RUNNING` is cleared. The state is released on the thread that got it.
            unsafe {
                let state = (api().PyGILState_Ensure)();
                system::catch_panic(work);
                (api().PyErr_Clear)();
                (api().PyGILState_Release)(state);
            }
        }
        IS_RUNNING.store(false, Release);
    };
    let has_started = std::thread::Builder::new().spawn(with_gil).is_ok();
    IS_RUNNING.fetch_and(has_started, Release);
    has_started
}

/// Has the variables listed, once for each `number` other than 0.
pub fn scan_if_asked(number: u64, access: PythonAccess) {
    let is_due = number != 0 && access == PythonAccess::Available && !is_running();
    if let Some(&function) = LIST_VARIABLES.get().filter(|_| is_due)
        && LAST_SCAN.swap(number, Relaxed) != number
    {
        // SAFETY: `start` holds the GIL during the work.
        start(move || unsafe { function.call() });
    }
}

/// Names a new model's modules now. The main thread would do it only after the pause.
pub fn name_modules(control: DebugControl<'static>) {
    if note_paused_thread() == PythonAccess::Available && !cpython::is_free_threaded() {
        control.set_naming(true);
        let name = move || {
            // SAFETY: `start` holds the GIL during the work.
            unsafe { modules::name_running(std::ptr::null_mut()) };
            control.set_naming(false);
        };
        if !start(name) {
            control.set_naming(false);
        }
    }
}

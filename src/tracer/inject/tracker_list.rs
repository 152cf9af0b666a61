//! Adds our trace tracker to PyTorch's list for each GPU, and takes it off again after detaching.
//!
//! PyTorch has no call for the latter, yet builds an entry for each event while its list is not empty.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{torch, writer};

/// libstdc++ asks a function's manager for a copy with this.
const CLONE_FUNCTOR: c_int = 2;

/// The layout of libstdc++'s `std::function`.
#[repr(C)]
pub struct StdFunction {
    /// The first word is the value that `LATEST` had when this was added.
    state: [usize; 2],
    manage: extern "C" fn(&mut usize, *const usize, c_int) -> bool,
    /// PyTorch calls this with the `StdFunction` in its list, and the address of a `TraceEntry`.
    invoke: unsafe extern "C" fn(&StdFunction, entry: usize),
}

/// The signature of the caching allocator's `attachAllocatorTraceTracker`.
pub type AttachTracker = unsafe extern "C" fn(allocator: usize, &mut StdFunction);

/// Each attachment adds a tracker, and an idle GPU may still have an earlier one.
static LATEST: AtomicUsize = AtomicUsize::new(0);
/// These are the pointers to the end of each GPU's `std::vector` of trackers.
static LIST_ENDS: OnceLock<Vec<&'static AtomicUsize>> = OnceLock::new();

/// There is nothing to destroy, and a question about the type gets a null answer.
extern "C" fn manage(target: &mut usize, source: *const usize, operation: c_int) -> bool {
    // SAFETY: the source of a copy is the state of one of our functions.
    *target = if operation == CLONE_FUNCTOR { unsafe { *source } } else { 0 };
    false
}

/// A tracker runs under its allocator's lock, so there it can safely pop itself if it is the last.
unsafe extern "C" fn invoke(own: &StdFunction, entry: usize) {
    if writer::is_open() && own.state[0] == LATEST.load(Relaxed) {
        // SAFETY: PyTorch passes its entry by reference, which stays valid during this call.
        return unsafe { torch::on_entry(entry) };
    }
    let start = std::ptr::from_ref(own).addr();
    for end in LIST_ENDS.get().into_iter().flatten() {
        if end.load(Relaxed) == start + size_of::<StdFunction>() {
            end.store(start, Relaxed);
        }
    }
}

/// # Safety
/// `attach` must be that live allocator's `attachAllocatorTraceTracker`.
pub unsafe fn add(attach: AttachTracker, allocator: usize) {
    let state = [LATEST.fetch_add(1, Relaxed) + 1, 0];
    // SAFETY: it copies the `std::function` before it returns.
    unsafe { attach(allocator, &mut StdFunction { state, manage, invoke }) };
}

/// Returns the last word of each of our trackers, by which the hook recognises the lists.
pub fn mark() -> usize {
    invoke as *const () as usize
}

pub fn set_list_ends(ends: &[&'static AtomicUsize]) {
    LIST_ENDS.get_or_init(|| ends.into());
}

//! Computes the key of the calling thread's Python stack, which is needed at every allocation.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use gpumem_protocol::record::{Definition, op};

use super::cpython::api;
use super::definitions;
use super::keys::{self, DEEPEST_STACK, hash_step, mix};
use super::python::{self, FrameReader};
use super::system::prefetch;

const PY_CODE_EVENT_DESTROY: c_int = 1;
/// There are enough slots that the stacks of one iteration seldom share one.
const KEY_CACHE_SLOTS: usize = 1 << 12;

static IS_WATCHING_CODE: AtomicBool = AtomicBool::new(false);
static DESTROYED_CODE_COUNT: AtomicU64 = AtomicU64::new(0);
/// This maps the hash of a stack's instructions to its key. A slot holds the key, and the key XOR
/// the hash, so a pair that two threads have torn fits no hash.
static KEY_CACHE: [[AtomicU64; 2]; KEY_CACHE_SLOTS] =
    [const { [const { AtomicU64::new(0) }; 2] }; KEY_CACHE_SLOTS];

/// These frame addresses are only prefetched and never dereferenced, so they may be stale.
static LAST_FRAMES: [AtomicUsize; DEEPEST_STACK] = [const { AtomicUsize::new(0) }; DEEPEST_STACK];

extern "C" fn on_code(event: c_int, _code: usize) -> c_int {
    if event == PY_CODE_EVENT_DESTROY {
        DESTROYED_CODE_COUNT.fetch_add(1, Relaxed);
    }
    0
}

/// Asks to be told when a code object is destroyed. That works from Python 3.12 on, unless others
/// have taken all the slots for watchers.
///
/// # Safety
/// The GIL must be held.
pub unsafe fn watch_code() -> Option<()> {
    // SAFETY: the caller holds the GIL, and `on_code` stays valid because this library is never
    // unloaded.
    unsafe {
        IS_WATCHING_CODE.store(api().PyCode_AddWatcher?(on_code) >= 0, Relaxed);
        (api().PyErr_Clear)();
    }
    Some(())
}

/// Sends the stack's definition, and returns whether the supervisor has it now.
#[cold]
fn define(python: &'static FrameReader, key: u64) -> bool {
    let mut frames = [0; DEEPEST_STACK];
    let mut depth = 0;
    let shown = python.own_frames().take(DEEPEST_STACK).filter(|frame| frame.is_shown());
    for (frame_key, frame) in frames.iter_mut().zip(shown) {
        *frame_key = frame.key();
        if !keys::is_known(*frame_key) && !frame.define(*frame_key) {
            return false;
        }
        depth += 1;
    }
    definitions::define(Definition { op: op::STACK, key, number: 0, body: &frames[..depth] })
}

/// Returns the key, which is 0 if there are no frames, and whether the supervisor knows it.
#[inline(never)]
fn compute_key(python: &'static FrameReader) -> (u64, bool) {
    let frames = python.own_frames().take(DEEPEST_STACK);
    let key = frames.fold(0, |key, frame| mix(key, frame.key()));
    (key, key != 0 && (keys::is_known(key) || define(python, key)))
}

/// Until a code object is destroyed, the addresses of a stack's instructions tell it from all
/// others. They lie in the frames themselves, while a key has to read each code object, which is
/// seldom cached.
fn instruction_hash(python: &'static FrameReader) -> u64 {
    // Each frame leads to the next, so they would be fetched one by one. Most lie where they did.
    for frame in LAST_FRAMES.iter().map(|it| it.load(Relaxed)).take_while(|&it| it != 0) {
        prefetch(frame as *const u8);
    }
    let mut sum = mix(keys::salt(), DESTROYED_CODE_COUNT.load(Relaxed));
    let mut last_frames = LAST_FRAMES.iter();
    // A marker may lie between any two frames.
    for (frame, instruction) in python.own_instructions().take(2 * DEEPEST_STACK) {
        sum = hash_step(sum, instruction as u64);
        last_frames.next().inspect(|last| last.store(frame, Relaxed));
    }
    last_frames.next().inspect(|end| end.store(0, Relaxed));
    sum
}

/// Returns `None` if this thread is not running Python.
pub fn key() -> Option<u64> {
    let python = python::running()?;
    if !IS_WATCHING_CODE.load(Relaxed) {
        return Some(compute_key(python).0).filter(|&key| key != 0);
    }
    let instruction_hash = instruction_hash(python);
    let [stored, check] = &KEY_CACHE[instruction_hash as usize % KEY_CACHE_SLOTS];
    let key = stored.load(Acquire);
    if key ^ check.load(Relaxed) == instruction_hash {
        return Some(key);
    }
    let (key, is_known) = compute_key(python);
    if is_known {
        check.store(key ^ instruction_hash, Relaxed);
        stored.store(key, Release);
    }
    (key != 0).then_some(key)
}

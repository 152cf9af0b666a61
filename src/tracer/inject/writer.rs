//! Creates the traced process's ring, as a file in the supervisor's folder, and writes records to
//! it.

use std::ffi::c_int;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use gpumem_protocol::record::{RawCall, op};
use gpumem_protocol::ring::{Ring, WORDS};

use super::{debug, keys, python_thread, settings, system};

const LENGTH: usize = WORDS * size_of::<u64>();
/// A program may set these itself, which /proc does not show.
const GPU_VARIABLES: [&str; 3] =
    ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"];
/// This is three of the supervisor's rounds.
const LONGEST_WAIT: Duration = Duration::from_millis(30);
const NANOSECONDS_BETWEEN_WAITS: u64 = 5_000_000_000;
const NANOSECONDS_BETWEEN_LOSSES: u64 = 500_000_000;

static HAS_LOST: AtomicBool = AtomicBool::new(false);
static START: AtomicPtr<AtomicU64> = AtomicPtr::new(std::ptr::null_mut());
static WAS_TRIED: AtomicBool = AtomicBool::new(false);
/// This is where a closed ring lay. Its addresses stay mapped, and the next ring takes them.
static VACANT: AtomicUsize = AtomicUsize::new(0);
/// These are the numbers of the hook's messages that wait for a ring.
static UNPOSTED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// A forked child must keep out of its parent's ring. Under `run` it makes its own if it starts CUDA.
/// After `attach` it has no agent that could detach it, so it stays untraced.
extern "C" fn leave_parents_ring() {
    START.store(std::ptr::null_mut(), Relaxed);
    WAS_TRIED.store(settings::is_of_attach(), Relaxed);
    python_thread::forget();
}

/// Only a parent learns a process's status, and the supervisor is not every traced one's parent.
extern "C" fn report_exit(status: c_int, _: usize) {
    report_now(op::EXIT, [u64::from(status as u8), 0, 0, 0]);
}

#[inline]
pub fn ring() -> Option<Ring<'static>> {
    ring_at(START.load(Acquire))
}

/// `start` is null, or comes from `map_words`.
#[inline]
fn ring_at(start: *mut AtomicU64) -> Option<Ring<'static>> {
    if start.is_null() {
        return None;
    }
    // SAFETY: `map_words` mapped `WORDS` words at `start`. The addresses stay mapped, and are only
    // accessed as atomics.
    Ring::new(unsafe { std::slice::from_raw_parts(start, WORDS) })
}

pub fn is_open() -> bool {
    ring().is_some()
}

/// Returns whether the record was written.
pub fn push(record: &[u64]) -> bool {
    let Some(ring) = ring() else { return false };
    // Otherwise each claim would wait for the last record's cache line to come from memory.
    system::prefetch(ring.word_ahead());
    let is_written = ring.push(record);
    if !is_written {
        note_loss();
    }
    is_written
}

pub fn position() -> u64 {
    ring().map_or(0, Ring::head)
}

pub fn note_loss() {
    HAS_LOST.store(true, Relaxed);
}

/// Returns whether records have been lost since it last returned true, which it does at most twice
/// a second.
pub fn take_loss() -> bool {
    static NEXT_TIME: AtomicU64 = AtomicU64::new(0);
    if !HAS_LOST.load(Relaxed) || system::now() < NEXT_TIME.load(Relaxed) {
        return false;
    }
    NEXT_TIME.store(system::now() + NANOSECONDS_BETWEEN_LOSSES, Relaxed);
    HAS_LOST.swap(false, Relaxed)
}

pub fn report(call: &RawCall) -> bool {
    call.encode(push)
}

/// Writes a record that has only arguments and the current time, and returns whether there was
/// room.
pub fn report_now(op: u16, arguments: [u64; 4]) -> bool {
    report(&RawCall { time: system::now(), op, arguments, ..RawCall::default() })
}

/// After an OOM, gives the supervisor a moment to read NVML while the process still holds its
/// memory. A native program can be gone in less time than that takes.
pub fn wait_to_be_read() {
    static NEXT_WAIT: AtomicU64 = AtomicU64::new(0);
    let now = system::now();
    let Some(ring) = ring().filter(|_| now >= NEXT_WAIT.load(Relaxed)) else { return };
    NEXT_WAIT.store(now + NANOSECONDS_BETWEEN_WAITS, Relaxed);
    let start = Instant::now();
    while !ring.is_drained() && start.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn map_words(file: &File) -> Option<*mut AtomicU64> {
    // Going beyond the limit would raise SIGXFSZ.
    if system::limit(system::RLIMIT_FSIZE).is_some_and(|limit| limit < LENGTH as u64) {
        return None;
    }
    // SAFETY: `VACANT` is 0, or the place of a ring that `close` has given up.
    unsafe { system::map_allocated(VACANT.swap(0, Relaxed), file.as_raw_fd(), LENGTH) }
        .map(|start| start.cast())
}

fn create_ring() -> Option<*mut AtomicU64> {
    let settings = settings::load()?;
    let pid = settings.attached_as.unwrap_or_else(std::process::id);
    // The name includes the time, because a PID outlives an `exec`.
    let stem = settings.folder.join(format!("{pid}-{:020}", system::now()));
    // It gets its final name last, so that the supervisor never finds it half made.
    let unfinished = stem.with_extension("new");
    let file = File::options().read(true).write(true).create_new(true).open(&unfinished).ok()?;
    let start = map_words(&file);
    if let Some(ring) = start.and_then(ring_at) {
        debug::prepare(ring);
        let entry = |name| Some(format!("{name}={}\0", std::env::var(name).ok()?));
        let entries: String = GPU_VARIABLES.into_iter().filter_map(entry).collect();
        if !entries.is_empty() {
            let _ = fs::write(stem.with_extension("visible"), entries);
        }
    } else {
        // An empty ring file tells the supervisor that there was no room for a real one.
        let _ = file.set_len(0);
    }
    fs::rename(unfinished, stem.with_extension("ring")).ok()?;
    start
}

/// Makes the ring, at the first call in a process. Returns whether there is one.
pub fn open() -> bool {
    static HANDLERS: Once = Once::new();
    if !WAS_TRIED.swap(true, Relaxed) {
        HANDLERS.call_once(|| {
            system::pthread_atfork(None, None, Some(leave_parents_ring));
            system::on_exit(report_exit, 0);
        });
        keys::forget_all();
        START.store(create_ring().unwrap_or_default(), Release);
        let unposted = system::try_lock(&UNPOSTED).map(|mut it| std::mem::take(&mut *it));
        unposted.into_iter().flatten().for_each(post_when_open);
    }
    is_open()
}

/// Announces a message of the hook's as soon as there is a ring, without making one for it.
pub fn post_when_open(number: u64) {
    if is_open() {
        report_now(op::MESSAGE, [number, 0, 0, 0]);
    } else if let Some(mut unposted) = system::try_lock(&UNPOSTED) {
        unposted.push(number);
    }
}

/// Makes a ring for a supervisor that is attaching. Returns whether there is one.
pub fn open_anew() -> bool {
    WAS_TRIED.store(false, Relaxed);
    open()
}

/// Gives the ring's memory back. A thread that is just writing to it, or paused in it, finds zeros.
pub fn close() {
    let start = START.swap(std::ptr::null_mut(), Relaxed) as usize;
    if start != 0 {
        // SAFETY: the ring lay there, and is only accessed as atomics, for which any value is valid.
        unsafe { system::map_zeros(start, LENGTH) };
        VACANT.store(start, Relaxed);
    }
}

//! Declares the few parts of the C library that std does not offer. The numbers are those of 64-bit
//! Linux.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard};

pub const RLIMIT_FSIZE: c_int = 1;
pub const RLIMIT_AS: c_int = 9;
const RLIM_INFINITY: u64 = u64::MAX;
const CLOCK_MONOTONIC: c_int = 1;
pub const PROT_READ: c_int = 1;
pub const PROT_WRITE: c_int = 2;
pub const PROT_EXEC: c_int = 4;
const MAP_SHARED: c_int = 1;
const MAP_FIXED: c_int = 0x10;
/// These flags are `MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE`.
const UNBACKED: c_int = 0x4022;
/// These flags are `RTLD_LAZY | RTLD_NOLOAD`.
const IF_LOADED: c_int = 5;
const MAP_POPULATE: c_int = 0x8000;
pub const SIGSTOP: c_int = 19;
const MAP_FAILED: isize = -1;
pub const WORD: usize = size_of::<usize>();
/// The hook passes this for an offset that a version of Python or PyTorch does not have.
pub const ABSENT: usize = usize::MAX;
const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// A handler for `pthread_atfork`, which in the child may only store to atomics.
type AtFork = Option<extern "C" fn()>;

unsafe extern "C" {
    pub fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dladdr(address: usize, info: &mut [usize; 4]) -> c_int;
    #[cfg(target_arch = "aarch64")]
    pub fn __clear_cache(start: usize, end: usize);
    pub safe fn getpagesize() -> c_int;
    safe fn getrlimit(resource: c_int, soft_and_hard: &mut [u64; 2]) -> c_int;
    safe fn clock_gettime(clock: c_int, seconds_and_nanoseconds: &mut [u64; 2]) -> c_int;
    safe fn posix_fallocate(file: c_int, offset: i64, length: i64) -> c_int;
    // These two are safe because this library is never unloaded, so its handlers stay valid.
    pub safe fn pthread_atfork(prepare: AtFork, parent: AtFork, child: AtFork) -> c_int;
    pub safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    pub safe fn pthread_self() -> usize;
    pub safe fn raise(signal: c_int) -> c_int;
    fn mprotect(start: usize, length: usize, protection: c_int) -> c_int;
    fn mmap(
        address: usize,
        length: usize,
        protection: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
}

/// A panic that reached C would abort the program.
pub fn catch_panic(work: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(work));
}

/// Gives up on a lock that stays taken, since a forked child may have inherited it so.
pub fn try_lock<T>(lock: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    const TRIES: usize = 100;
    (0..TRIES).find_map(|_| lock.try_lock().map_err(|_| std::thread::yield_now()).ok())
}

/// Returns a handle on the CUDA driver, if the program has loaded it.
pub fn loaded_driver() -> Option<*mut c_void> {
    // SAFETY: the name ends in NUL, and nothing is loaded, so no constructor runs.
    Some(unsafe { dlopen(c"libcuda.so.1".as_ptr(), IF_LOADED) }).filter(|it| !it.is_null())
}

pub fn now() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time[0] * NANOSECONDS_PER_SECOND + time[1]
}

/// Returns `None` if it has returned the time within about 0.1 ms. The processor's counter tells
/// that for a fraction of what the clock costs.
pub fn now_unless_just_read() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
        const FEW_TICKS: u64 = 1 << 18;
        static READ_AT: AtomicU64 = AtomicU64::new(0);
        // SAFETY: every x86-64 processor has `rdtsc`, which touches no memory.
        let ticks = unsafe { std::arch::x86_64::_rdtsc() };
        if ticks.wrapping_sub(READ_AT.load(Relaxed)) < FEW_TICKS {
            return None;
        }
        READ_AT.store(ticks, Relaxed);
    }
    Some(now())
}

/// Prefetches the two cache lines from that address on, on processors where stable Rust can.
pub fn prefetch<T>(_place: *const T) {
    #[cfg(target_arch = "x86_64")]
    for offset in [0, 64] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch never faults, so the address need not be valid.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(_place.cast::<i8>().wrapping_add(offset)) };
    }
}

/// Returns a resource's soft limit, if it has one.
pub fn limit(resource: c_int) -> Option<u64> {
    let mut limits = [RLIM_INFINITY; 2];
    getrlimit(resource, &mut limits);
    (limits[0] != RLIM_INFINITY).then_some(limits[0])
}

/// The file's blocks are allocated first, so touching the mapping cannot raise SIGBUS.
///
/// # Safety
/// `place` must be 0, or the start of `length` bytes that may be mapped over.
pub unsafe fn map_allocated(place: usize, file: c_int, length: usize) -> Option<*mut c_void> {
    if posix_fallocate(file, 0, length as i64) != 0 {
        return None;
    }
    let flags = MAP_SHARED | MAP_POPULATE | if place == 0 { 0 } else { MAP_FIXED };
    // SAFETY: the kernel chooses the place, or the caller has given it up.
    let start = unsafe { mmap(place, length, PROT_READ | PROT_WRITE, flags, file, 0) };
    if start as isize == MAP_FAILED {
        return None;
    }
    // On a disk, the first write to a page goes through the file system. They are all made now, and
    // not under the allocator's lock.
    // SAFETY: the mapping has that length, and nothing else uses it yet.
    unsafe { start.cast::<u8>().write_bytes(0, length) };
    Some(start)
}

/// Puts zeros that take no memory in the place of a mapping, so that a late access is harmless.
///
/// # Safety
/// `place` must be the start of `length` bytes that may be mapped over.
pub unsafe fn map_zeros(place: usize, length: usize) {
    // SAFETY: the caller has given the place up.
    unsafe { mmap(place, length, PROT_READ | PROT_WRITE, UNBACKED | MAP_FIXED, -1, 0) };
}

/// Sets the permissions of the pages that hold so many bytes, and returns whether it could.
///
/// # Safety
/// Whatever else lies in those pages must be able to do with these permissions.
pub unsafe fn protect(address: usize, length: usize, protection: c_int) -> bool {
    let before = address % getpagesize() as usize;
    // SAFETY: the caller guarantees that all else in these pages works with the new permissions.
    unsafe { mprotect(address - before, before + length, protection) == 0 }
}

/// # Safety
/// The word must lie in a page of data, not of code.
pub unsafe fn make_writable(word: usize) -> bool {
    // SAFETY: the caller guarantees a page of data, for which this only adds a permission.
    unsafe { protect(word, size_of::<usize>(), PROT_READ | PROT_WRITE) }
}

/// Returns the start of the exported symbol that contains an address, if one does.
pub fn symbol_at(address: usize) -> Option<usize> {
    let mut info = [0; 4];
    // The last word of a `Dl_info` is the symbol's address.
    (dladdr(address, &mut info) != 0 && info[3] != 0).then_some(info[3])
}

/// # Safety
/// `library` must come from `dlopen`, or be null for the whole program. `T` must be a pointer of
/// the symbol's type.
pub unsafe fn find_symbol<T>(library: *mut c_void, name: &CStr) -> Option<T> {
    // SAFETY: `name` is a C string, and the caller guarantees that `library` is a valid handle and
    // `T` the symbol's type.
    unsafe {
        let address = dlsym(library, name.as_ptr());
        if address.is_null() { None } else { Some(std::mem::transmute_copy(&address)) }
    }
}

/// Reads a field of another library's structure.
///
/// # Safety
/// `object + offset` must point to an initialised `T` during this call. It need not be aligned.
pub unsafe fn read_field<T>(object: usize, offset: usize) -> T {
    // SAFETY: the caller guarantees an initialised `T` at this address, and the read needs no
    // alignment.
    unsafe { (object.wrapping_add(offset) as *const T).read_unaligned() }
}

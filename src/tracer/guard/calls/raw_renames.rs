//! Catches renames that do not go through the C library.
//!
//! Rust's `tempfile` crate, with which safetensors saves, creates a file through the C library and
//! then renames it with a system call of its own. So when a library creates such a file, a seccomp
//! filter turns the renames in that library's code into signals, whose handler carries them out.

use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Opaque, Text, writing};
use crate::system::{SYS_RENAMEAT, SYS_RENAMEAT2, SYS_SECCOMP, by_arch, checked, syscall};

const TEMPFILE_PREFIX: &[u8] = b".tmp";
const SIGSYS: c_int = 31;
const SA_SIGINFO: usize = 4;
const PR_SET_NO_NEW_PRIVS: c_int = 38;
const PT_LOAD: u32 = 1;
/// These are the indices of a system call's arguments and result among the words of a `ucontext_t`.
const ARGUMENTS: [usize; 5] = by_arch([13, 14, 17, 7, 5], [23, 24, 25, 26, 27]);
const RESULT: usize = by_arch(18, 23);

/// The start of `struct dl_phdr_info`.
#[repr(C)]
struct Library {
    base: usize,
    _name: Text,
    segments: *const Segment,
    count: u16,
}

/// An `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    _offset: usize,
    address: usize,
    _in_file: [usize; 2],
    size: usize,
    _alignment: usize,
}

/// A `struct sock_filter`: an operation, the steps to skip if true and if false, and an operand.
#[repr(C)]
struct Instruction(u16, u8, u8, u32);

type Visitor = unsafe extern "C" fn(&Library, usize, &mut Vec<Range<usize>>) -> c_int;

unsafe extern "C" {
    fn backtrace(addresses: *mut usize, count: c_int) -> c_int;
    fn dl_iterate_phdr(visit: Visitor, segments: Opaque) -> c_int;
    fn sigaction(signal: c_int, action: &[usize; 19], old: Opaque) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
}

unsafe extern "C" fn add_segments(
    library: &Library,
    _: usize,
    all: &mut Vec<Range<usize>>,
) -> c_int {
    // SAFETY: the loader passes a library with that many program headers.
    let segments = unsafe { std::slice::from_raw_parts(library.segments, library.count.into()) };
    let loaded = segments.iter().filter(|segment| segment.kind == PT_LOAD);
    let starts = loaded.map(|segment| (library.base.wrapping_add(segment.address), segment.size));
    all.extend(starts.map(|(start, size)| start..start + size));
    0
}

/// Returns the segment of code that called into this library.
fn callers_code() -> Option<Range<usize>> {
    let (mut addresses, mut segments) = ([0; 16], Vec::<Range<usize>>::new());
    // SAFETY: the array has that length, and the visitor takes this vector.
    unsafe {
        backtrace(addresses.as_mut_ptr(), addresses.len() as c_int);
        dl_iterate_phdr(add_segments, (&raw mut segments).cast());
    }
    segments.retain(|segment| !segment.contains(&(callers_code as *const () as usize)));
    addresses.iter().find_map(|address| segments.iter().find(|it| it.contains(address))).cloned()
}

/// The signal comes from the system call itself, so the handler may do what any function may.
unsafe extern "C" fn on_rename(_: c_int, information: *const c_int, context: *mut usize) {
    const SYS_SECCOMP_CODE: c_int = 1;
    // SAFETY: the kernel passes a `siginfo_t` with `si_code` and `si_syscall` at these indices, and
    // a `ucontext_t` whose registers hold the arguments of `renameat2`.
    unsafe {
        if *information.add(2) != SYS_SECCOMP_CODE {
            return;
        }
        let [from_folder, from, to_folder, to, flags] = ARGUMENTS.map(|index| *context.add(index));
        let flags = if c_long::from(*information.add(6)) == SYS_RENAMEAT2 { flags } else { 0 };
        let (from, to) = ((from_folder as c_int, from as Text), (to_folder as c_int, to as Text));
        let result = writing::rename_at(from, to, flags as u32).unwrap_or_else(|error| -error.0);
        *context.add(RESULT) = result as usize;
    }
}

fn trap_renames_in(code: Range<usize>) {
    const LOAD: u16 = 0x20;
    const SUBTRACT: u16 = 0x14;
    const IF_EQUAL: u16 = 0x15;
    const IF_ABOVE: u16 = 0x25;
    const RETURN: u16 = 0x06;
    const SET_MODE_FILTER: c_long = 1;
    const ALL_THREADS: c_long = 1;
    // The call's number is at offset 0, and the halves of its address at 8 and 12.
    let filter = [
        Instruction(LOAD, 0, 0, 0),
        Instruction(IF_EQUAL, 1, 0, SYS_RENAMEAT as u32),
        Instruction(IF_EQUAL, 0, 7, SYS_RENAMEAT2 as u32),
        Instruction(LOAD, 0, 0, 12),
        Instruction(SUBTRACT, 0, 0, (code.start >> 32) as u32),
        Instruction(IF_ABOVE, 4, 0, ((code.end >> 32) - (code.start >> 32)) as u32),
        Instruction(LOAD, 0, 0, 8),
        Instruction(SUBTRACT, 0, 0, code.start as u32),
        Instruction(IF_ABOVE, 1, 0, code.len() as u32),
        Instruction(RETURN, 0, 0, 0x3_0000),
        Instruction(RETURN, 0, 0, 0x7fff_0000),
    ];
    let (program, mut action) = ([filter.len(), filter.as_ptr() as usize], [0; 19]);
    (action[0], action[17]) = (on_rename as *const () as usize, SA_SIGINFO);
    // SAFETY: the arrays have the layouts of `struct sigaction` and `struct sock_fprog`.
    let _ = checked(-1, || unsafe {
        sigaction(SIGSYS, &action, std::ptr::null_mut());
        prctl(PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
        syscall(SYS_SECCOMP, SET_MODE_FILTER, ALL_THREADS, &raw const program)
    });
}

/// Is told of each file that is to be created exclusively.
pub fn expect_for(path: &[u8]) {
    static TRAPPED: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let code = name.starts_with(TEMPFILE_PREFIX).then(callers_code).flatten();
    // A filter outlives `exec`, and another program may have its code at the same low address.
    let Some(code) = code.filter(|code| code.start > u32::MAX as usize) else { return };
    let is_free_or_same =
        |slot: &&AtomicUsize| [0, code.start].contains(&slot.load(Ordering::Acquire));
    if let Some(slot) = TRAPPED.iter().find(is_free_or_same)
        && slot.load(Ordering::Acquire) == 0
    {
        trap_renames_in(code.clone());
        slot.store(code.start, Ordering::Release);
    }
}

//! Captures the calling thread's native stack as addresses in ELF files, which the supervisor turns
//! into lines.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use gpumem_protocol::record::{Definition, op};

use super::definitions::{self, InlineText};
use super::keys::{self, mix};

/// A stack keeps this many frames, of which the driver's and CUPTI's own take about a dozen.
const DEEPEST: usize = 64;
const PT_LOAD: u32 = 1;
// The callbacks of both the unwinder and the loader return these, to go on or to stop.
const GO_ON: c_int = 0;
const STOP: c_int = 5;

/// An `Elf64_Phdr`, which describes one segment of an ELF file.
#[repr(C)]
struct Elf64Phdr {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_size: u64,
    size: u64,
    alignment: u64,
}

/// The leading fields of `struct dl_phdr_info`, which describes one loaded ELF file.
#[repr(C)]
struct DlPhdrInfo {
    bias: u64,
    path: *const c_char,
    segments: *const Elf64Phdr,
    segment_count: u16,
}

/// The return addresses that the unwinder has collected, innermost first.
#[repr(C)]
struct Backtrace {
    addresses: [u64; DEEPEST],
    depth: usize,
}

/// A search through the loaded ELF files for the one that contains an address.
#[repr(C)]
struct FileSearch {
    address: u64,
    is_defined: bool,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, &mut Backtrace) -> c_int,
        trace: &mut Backtrace,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    // Unlike `dladdr`, it does not wait for a thread that is running a library's constructors.
    fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(&DlPhdrInfo, usize, &mut FileSearch) -> c_int,
        search: &mut FileSearch,
    ) -> c_int;
}

/// The loader leaves the program's own name empty.
static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

pub fn prepare() {
    PROGRAM.get_or_init(|| std::env::current_exe().unwrap_or_default());
}

unsafe extern "C" fn add_frame(context: *mut c_void, trace: &mut Backtrace) -> c_int {
    // SAFETY: the unwinder's context is valid during its callback.
    let returns_to = unsafe { _Unwind_GetIP(context) } as u64;
    if returns_to == 0 || trace.depth == DEEPEST {
        return STOP;
    }
    // The instruction after a call may belong to the next line.
    trace.addresses[trace.depth] = returns_to - 1;
    trace.depth += 1;
    GO_ON
}

unsafe extern "C" fn define_if_inside(
    file: &DlPhdrInfo,
    _: usize,
    search: &mut FileSearch,
) -> c_int {
    // SAFETY: the loader's list and name are valid during its callback.
    let (segments, path) = unsafe {
        let segments = std::slice::from_raw_parts(file.segments, file.segment_count.into());
        (segments, CStr::from_ptr(file.path).to_bytes())
    };
    let within = search.address.wrapping_sub(file.bias);
    let holds_it = |segment: &Elf64Phdr| {
        segment.kind == PT_LOAD && within.wrapping_sub(segment.address) < segment.size
    };
    if !segments.iter().any(holds_it) {
        return GO_ON;
    }
    let program = PROGRAM.get().filter(|_| path.is_empty());
    let path = program.map_or(path, |program| program.as_os_str().as_bytes());
    search.is_defined =
        InlineText::of(path).define(op::NATIVE_FRAME, mix(0, search.address), within);
    STOP
}

/// Returns the key of this thread's native stack. Code that lies in no file is left out of the
/// stack.
pub fn stack() -> u64 {
    let mut trace = Backtrace { addresses: [0; DEEPEST], depth: 0 };
    // SAFETY: the callback has the type that the unwinder expects, and `trace` outlives the call.
    unsafe { _Unwind_Backtrace(add_frame, &mut trace) };
    let addresses = &trace.addresses[..trace.depth];
    let key = addresses.iter().fold(1, |key, &address| mix(key, address));
    if keys::is_known(key) {
        return key;
    }
    let mut frames = [0; DEEPEST];
    let mut depth = 0;
    for &address in addresses {
        let mut search = FileSearch { address, is_defined: keys::is_known(mix(0, address)) };
        if !search.is_defined {
            // SAFETY: the callback has the type that the loader expects, and `search` outlives the
            // call.
            unsafe { dl_iterate_phdr(define_if_inside, &mut search) };
        }
        if search.is_defined {
            frames[depth] = mix(0, address);
            depth += 1;
        }
    }
    definitions::define(Definition { op: op::STACK, key, number: 0, body: &frames[..depth] });
    key
}

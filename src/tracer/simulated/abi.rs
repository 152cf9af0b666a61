//! The conventions that the simulated C functions share: status codes, results and handles.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A library's result code. The constants below have the same value in the driver and the runtime.
pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const NO_DEVICE: Status = 100;
pub const INVALID_DEVICE: Status = 101;
pub const NOT_FOUND: Status = 500;
pub const NOT_SUPPORTED: Status = 801;

pub const RTLD_NOW: c_int = 2;
pub const RTLD_NOLOAD: c_int = 4;
pub const PROT_NONE: c_int = 0;
pub const PROT_READ: c_int = 1;
pub const PROT_WRITE: c_int = 2;
pub const PROT_EXEC: c_int = 4;

unsafe extern "C" {
    pub fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> usize;
    pub safe fn getpagesize() -> c_int;
}

/// Exports functions that only return a status. A closure gives it, from the function's name.
macro_rules! export_returning {
    ($status:expr => $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            $status(stringify!($name))
        }
    )*};
}
pub(crate) use export_returning;

/// A pointer through which a C function returns a value. It may be null.
#[repr(transparent)]
pub struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<'a, T> Out<'a, T> {
    pub fn to(place: &'a mut T) -> Self {
        // SAFETY: the two types have one layout, and only whole values are written through this.
        Self(Some(unsafe { &mut *(&raw mut *place).cast() }))
    }

    pub fn address(&self) -> u64 {
        self.0.as_ref().map_or(0, |place| place.as_ptr() as u64)
    }

    pub fn set(self, value: T) -> Status {
        self.0.map(|place| place.write(value));
        SUCCESS
    }

    /// Stores a value, or returns the error instead.
    pub fn set_ok(self, result: Result<T, Status>) -> Status {
        result.map_or_else(|error| error, |value| self.set(value))
    }
}

pub fn status(result: Result<(), Status>) -> Status {
    result.err().unwrap_or(SUCCESS)
}

pub fn checked(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

/// Returns a handle that no other object has. Its low byte is zero.
pub fn new_handle() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0x1_0000);
    NEXT.fetch_add(0x100, Ordering::Relaxed)
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes as much of a text as fits, and a NUL.
///
/// # Safety
/// `buffer` must be null or have room for `length` bytes.
pub unsafe fn write_text(buffer: *mut u8, length: usize, text: &str) -> Status {
    let Some(room) = length.checked_sub(1).filter(|_| !buffer.is_null()) else {
        return INVALID_VALUE;
    };
    let count = room.min(text.len());
    // SAFETY: `count` and the NUL after it lie within the `length` bytes.
    unsafe {
        buffer.copy_from(text.as_ptr(), count);
        buffer.add(count).write(0);
    }
    SUCCESS
}

/// Returns an error's name in the driver and its description.
pub fn describe(error: Status) -> (&'static CStr, &'static CStr) {
    match error {
        SUCCESS => (c"CUDA_SUCCESS", c"no error"),
        INVALID_VALUE => (c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"),
        OUT_OF_MEMORY => (c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"),
        NO_DEVICE => (c"CUDA_ERROR_NO_DEVICE", c"no CUDA-capable device is detected"),
        INVALID_DEVICE => (c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal"),
        NOT_FOUND => (c"CUDA_ERROR_NOT_FOUND", c"named symbol not found"),
        NOT_SUPPORTED => (c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported in a dry run"),
        _ => (c"CUDA_ERROR_UNKNOWN", c"unknown error"),
    }
}

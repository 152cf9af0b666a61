//! Replaces the C library's functions. Each has the contract of the one that it replaces, which is
//! what makes its pointers valid.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::lookup::Name;
use crate::system::{self, AT_FDCWD, Errno, Result, c_string, checked, replace_errno};

/// Defines exported functions. A body returns a `Result`, whose error becomes `errno`. Names that
/// are joined by `|` get the same body.
macro_rules! replace {
    ($($($name:ident)|+ ($($parameters:tt)*) -> $output:ty $body:block)*) => {
        $(replace!(@each [$($name)+] ($($parameters)*) $output $body);)*
    };
    (@each [$($name:ident)+] $parameters:tt $output:ty $body:block) => {
        $(replace!(@one $name $parameters $output $body);)+
    };
    (@one $name:ident ($($parameter:ident: $kind:ty),*) $output:ty $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $kind),*) -> $output {
            #[allow(unused_unsafe)]
            // SAFETY: the caller keeps the contract of the C function with this name, and the body
            // uses its arguments only as that function would.
            let body = || -> $crate::system::Result<$output> { unsafe { $body } };
            $crate::calls::finish(body())
        }
    };
}

/// Calls the function that this library's one hides, and returns a `Result`.
macro_rules! next {
    ($name:ident($($argument:expr),*) -> $output:ty) => {{
        static ADDRESS: $crate::calls::Next =
            $crate::calls::Next::new(concat!(stringify!($name), "\0"));
        ADDRESS.get().and_then(|address| {
            let function: unsafe extern "C" fn($(next!(@any $argument)),*) -> $output =
                std::mem::transmute_copy(&address);
            $crate::system::checked($crate::calls::Output::FAILURE, || function($($argument),*))
        })
    }};
    ($name:ident $arguments:tt) => { next!($name $arguments -> std::ffi::c_int) };
    (@any $argument:expr) => { _ };
}

mod folders;
mod network;
mod open;
mod programs;
mod raw_renames;
mod reading;
mod writing;

type Text = *const c_char;
/// A pointer that is only passed on.
type Opaque = *mut c_void;

unsafe extern "C" {
    fn dlsym(handle: isize, name: Text) -> Opaque;
    /// What the program is to free must come from its own allocator.
    fn malloc(size: usize) -> Opaque;
}

/// The address of a function in the libraries after this one, which is looked up at its first use.
struct Next(&'static str, AtomicPtr<c_void>);

impl Next {
    const fn new(name_with_nul: &'static str) -> Self {
        Self(name_with_nul, AtomicPtr::new(std::ptr::null_mut()))
    }

    fn get(&self) -> Result<Opaque> {
        const RTLD_NEXT: isize = -1;
        let mut address = self.1.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: the name ends with a NUL.
            let found =
                checked(Output::FAILURE, || unsafe { dlsym(RTLD_NEXT, self.0.as_ptr().cast()) });
            address = found.map_err(|_| system::ENOSYS)?;
            self.1.store(address, Ordering::Relaxed);
        }
        Ok(address)
    }
}

/// A type that C functions return, with the value that tells the caller to read `errno`.
trait Output: PartialEq {
    const FAILURE: Self;
}

impl Output for c_int {
    const FAILURE: Self = -1;
}

impl Output for isize {
    const FAILURE: Self = -1;
}

impl<T> Output for *mut T {
    const FAILURE: Self = std::ptr::null_mut();
}

fn finish<T: Output>(result: Result<T>) -> T {
    result.unwrap_or_else(|error: Errno| {
        replace_errno(error);
        T::FAILURE
    })
}

/// # Safety
/// `text` must be null, which gives no bytes, or a C string that outlives the result.
unsafe fn bytes<'a>(text: Text) -> &'a [u8] {
    // SAFETY: the caller guarantees that a pointer which is not null leads to a C string.
    if text.is_null() { b"" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Takes a path with the descriptor and the flags of a function whose name ends in `at`.
///
/// # Safety
/// `path` must be null, or a C string that outlives the result.
unsafe fn at<'a>(folder: c_int, path: Text, flags: c_int) -> Name<'a> {
    // SAFETY: the caller gives the same guarantee.
    Name { folder, path: unsafe { bytes(path) }, follows: flags & system::AT_SYMLINK_NOFOLLOW == 0 }
}

/// Calls `call` with a location as a C string, or with the program's own path if there is none.
fn with_path<T>(location: Option<&[u8]>, own: Text, call: impl FnOnce(Text) -> T) -> T {
    call(location.map(c_string).as_ref().map_or(own, |location| location.as_ptr()))
}

/// Calls `call` with the path at which the kernel has a file. One that differs is absolute, so it
/// can go with any descriptor.
///
/// # Safety
/// `path` must be null or a C string.
unsafe fn read_at<T>(
    folder: c_int,
    path: Text,
    flags: c_int,
    call: impl FnOnce(Text) -> Result<T>,
) -> Result<T> {
    // SAFETY: the caller gives the same guarantee.
    let location = unsafe { at(folder, path, flags) }.redirected()?.map(|entry| entry.location());
    with_path(location.as_deref(), path, call)
}

/// # Safety
/// `path` must be null or a C string.
unsafe fn read<T>(path: Text, call: impl FnOnce(Text) -> Result<T>) -> Result<T> {
    // SAFETY: the caller gives the same guarantee.
    unsafe { read_at(AT_FDCWD, path, 0, call) }
}

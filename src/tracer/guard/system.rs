//! Makes system calls directly, since the C library's functions would lead back into this library.
//! None of them changes `errno`.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{CString, c_int, c_long, c_void};

#[derive(Clone, Copy, PartialEq)]
pub struct Errno(pub c_int);
pub type Result<T> = std::result::Result<T, Errno>;

pub const EPERM: Errno = Errno(1);
pub const ENOENT: Errno = Errno(2);
pub const EBADF: Errno = Errno(9);
pub const ENOMEM: Errno = Errno(12);
pub const EBUSY: Errno = Errno(16);
pub const EEXIST: Errno = Errno(17);
pub const EXDEV: Errno = Errno(18);
pub const ENOTDIR: Errno = Errno(20);
pub const EISDIR: Errno = Errno(21);
pub const EINVAL: Errno = Errno(22);
pub const ERANGE: Errno = Errno(34);
pub const ENAMETOOLONG: Errno = Errno(36);
pub const ENOSYS: Errno = Errno(38);
pub const ENOTEMPTY: Errno = Errno(39);
pub const ELOOP: Errno = Errno(40);
pub const ECONNREFUSED: Errno = Errno(111);
const EINTR: Errno = Errno(4);

/// Picks the value for this processor.
pub const fn by_arch<T: Copy>(x86_64: T, aarch64: T) -> T {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

pub const AT_FDCWD: c_int = -100;
pub const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
pub const AT_REMOVEDIR: c_int = 0x200;
pub const AT_SYMLINK_FOLLOW: c_int = 0x400;
pub const O_WRONLY: c_int = 1;
pub const O_RDWR: c_int = 2;
pub const O_CREAT: c_int = 0o100;
pub const O_EXCL: c_int = 0o200;
pub const O_TRUNC: c_int = 0o1000;
pub const O_DIRECTORY: c_int = by_arch(0o200000, 0o40000);
pub const O_NOFOLLOW: c_int = by_arch(0o400000, 0o100000);
pub const O_CLOEXEC: c_int = 0o2000000;
pub const O_TMPFILE: c_int = 0o20000000 | O_DIRECTORY;
pub const PATH_MAX: usize = 4096;

pub const SYS_FSTATAT: c_long = by_arch(262, 79);
pub const SYS_STATX: c_long = by_arch(332, 291);
pub const SYS_RENAMEAT: c_long = by_arch(264, 38);
pub const SYS_RENAMEAT2: c_long = by_arch(316, 276);
pub const SYS_SECCOMP: c_long = by_arch(317, 277);
const SYS_CLOSE: c_long = by_arch(3, 57);
const SYS_FACCESSAT: c_long = by_arch(269, 48);
const SYS_FCHMODAT: c_long = by_arch(268, 53);
const SYS_FCNTL: c_long = by_arch(72, 25);
const SYS_FLOCK: c_long = by_arch(73, 32);
const SYS_GETCWD: c_long = by_arch(79, 17);
const SYS_GETDENTS64: c_long = by_arch(217, 61);
const SYS_GETTID: c_long = by_arch(186, 178);
const SYS_LINKAT: c_long = by_arch(265, 37);
const SYS_MKDIRAT: c_long = by_arch(258, 34);
const SYS_OPENAT: c_long = by_arch(257, 56);
const SYS_OPENAT2: c_long = 437;
const SYS_READLINKAT: c_long = by_arch(267, 78);
const SYS_SENDFILE: c_long = by_arch(40, 71);
const SYS_SYMLINKAT: c_long = by_arch(266, 36);
const SYS_UNLINKAT: c_long = by_arch(263, 35);
const SYS_UTIMENSAT: c_long = by_arch(280, 88);

unsafe extern "C" {
    pub fn syscall(number: c_long, ...) -> c_long;
    safe fn __errno_location() -> *mut c_int;
    fn __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
    fn __libc_free(pointer: *mut c_void);
}

/// A replacement for `malloc`, such as jemalloc, opens files while it holds its own locks, so this
/// library uses glibc's allocator.
struct GlibcAllocator;

#[global_allocator]
static ALLOCATOR: GlibcAllocator = GlibcAllocator;

// SAFETY: `memalign` returns null or a block of that size and alignment, which `free` releases.
unsafe impl GlobalAlloc for GlibcAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a layout's alignment is a power of two.
        unsafe { __libc_memalign(layout.align(), layout.size()).cast() }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, _: Layout) {
        // SAFETY: the caller got the pointer from `alloc`.
        unsafe { __libc_free(pointer.cast()) }
    }
}

/// Sets `errno`, and returns what it was.
pub fn replace_errno(error: Errno) -> Errno {
    // SAFETY: the C library gives each thread a valid location.
    Errno(unsafe { __errno_location().replace(error.0) })
}

/// Returns the `errno` that a C call left if it returned `failure`, and restores the earlier one.
pub fn checked<T: PartialEq>(failure: T, call: impl FnOnce() -> T) -> Result<T> {
    let before = replace_errno(Errno(0));
    let value = call();
    let error = replace_errno(before);
    if value == failure { Err(error) } else { Ok(value) }
}

/// Makes a system call, of which the caller has checked that it reads and writes only through the
/// pointers that it is given, and within their buffers.
macro_rules! call {
    ($number:expr $(, $argument:expr)*) => {
        // SAFETY: every use below passes C strings and buffers that outlive the call, with their
        // true lengths.
        checked(-1, || unsafe { syscall($number $(, $argument as c_long)*) })
    };
}

/// Paths come from C strings and from the kernel, so they hold no NUL.
pub fn c_string(path: &[u8]) -> CString {
    CString::new(path).unwrap_or_default()
}

pub fn join(folder: &[u8], name: impl AsRef<[u8]>) -> Vec<u8> {
    [folder, b"/", name.as_ref()].concat()
}

/// The kernel's `struct statx`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    mask: u32,
    _sizes_and_owners: [u32; 6],
    pub mode: u16,
    _counts: [u64; 4],
    accessed: [i64; 2],
    born: [i64; 2],
    changed: [i64; 2],
    pub modified: [i64; 2],
    _rest: [u64; 16],
}

impl Status {
    pub fn any_folder() -> Self {
        Self { mode: 0o40755, ..Self::default() }
    }

    pub fn is_folder(&self) -> bool {
        self.mode >> 12 == 4
    }

    pub fn is_file(&self) -> bool {
        self.mode >> 12 == 8
    }

    pub fn is_link(&self) -> bool {
        self.mode >> 12 == 10
    }

    /// Where the file system keeps no time of birth, a file's last change stands in for it. A
    /// folder's would move with every new entry.
    pub fn birth(&self) -> Option<[i64; 2]> {
        let changed = (!self.is_folder()).then_some(self.changed);
        (self.mask & STATX_BTIME != 0).then_some(self.born).or(changed)
    }
}

const STATX_BASIC_STATS: u32 = 0x7ff;
const STATX_BTIME: u32 = 0x800;

pub fn lstat(path: &[u8]) -> Result<Status> {
    let (mut status, mask) = (Status::default(), STATX_BASIC_STATS | STATX_BTIME);
    let path = c_string(path);
    call!(SYS_STATX, AT_FDCWD, path.as_ptr(), AT_SYMLINK_NOFOLLOW, mask, &raw mut status)?;
    Ok(status)
}

/// This is always false before Linux 5.6.
pub fn is_folder_without_links(path: &[u8]) -> bool {
    const O_PATH: c_int = 0o10000000;
    const RESOLVE_NO_SYMLINKS: u64 = 4;
    let how = [(O_PATH | O_DIRECTORY | O_CLOEXEC) as u64, 0, RESOLVE_NO_SYMLINKS];
    let opened =
        call!(SYS_OPENAT2, AT_FDCWD, c_string(path).as_ptr(), how.as_ptr(), size_of_val(&how));
    opened.map(|folder| File(folder as c_int)).is_ok()
}

pub fn read_link(path: &[u8]) -> Result<Vec<u8>> {
    let (path, mut target) = (c_string(path), vec![0_u8; PATH_MAX]);
    let length = call!(SYS_READLINKAT, AT_FDCWD, path.as_ptr(), target.as_mut_ptr(), PATH_MAX)?;
    target.truncate(length as usize);
    Ok(target)
}

pub fn working_folder() -> Result<Vec<u8>> {
    let mut path = vec![0_u8; PATH_MAX];
    let length = call!(SYS_GETCWD, path.as_mut_ptr(), PATH_MAX)?;
    path.truncate((length as usize).saturating_sub(1));
    Ok(path)
}

pub fn check_writable(path: &[u8]) -> Result<()> {
    const W_OK: c_int = 2;
    call!(SYS_FACCESSAT, AT_FDCWD, c_string(path).as_ptr(), W_OK).map(drop)
}

pub fn make_folder(path: &[u8]) -> Result<()> {
    call!(SYS_MKDIRAT, AT_FDCWD, c_string(path).as_ptr(), 0o700).map(drop)
}

pub fn symlink(target: &[u8], path: &[u8]) -> Result<()> {
    call!(SYS_SYMLINKAT, c_string(target).as_ptr(), AT_FDCWD, c_string(path).as_ptr()).map(drop)
}

pub fn link(from: &[u8], to: &[u8], flags: c_int) -> Result<()> {
    let (from, to) = (c_string(from), c_string(to));
    call!(SYS_LINKAT, AT_FDCWD, from.as_ptr(), AT_FDCWD, to.as_ptr(), flags).map(drop)
}

pub fn unlink(path: &[u8], flags: c_int) -> Result<()> {
    call!(SYS_UNLINKAT, AT_FDCWD, c_string(path).as_ptr(), flags).map(drop)
}

pub fn rename(from: &[u8], to: &[u8]) -> Result<()> {
    let (from, to) = (c_string(from), c_string(to));
    call!(SYS_RENAMEAT, AT_FDCWD, from.as_ptr(), AT_FDCWD, to.as_ptr()).map(drop)
}

/// Gives a file the permissions and times of another.
pub fn set_status(path: &[u8], status: &Status) -> Result<()> {
    let (path, times) = (c_string(path), [status.accessed, status.modified]);
    call!(SYS_FCHMODAT, AT_FDCWD, path.as_ptr(), status.mode & 0o777)?;
    call!(SYS_UTIMENSAT, AT_FDCWD, path.as_ptr(), times.as_ptr(), 0).map(drop)
}

pub fn thread_id() -> c_long {
    call!(SYS_GETTID).unwrap_or_default()
}

/// An open descriptor, which is closed when this is dropped.
pub struct File(pub c_int);

impl File {
    pub fn open(path: &[u8], flags: c_int) -> Result<Self> {
        let file = call!(SYS_OPENAT, AT_FDCWD, c_string(path).as_ptr(), flags | O_CLOEXEC, 0o600)?;
        Ok(Self(file as c_int))
    }

    /// Frees a low number, which the program may be counting on for the next file that it opens.
    pub fn renumbered(self) -> Self {
        const F_DUPFD_CLOEXEC: c_int = 1030;
        call!(SYS_FCNTL, self.0, F_DUPFD_CLOEXEC, 100).map_or(self, |copy| Self(copy as c_int))
    }

    pub fn copy_to(&self, other: &Self) -> Result<()> {
        while call!(SYS_SENDFILE, other.0, self.0, 0, 1 << 30)? > 0 {}
        Ok(())
    }

    /// Returns the next few of a folder's `dirent64` records, or nothing at its end.
    pub fn read_entries(&self) -> Result<Vec<u8>> {
        let mut records = vec![0_u8; 32 << 10];
        let length = call!(SYS_GETDENTS64, self.0, records.as_mut_ptr(), records.len())?;
        records.truncate(length as usize);
        Ok(records)
    }

    pub fn set_locked(&self, is_locked: bool) {
        const LOCK_EX: c_int = 2;
        const LOCK_UN: c_int = 8;
        while call!(SYS_FLOCK, self.0, if is_locked { LOCK_EX } else { LOCK_UN }) == Err(EINTR) {}
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let _ = call!(SYS_CLOSE, self.0);
    }
}

//! Replaces the functions that ask about a path.

use std::ffi::{c_char, c_int};

use super::{Opaque, Text, at, malloc, read, read_at, with_path};
use crate::lookup::Upper;
use crate::places::places;
use crate::system::{
    AT_FDCWD, AT_SYMLINK_NOFOLLOW, ENAMETOOLONG, ENOENT, ERANGE, PATH_MAX, Result, SYS_FSTATAT,
    SYS_STATX, by_arch, c_string, checked, lstat as status_of, syscall, working_folder,
};

const AT_EACCESS: c_int = 0x200;
/// These are the offsets of the mode and the time of modification, in `stat` and in `statx`.
const STAT_FIELDS: [usize; 2] = [by_arch(24, 16), 88];
const STATX_FIELDS: [usize; 2] = [28, 112];

/// Has `call` fill a buffer with a file's status. A real folder gets the permissions and the time
/// of its copy, since Python looks for new modules only in a folder whose time has changed.
///
/// # Safety
/// `path` must be null or a C string, and `call` must succeed only if `buffer` has these fields.
unsafe fn status(
    (folder, path, flags): (c_int, Text, c_int),
    (buffer, [mode, modified]): (Opaque, [usize; 2]),
    call: impl FnOnce(Text) -> i64,
) -> Result<c_int> {
    let mut is_redirected = false;
    // SAFETY: the caller gives the same guarantee.
    let entry = unsafe { at(folder, path, flags) }.walk(&mut is_redirected);
    let found = entry.as_ref().map_err(|error| *error);
    let location = found.and_then(|entry| entry.status.map(|_| entry.location()).ok_or(ENOENT));
    let location = is_redirected.then_some(location).transpose()?;
    with_path(location.as_deref(), path, |path| checked(-1, || call(path)))?;
    let copied = found.ok().filter(|it| it.upper == Upper::Copy && it.is_in_place());
    let copied = copied.filter(|it| !it.path.is_empty());
    if let Some(Ok(copy)) = copied.map(|folder| status_of(&folder.upper_path())) {
        // SAFETY: the call has succeeded, so the buffer has both fields.
        unsafe {
            buffer.byte_add(mode).cast::<u16>().write_unaligned(copy.mode);
            buffer.byte_add(modified).cast::<[i64; 2]>().write_unaligned(copy.modified);
        }
    }
    Ok(0)
}

/// This asks the kernel, because no function for it can be looked up in every version of glibc.
///
/// # Safety
/// The arguments must be valid for `fstatat`.
unsafe fn stat_at(folder: c_int, path: Text, buffer: Opaque, flags: c_int) -> Result<c_int> {
    // SAFETY: glibc's `struct stat` is the kernel's on both processors.
    unsafe {
        let call = |path: Text| syscall(SYS_FSTATAT, folder, path, buffer, flags);
        status((folder, path, flags), (buffer, STAT_FIELDS), call)
    }
}

/// Copies a path to the program's buffer, or to a new one if that is null.
///
/// # Safety
/// `buffer` must be null, or have room for `size` bytes.
unsafe fn hand_over(path: &[u8], buffer: *mut c_char, size: usize) -> Option<*mut c_char> {
    let path = c_string(if path.is_empty() { b"/" } else { path });
    let length = path.as_bytes_with_nul().len();
    let size = if buffer.is_null() && size == 0 { length } else { size };
    (length <= size).then_some(())?;
    // SAFETY: the buffer has `size` bytes either way, which is no less than `length`.
    unsafe {
        let buffer = if buffer.is_null() { malloc(size).cast() } else { buffer };
        (!buffer.is_null()).then(|| buffer.copy_from(path.as_ptr(), length)).map(|()| buffer)
    }
}

/// # Safety
/// The arguments must be valid for `realpath`.
unsafe fn real_path(path: Text, buffer: *mut c_char) -> Result<*mut c_char> {
    // SAFETY: the caller guarantees a C string, and a buffer that is null or has `PATH_MAX` bytes.
    unsafe {
        let entry = at(AT_FDCWD, path, 0).entry()?;
        entry.status.ok_or(ENOENT)?;
        hand_over(&entry.path, buffer, PATH_MAX).ok_or(ENAMETOOLONG)
    }
}

/// # Safety
/// The arguments must be valid for `getcwd`.
unsafe fn current_folder(buffer: *mut c_char, size: usize) -> Result<*mut c_char> {
    let path = working_folder()?;
    // SAFETY: the caller gives the same guarantee.
    unsafe { hand_over(path.strip_prefix(&*places().upper).unwrap_or(&path), buffer, size) }
        .ok_or(ERANGE)
}

/// # Safety
/// The arguments must be valid for `readlinkat`.
unsafe fn read_link(folder: c_int, path: Text, buffer: Opaque, size: usize) -> Result<isize> {
    // SAFETY: the caller gives the same guarantee.
    unsafe {
        let call = |path| next!(readlinkat(folder, path, buffer, size) -> isize);
        read_at(folder, path, AT_SYMLINK_NOFOLLOW, call)
    }
}

replace! {
    stat | stat64 (path: Text, buffer: Opaque) -> c_int { stat_at(AT_FDCWD, path, buffer, 0) }
    lstat | lstat64 (path: Text, buffer: Opaque) -> c_int {
        stat_at(AT_FDCWD, path, buffer, AT_SYMLINK_NOFOLLOW)
    }
    fstatat | fstatat64 (folder: c_int, path: Text, buffer: Opaque, flags: c_int) -> c_int {
        stat_at(folder, path, buffer, flags)
    }
    __xstat | __xstat64 (_version: c_int, path: Text, buffer: Opaque) -> c_int {
        stat_at(AT_FDCWD, path, buffer, 0)
    }
    __lxstat | __lxstat64 (_version: c_int, path: Text, buffer: Opaque) -> c_int {
        stat_at(AT_FDCWD, path, buffer, AT_SYMLINK_NOFOLLOW)
    }
    __fxstatat | __fxstatat64 (
        _version: c_int, folder: c_int, path: Text, buffer: Opaque, flags: c_int
    ) -> c_int {
        stat_at(folder, path, buffer, flags)
    }
    statx (folder: c_int, path: Text, flags: c_int, mask: u32, buffer: Opaque) -> c_int {
        let call = |path: Text| syscall(SYS_STATX, folder, path, flags, mask, buffer);
        status((folder, path, flags), (buffer, STATX_FIELDS), call)
    }
    statfs | statfs64 (path: Text, buffer: Opaque) -> c_int {
        read(path, |path| next!(statfs(path, buffer)))
    }
    statvfs | statvfs64 (path: Text, buffer: Opaque) -> c_int {
        read(path, |path| next!(statvfs(path, buffer)))
    }
    pathconf (path: Text, name: c_int) -> isize {
        read(path, |path| next!(pathconf(path, name) -> isize))
    }
    access (path: Text, mode: c_int) -> c_int { read(path, |path| next!(access(path, mode))) }
    eaccess | euidaccess (path: Text, mode: c_int) -> c_int {
        read(path, |path| next!(faccessat(AT_FDCWD, path, mode, AT_EACCESS)))
    }
    faccessat (folder: c_int, path: Text, mode: c_int, flags: c_int) -> c_int {
        read_at(folder, path, flags, |path| next!(faccessat(folder, path, mode, flags)))
    }
    readlink | __readlink_chk (path: Text, buffer: Opaque, size: usize) -> isize {
        read_link(AT_FDCWD, path, buffer, size)
    }
    readlinkat | __readlinkat_chk (
        folder: c_int, path: Text, buffer: Opaque, size: usize
    ) -> isize {
        read_link(folder, path, buffer, size)
    }
    realpath | __realpath_chk (path: Text, buffer: *mut c_char) -> *mut c_char {
        real_path(path, buffer)
    }
    canonicalize_file_name (path: Text) -> *mut c_char { real_path(path, std::ptr::null_mut()) }
    chdir (path: Text) -> c_int { read(path, |path| next!(chdir(path))) }
    getcwd | __getcwd_chk (buffer: *mut c_char, size: usize) -> *mut c_char {
        current_folder(buffer, size)
    }
    get_current_dir_name () -> *mut c_char { current_folder(std::ptr::null_mut(), 0) }
    getxattr (path: Text, name: Text, value: Opaque, size: usize) -> isize {
        read(path, |path| next!(getxattr(path, name, value, size) -> isize))
    }
    lgetxattr (path: Text, name: Text, value: Opaque, size: usize) -> isize {
        let call = |path| next!(lgetxattr(path, name, value, size) -> isize);
        read_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, call)
    }
    listxattr (path: Text, names: Opaque, size: usize) -> isize {
        read(path, |path| next!(listxattr(path, names, size) -> isize))
    }
    llistxattr (path: Text, names: Opaque, size: usize) -> isize {
        let call = |path| next!(llistxattr(path, names, size) -> isize);
        read_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, call)
    }
    inotify_add_watch (watcher: c_int, path: Text, mask: u32) -> c_int {
        read(path, |path| next!(inotify_add_watch(watcher, path, mask)))
    }
}

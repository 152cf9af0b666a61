//! Replaces the functions that create, change, rename and remove files.

use std::ffi::c_int;

use super::{Opaque, Text, at, with_path};
use crate::changes;
use crate::lookup::{Name, descriptor_path};
use crate::system::{
    AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, EINVAL, EISDIR, Result,
};

const AT_EMPTY_PATH: c_int = 0x1000;
const RENAME_NOREPLACE: u32 = 1;
const NOFOLLOW: c_int = AT_SYMLINK_NOFOLLOW;

/// Calls `work` with a name. If the flags say so, an empty path means the descriptor's own file.
///
/// # Safety
/// `path` must be null or a C string.
unsafe fn with_name<T>(folder: c_int, path: Text, flags: c_int, work: impl FnOnce(Name) -> T) -> T {
    // SAFETY: the caller gives the same guarantee.
    let name = unsafe { at(folder, path, flags) };
    if !name.path.is_empty() || flags & AT_EMPTY_PATH == 0 {
        return work(name);
    }
    let path = if folder == AT_FDCWD { b".".to_vec() } else { descriptor_path(folder) };
    work(Name { folder, path: &path, follows: true })
}

/// Calls `call` with an absolute path at which to change a file.
///
/// # Safety
/// `path` must be null or a C string.
unsafe fn modify(
    (folder, path, flags): (c_int, Text, c_int),
    call: impl FnOnce(Text) -> Result<c_int>,
) -> Result<c_int> {
    let change = |name: Name| changes::modify(name, |it| with_path(Some(it), path, call));
    // SAFETY: the caller gives the same guarantee.
    unsafe { with_name(folder, path, flags, change) }
}

/// Names a descriptor's file, since even one that is open for reading can change the file's status.
fn file_of(descriptor: c_int) -> (c_int, Text, c_int) {
    (descriptor, std::ptr::null(), AT_EMPTY_PATH)
}

/// Calls `call` with an absolute path at which to create a file.
///
/// # Safety
/// `path` must be null or a C string.
unsafe fn create(
    folder: c_int,
    path: Text,
    call: impl FnOnce(Text) -> Result<c_int>,
) -> Result<c_int> {
    // SAFETY: the caller gives the same guarantee.
    changes::create(unsafe { at(folder, path, NOFOLLOW) }, |it| with_path(Some(it), path, call))
}

/// # Safety
/// `path` must be null or a C string.
pub unsafe fn make_folder(folder: c_int, path: Text, mode: u32) -> Result<c_int> {
    // SAFETY: the caller gives the same guarantee, and these are `mkdir`'s parameters.
    unsafe { create(folder, path, |path| next!(mkdir(path, mode))) }
}

/// # Safety
/// `path` must be null or a C string.
unsafe fn make_node(folder: c_int, path: Text, mode: u32, device: u64) -> Result<c_int> {
    use crate::system::{by_arch, checked, syscall};
    const SYS_MKNODAT: i64 = by_arch(259, 33);
    // SAFETY: the caller gives the same guarantee, and the kernel only reads the path.
    unsafe {
        let make = |path: Text| syscall(SYS_MKNODAT, AT_FDCWD, path, mode, device) as c_int;
        create(folder, path, |path| checked(-1, || make(path)))
    }
}

/// # Safety
/// `path` must be null or a C string.
unsafe fn remove_at(folder: c_int, path: Text, flags: c_int) -> Result<c_int> {
    // SAFETY: the caller gives the same guarantee.
    changes::remove(unsafe { at(folder, path, NOFOLLOW) }, flags & AT_REMOVEDIR != 0).map(|()| 0)
}

/// Like many file systems, the overlay cannot exchange two names.
///
/// # Safety
/// Both paths must be null or C strings.
pub unsafe fn rename_at(from: (c_int, Text), to: (c_int, Text), flags: u32) -> Result<c_int> {
    if flags & !RENAME_NOREPLACE != 0 {
        return Err(EINVAL);
    }
    // SAFETY: the caller gives the same guarantee.
    let (from, to) = unsafe { (at(from.0, from.1, NOFOLLOW), at(to.0, to.1, NOFOLLOW)) };
    changes::rename(from, to, flags == 0).map(|()| 0)
}

/// # Safety
/// Both paths must be null or C strings.
unsafe fn link_at(from: (c_int, Text), to: (c_int, Text), flags: c_int) -> Result<c_int> {
    let flags = if flags & AT_SYMLINK_FOLLOW == 0 { flags | NOFOLLOW } else { flags };
    // SAFETY: the caller gives the same guarantee.
    unsafe {
        with_name(from.0, from.1, flags, |from| changes::link(from, at(to.0, to.1, NOFOLLOW)))
    }
    .map(|()| 0)
}

/// Defines the forms of a function that follow a link, stop at it, and take a descriptor.
macro_rules! modifying {
    ($($path:ident, $link:ident, $file:ident ($($name:ident: $kind:ty),*);)*) => {$(replace! {
        $path (path: Text $(, $name: $kind)*) -> c_int {
            modify((AT_FDCWD, path, 0), |path| next!($path(path $(, $name)*)))
        }
        $link (path: Text $(, $name: $kind)*) -> c_int {
            modify((AT_FDCWD, path, NOFOLLOW), |path| next!($link(path $(, $name)*)))
        }
        $file (file: c_int $(, $name: $kind)*) -> c_int {
            modify(file_of(file), |path| next!($path(path $(, $name)*)))
        }
    })*};
}

modifying! {
    chmod, lchmod, fchmod (mode: u32);
    chown, lchown, fchown (user: u32, group: u32);
    utimes, lutimes, futimes (times: Opaque);
    setxattr, lsetxattr, fsetxattr (name: Text, value: Opaque, size: usize, flags: c_int);
    removexattr, lremovexattr, fremovexattr (name: Text);
}

const S_IFIFO: u32 = 0o10000;

replace! {
    truncate | truncate64 (path: Text, length: i64) -> c_int {
        modify((AT_FDCWD, path, 0), |path| next!(truncate(path, length)))
    }
    fchmodat (folder: c_int, path: Text, mode: u32, flags: c_int) -> c_int {
        let change = |path| next!(fchmodat(AT_FDCWD, path, mode, flags & NOFOLLOW));
        modify((folder, path, flags), change)
    }
    fchownat (folder: c_int, path: Text, user: u32, group: u32, flags: c_int) -> c_int {
        modify((folder, path, flags), |path| next!(fchownat(AT_FDCWD, path, user, group, flags)))
    }
    utime (path: Text, times: Opaque) -> c_int {
        modify((AT_FDCWD, path, 0), |path| next!(utime(path, times)))
    }
    utimensat (folder: c_int, path: Text, times: Opaque, flags: c_int) -> c_int {
        let change = |path| next!(utimensat(AT_FDCWD, path, times, flags & NOFOLLOW));
        modify((folder, path, flags), change)
    }
    futimens (file: c_int, times: Opaque) -> c_int {
        modify(file_of(file), |path| next!(utimensat(AT_FDCWD, path, times, 0)))
    }
    futimesat (folder: c_int, path: Text, times: Opaque) -> c_int {
        modify((folder, path, AT_EMPTY_PATH), |path| next!(utimes(path, times)))
    }
    mkdir (path: Text, mode: u32) -> c_int { make_folder(AT_FDCWD, path, mode) }
    mkdirat (folder: c_int, path: Text, mode: u32) -> c_int { make_folder(folder, path, mode) }
    mkfifo (path: Text, mode: u32) -> c_int { make_node(AT_FDCWD, path, mode | S_IFIFO, 0) }
    mkfifoat (folder: c_int, path: Text, mode: u32) -> c_int {
        make_node(folder, path, mode | S_IFIFO, 0)
    }
    mknod (path: Text, mode: u32, device: u64) -> c_int { make_node(AT_FDCWD, path, mode, device) }
    mknodat (folder: c_int, path: Text, mode: u32, device: u64) -> c_int {
        make_node(folder, path, mode, device)
    }
    __xmknod (_version: c_int, path: Text, mode: u32, device: &u64) -> c_int {
        make_node(AT_FDCWD, path, mode, *device)
    }
    __xmknodat (_version: c_int, folder: c_int, path: Text, mode: u32, device: &u64) -> c_int {
        make_node(folder, path, mode, *device)
    }
    symlink (target: Text, path: Text) -> c_int {
        create(AT_FDCWD, path, |path| next!(symlink(target, path)))
    }
    symlinkat (target: Text, folder: c_int, path: Text) -> c_int {
        create(folder, path, |path| next!(symlink(target, path)))
    }
    link (from: Text, to: Text) -> c_int { link_at((AT_FDCWD, from), (AT_FDCWD, to), 0) }
    linkat (from_folder: c_int, from: Text, to_folder: c_int, to: Text, flags: c_int) -> c_int {
        link_at((from_folder, from), (to_folder, to), flags)
    }
    rename (from: Text, to: Text) -> c_int { rename_at((AT_FDCWD, from), (AT_FDCWD, to), 0) }
    renameat (from_folder: c_int, from: Text, to_folder: c_int, to: Text) -> c_int {
        rename_at((from_folder, from), (to_folder, to), 0)
    }
    renameat2 (from_folder: c_int, from: Text, to_folder: c_int, to: Text, flags: u32) -> c_int {
        rename_at((from_folder, from), (to_folder, to), flags)
    }
    unlink (path: Text) -> c_int { remove_at(AT_FDCWD, path, 0) }
    unlinkat (folder: c_int, path: Text, flags: c_int) -> c_int { remove_at(folder, path, flags) }
    rmdir (path: Text) -> c_int { remove_at(AT_FDCWD, path, AT_REMOVEDIR) }
    remove (path: Text) -> c_int {
        match remove_at(AT_FDCWD, path, 0) {
            Err(EISDIR) => remove_at(AT_FDCWD, path, AT_REMOVEDIR),
            removed => removed,
        }
    }
}

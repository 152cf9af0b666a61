//! Replaces the functions that list folders. A folder that the upper layer lacks keeps the C
//! library's own stream.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::{Opaque, Text, malloc, read};
use crate::listing::{Dirent, list};
use crate::lookup::{Name, Upper};
use crate::places::places;
use crate::system::{ENOMEM, Errno, Result};

/// Where glibc's stream has the size of its buffer, ours has this.
const SIGNATURE: u64 = u64::from_ne_bytes(*b"gpumem\xff\xff");

/// Stands in for a `DIR`. It starts with the descriptor as glibc's does, so `dirfd` works on it.
#[repr(C)]
struct Stream {
    descriptor: c_int,
    signature: u64,
    inner: Opaque,
    entries: Vec<Dirent>,
    position: usize,
}

unsafe extern "C" {
    fn qsort(items: Opaque, count: usize, size: usize, compare: Opaque);
}

/// Returns `None` if the kernel's own list of the folder is right.
fn merged_entries(descriptor: c_int) -> Option<Vec<Dirent>> {
    let folder = Name { folder: descriptor, path: b".", follows: true }.entry().ok()?;
    // The upper layer leads back to the root, so a walk that found it would never end.
    if folder.path == places().scratch {
        return Some(Vec::new());
    }
    (folder.upper == Upper::Copy).then(|| list(&folder).unwrap_or_default())
}

/// # Safety
/// `inner` must be an open stream of the C library's, which the result then owns.
unsafe fn wrap(inner: Opaque) -> Result<Opaque> {
    // SAFETY: the caller guarantees that the stream is open.
    let descriptor = unsafe { next!(dirfd(inner)) }?;
    let stream = |entries| Stream { descriptor, signature: SIGNATURE, inner, entries, position: 0 };
    Ok(merged_entries(descriptor).map_or(inner, |it| Box::into_raw(Box::new(stream(it))).cast()))
}

/// # Safety
/// `stream` must be null or an open stream of either kind, which no other thread is using.
unsafe fn ours<'a>(stream: Opaque) -> Option<&'a mut Stream> {
    // SAFETY: both kinds of stream have a word at this offset, and only ours has this value in it.
    unsafe {
        let is_ours = !stream.is_null() && stream.cast::<u64>().add(1).read() == SIGNATURE;
        is_ours.then(|| &mut *stream.cast())
    }
}

/// Returns null at the end.
///
/// # Safety
/// `stream` must be an open stream of either kind, which no other thread is using.
unsafe fn read_entry(stream: Opaque) -> Result<*mut Dirent> {
    // SAFETY: the caller gives the same guarantee.
    let Some(stream) = (unsafe { ours(stream) }) else {
        // SAFETY: the stream is the C library's.
        return match unsafe { next!(readdir(stream) -> *mut Dirent) } {
            Err(Errno(0)) => Ok(null_mut()),
            entry => entry,
        };
    };
    let entry = stream.entries.get_mut(stream.position);
    stream.position += usize::from(entry.is_some());
    Ok(entry.map_or(null_mut(), |entry| entry))
}

/// Copies as much of an entry as the C library's own, which end with their names, are sure to have.
///
/// # Safety
/// `from` must be an entry, and `to` must have room for the longest.
unsafe fn copy_entry(from: *mut Dirent, to: *mut Dirent) {
    const NAME_OFFSET: usize = 19;
    // SAFETY: an entry's name is a C string at this offset.
    unsafe {
        let length = NAME_OFFSET + super::bytes(from.byte_add(NAME_OFFSET).cast()).len() + 1;
        to.cast::<u8>().copy_from(from.cast(), length);
    }
}

type Filter = Option<unsafe extern "C" fn(*const Dirent) -> c_int>;

replace! {
    opendir (path: Text) -> Opaque { wrap(read(path, |path| next!(opendir(path) -> Opaque))?) }
    fdopendir (descriptor: c_int) -> Opaque { wrap(next!(fdopendir(descriptor) -> Opaque)?) }
    readdir | readdir64 (stream: Opaque) -> *mut Dirent { read_entry(stream) }
    readdir_r | readdir64_r (stream: Opaque, entry: *mut Dirent, found: *mut *mut Dirent) -> c_int {
        found.write(null_mut());
        let next = read_entry(stream);
        if let Some(next) = next.ok().filter(|next| !next.is_null()) {
            copy_entry(next, entry);
            found.write(entry);
        }
        Ok(next.err().map_or(0, |error| error.0))
    }
    closedir (stream: Opaque) -> c_int {
        let inner = ours(stream).map_or(stream, |stream| Box::from_raw(stream).inner);
        next!(closedir(inner))
    }
    telldir (stream: Opaque) -> isize {
        ours(stream).map_or_else(|| next!(telldir(stream) -> isize), |it| Ok(it.position as isize))
    }
    // These two return nothing, so their callers ignore the result.
    seekdir (stream: Opaque, position: isize) -> c_int {
        match ours(stream) {
            Some(stream) => stream.position = position as usize,
            None => _ = next!(seekdir(stream, position)),
        }
        Ok(0)
    }
    rewinddir (stream: Opaque) -> c_int {
        match ours(stream) {
            Some(stream) => {
                stream.entries = merged_entries(stream.descriptor).unwrap_or_default();
                stream.position = 0;
            }
            None => _ = next!(rewinddir(stream)),
        }
        Ok(0)
    }
    scandir | scandir64 (path: Text, found: *mut Opaque, filter: Filter, compare: Opaque) -> c_int {
        let stream = wrap(read(path, |path| next!(opendir(path) -> Opaque))?)?;
        let entries = std::iter::from_fn(|| read_entry(stream).ok().filter(|it| !it.is_null()));
        let wanted = entries.filter(|&entry| filter.is_none_or(|filter| filter(entry) != 0));
        let copies = wanted.filter_map(|entry| {
            let copy = malloc(size_of::<Dirent>()).cast::<Dirent>();
            (!copy.is_null()).then(|| copy_entry(entry, copy)).map(|()| copy)
        });
        let copies: Vec<_> = copies.collect();
        closedir(stream);
        let array = malloc(size_of_val(&*copies).max(1));
        if array.is_null() {
            return Err(ENOMEM);
        }
        array.cast::<*mut Dirent>().copy_from(copies.as_ptr(), copies.len());
        if !compare.is_null() {
            qsort(array, copies.len(), size_of::<Opaque>(), compare);
        }
        found.write(array);
        Ok(copies.len() as c_int)
    }
}

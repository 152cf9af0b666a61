//! Replaces the functions that open files. On both processors a variadic `mode` is passed like any
//! other argument.

use std::ffi::{c_char, c_int};
use std::hash::{BuildHasher, RandomState};

use super::{Opaque, Text, at, bytes, raw_renames, with_path, writing};
use crate::changes;
use crate::lookup::descriptor_path;
use crate::system::{
    AT_FDCWD, AT_SYMLINK_NOFOLLOW, EEXIST, EINVAL, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDWR, O_TMPFILE,
    O_TRUNC, O_WRONLY, Result, c_string,
};

/// # Safety
/// `path` must be null or a C string.
unsafe fn open_with<T>(
    folder: c_int,
    path: Text,
    flags: c_int,
    open: impl Fn(Text) -> Result<T>,
) -> Result<T> {
    let is_exclusive = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
    let stops_at_link = is_exclusive || flags & O_NOFOLLOW != 0;
    // SAFETY: the caller gives the same guarantee.
    let name = unsafe { at(folder, path, if stops_at_link { AT_SYMLINK_NOFOLLOW } else { 0 }) };
    if is_exclusive {
        raw_renames::expect_for(name.path);
    }
    changes::open(name, flags, |location| with_path(location, path, &open))
}

/// # Safety
/// `path` must be null or a C string.
unsafe fn open_file(folder: c_int, path: Text, flags: c_int, mode: u32) -> Result<c_int> {
    // SAFETY: the caller gives the same guarantee, and these are `openat`'s parameters.
    unsafe { open_with(folder, path, flags, |path| next!(openat(folder, path, flags, mode))) }
}

/// Returns the flags that matter to the overlay in a mode of `fopen`.
fn flags_of(mode: &[u8]) -> c_int {
    let letters = mode.iter().take_while(|&&letter| letter != b',');
    let flags = letters.map(|letter| match letter {
        b'w' => O_WRONLY | O_CREAT | O_TRUNC,
        b'a' => O_WRONLY | O_CREAT,
        b'+' => O_RDWR,
        b'x' => O_EXCL,
        _ => 0,
    });
    flags.fold(0, |all, flag| all | flag)
}

/// Fills in the `XXXXXX` before a template's suffix, until `make` finds that the name is new.
///
/// # Safety
/// `template` must be a C string that can be written.
unsafe fn unique<T>(
    template: *mut c_char,
    suffix: c_int,
    make: impl Fn() -> Result<T>,
) -> Result<T> {
    const LETTERS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz012345";
    // SAFETY: the caller guarantees that this is a C string.
    let text = unsafe { bytes(template) };
    let end = text.len().checked_sub(suffix as usize);
    let end = end.filter(|&end| text[..end].ends_with(b"XXXXXX")).ok_or(EINVAL)?;
    loop {
        let random = RandomState::new().hash_one(std::process::id());
        let letters: [u8; 6] =
            std::array::from_fn(|it| LETTERS[(random >> (5 * it)) as usize % 32]);
        // SAFETY: the six letters before `end` are within the template.
        unsafe { template.add(end - 6).cast::<[u8; 6]>().write(letters) };
        match make() {
            Err(EEXIST) => {}
            made => return made,
        }
    }
}

/// # Safety
/// `template` must be a C string that can be written.
unsafe fn open_unique(template: *mut c_char, suffix: c_int, flags: c_int) -> Result<c_int> {
    let flags = flags & !O_WRONLY | O_RDWR | O_CREAT | O_EXCL;
    // SAFETY: the caller gives the same guarantee.
    unsafe { unique(template, suffix, || open_file(AT_FDCWD, template, flags, 0o600)) }
}

replace! {
    open | open64 (path: Text, flags: c_int, mode: u32) -> c_int {
        open_file(AT_FDCWD, path, flags, mode)
    }
    openat | openat64 (folder: c_int, path: Text, flags: c_int, mode: u32) -> c_int {
        open_file(folder, path, flags, mode)
    }
    __open_2 | __open64_2 (path: Text, flags: c_int) -> c_int {
        open_file(AT_FDCWD, path, flags, 0)
    }
    __openat_2 | __openat64_2 (folder: c_int, path: Text, flags: c_int) -> c_int {
        open_file(folder, path, flags, 0)
    }
    creat | creat64 (path: Text, mode: u32) -> c_int {
        open_file(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode)
    }
    fopen | fopen64 (path: Text, mode: Text) -> Opaque {
        open_with(AT_FDCWD, path, flags_of(bytes(mode)), |path| next!(fopen(path, mode) -> Opaque))
    }
    freopen | freopen64 (path: Text, mode: Text, stream: Opaque) -> Opaque {
        // Without a path, the stream's own file is opened again.
        let own = || next!(fileno(stream)).map(|file| c_string(&descriptor_path(file)));
        let own = path.is_null().then(own).transpose()?;
        let path = own.as_ref().map_or(path, |own| own.as_ptr());
        let reopen = |path| next!(freopen(path, mode, stream) -> Opaque);
        open_with(AT_FDCWD, path, flags_of(bytes(mode)), reopen)
    }
    tmpfile | tmpfile64 () -> Opaque {
        let file = open_file(AT_FDCWD, c"/tmp".as_ptr(), O_RDWR | O_TMPFILE, 0o600)?;
        next!(fdopen(file, c"w+".as_ptr()) -> Opaque)
    }
    mkstemp | mkstemp64 (template: *mut c_char) -> c_int { open_unique(template, 0, 0) }
    mkostemp | mkostemp64 (template: *mut c_char, flags: c_int) -> c_int {
        open_unique(template, 0, flags)
    }
    mkstemps | mkstemps64 (template: *mut c_char, suffix: c_int) -> c_int {
        open_unique(template, suffix, 0)
    }
    mkostemps | mkostemps64 (template: *mut c_char, suffix: c_int, flags: c_int) -> c_int {
        open_unique(template, suffix, flags)
    }
    mkdtemp (template: *mut c_char) -> *mut c_char {
        unique(template, 0, || writing::make_folder(AT_FDCWD, template, 0o700)).map(|_| template)
    }
    // The child opens this file where no function can be replaced. These actions return an error.
    posix_spawn_file_actions_addopen (
        actions: Opaque, file: c_int, path: Text, flags: c_int, mode: u32
    ) -> c_int {
        let add = |path| next!(posix_spawn_file_actions_addopen(actions, file, path, flags, mode));
        open_with(AT_FDCWD, path, flags, add).or_else(|error| Ok(error.0))
    }
}

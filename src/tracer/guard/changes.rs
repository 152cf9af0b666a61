//! Carries out the program's changes in the upper layer.
//!
//! Every path that is written here is in the scratch folder, or belongs to an unguarded entry. The
//! scratch folder itself is never created, so changes fail once the supervisor has removed it.

use std::ffi::c_int;

use gpumem_protocol::guard::{DELETED, LOCK, LOWER_LINK, MOVED, WORK};

use crate::listing::{Dirent, list, read_folder};
use crate::lookup::{Entry, Name, Upper};
use crate::places::{is_within, places};
use crate::system::{
    self, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, EBUSY, EEXIST, EINVAL, EISDIR, ENOENT, ENOTDIR,
    ENOTEMPTY, EPERM, EXDEV, File, O_CREAT, O_EXCL, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY, Result,
    Status, join, lstat, read_link, symlink, unlink,
};

/// Keeps the run's other threads and processes from changing the overlay, until it is dropped.
struct Lock(File);

impl Lock {
    fn take() -> Option<Self> {
        let file = File::open(&join(&places().scratch, LOCK), O_RDWR).ok()?.renumbered();
        file.set_locked(true);
        Some(Self(file))
    }
}

impl Drop for Lock {
    /// Closing is not enough if another thread has forked in the meantime.
    fn drop(&mut self) {
        self.0.set_locked(false);
    }
}

/// Removes a file, or a folder that holds only marks.
fn discard(path: &[u8]) -> Result<()> {
    if !lstat(path)?.is_folder() {
        return unlink(path, 0);
    }
    for mark in read_folder(path)?.iter().filter(|entry| !entry.is_dots()) {
        unlink(&join(path, mark.name()), 0)?;
    }
    unlink(path, AT_REMOVEDIR)
}

/// Has `make` prepare a file elsewhere, so that no other process sees it unfinished.
fn put(path: &[u8], make: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
    let draft = join(&join(&places().scratch, WORK), system::thread_id().to_string());
    make(&draft).and_then(|()| system::rename(&draft, path)).inspect_err(|_| _ = discard(&draft))
}

/// Gives the upper layer a folder at `path` through which `real` shows, unless it has one.
pub fn copy_folder_up(path: &[u8], real: &[u8]) -> Result<()> {
    let copy = [&places().upper, path].concat();
    if path.is_empty() || lstat(&copy).is_ok() {
        return Ok(());
    }
    copy_parents_up(path)?;
    let mut status = lstat(real)?;
    status.mode |= 0o700;
    let made = put(&copy, |draft| {
        system::make_folder(draft)?;
        symlink(real, &join(draft, LOWER_LINK))?;
        system::set_status(draft, &status)
    });
    // Lookups copy folders without the lock, so another may have been quicker.
    made.or_else(|error| lstat(&copy).map(drop).map_err(|_| error))
}

/// A folder that the upper layer lacks is at its real path, because a lookup copies the others.
fn copy_parents_up(path: &[u8]) -> Result<()> {
    let parent = path.rsplitn(2, |&byte| byte == b'/').nth(1).unwrap_or_default();
    copy_folder_up(parent, parent)
}

fn copy(from: &[u8], to: &[u8], status: &Status, with_contents: bool) -> Result<()> {
    if status.is_link() {
        return symlink(&read_link(from)?, to);
    }
    if !status.is_file() {
        return Err(EPERM);
    }
    let file = File::open(to, O_WRONLY | O_CREAT | O_EXCL)?;
    if with_contents {
        File::open(from, 0)?.copy_to(&file)?;
    }
    system::set_status(to, status)
}

/// Returns a path at which an existing entry may be changed.
fn changeable(entry: &Entry, with_contents: bool) -> Result<Vec<u8>> {
    let status = entry.status.ok_or(ENOENT)?;
    if entry.is_unguarded() {
        return Ok(entry.location());
    }
    if entry.is_folder() {
        copy_folder_up(&entry.path, &entry.path)?;
    } else if entry.upper != Upper::Copy {
        copy_parents_up(&entry.path)?;
        put(&entry.upper_path(), |draft| copy(&entry.location(), draft, &status, with_contents))?;
    }
    Ok(entry.upper_path())
}

fn mark(entry: &Entry, target: &[u8]) -> Result<()> {
    copy_parents_up(&entry.path)?;
    put(&entry.upper_path(), |draft| symlink(target, draft))
}

/// Hides the real file, if there is one, under a name that the upper layer is giving up.
fn hide_real(entry: &Entry) -> Result<bool> {
    let has_real = entry.beneath.as_ref().is_some_and(|real| lstat(real).is_ok());
    has_real.then(|| mark(entry, DELETED.as_bytes())).transpose().map(|_| has_real)
}

fn create_entry<T>(entry: &Entry, make: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    if entry.status.is_some() {
        return Err(EEXIST);
    }
    if entry.is_unguarded() {
        return make(&entry.path);
    }
    copy_parents_up(&entry.path)?;
    if entry.upper == Upper::Mark {
        unlink(&entry.upper_path(), 0)?;
    }
    make(&entry.upper_path()).inspect_err(|_| _ = hide_real(entry))
}

/// Calls `make` with the path at which to create a new file of any kind.
pub fn create<T>(name: Name, make: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let _lock = Lock::take();
    create_entry(&name.entry()?, make)
}

/// Calls `change` with the path at which to change an existing file.
pub fn modify<T>(name: Name, change: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let _lock = Lock::take();
    change(&changeable(&name.entry()?, true)?)
}

/// Calls `open` with the path to open, or with `None` if the program's own is right.
pub fn open<T>(name: Name, flags: c_int, open: impl Fn(Option<&[u8]>) -> Result<T>) -> Result<T> {
    let writes = flags & (O_WRONLY | O_RDWR | O_TRUNC) != 0;
    let may_change = writes || flags & O_CREAT != 0;
    let (lock, mut is_redirected) = (may_change.then(Lock::take), false);
    let entry = name.walk(&mut is_redirected);
    let is_gpu = |path: &[u8]| path.starts_with(b"/dev/nvidia") || path == b"/dev/dxg";
    if entry.as_ref().is_ok_and(|entry| is_gpu(&entry.path)) {
        return Err(ENOENT);
    }
    if !may_change && !is_redirected {
        return open(None);
    }
    let entry = entry?;
    let path = match entry.status {
        None if flags & O_CREAT == 0 => return Err(ENOENT),
        None if name.path.ends_with(b"/") => return Err(EISDIR),
        None => return create_entry(&entry, |path| open(Some(path))),
        Some(_) if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return Err(EEXIST),
        Some(_) if flags & O_TMPFILE == O_TMPFILE => changeable(&entry, true)?,
        Some(status) if writes && status.is_file() => {
            system::check_writable(&entry.location())?;
            changeable(&entry, flags & O_TRUNC == 0)?
        }
        // Devices and FIFOs keep nothing, and the kernel refuses to write to a folder.
        Some(_) => entry.location(),
    };
    // Opening a FIFO waits for another process.
    drop(lock);
    open(Some(&path))
}

/// Fails unless an entry is of the kind that a call expects, and has nothing in it.
fn check_removable(entry: &Entry, as_folder: bool) -> Result<()> {
    match (entry.status.ok_or(ENOENT)?.is_folder(), as_folder) {
        (true, false) => Err(EISDIR),
        (false, true) => Err(ENOTDIR),
        (true, true) if !list(entry)?.iter().all(Dirent::is_dots) => Err(ENOTEMPTY),
        _ => Ok(()),
    }
}

fn remove_entry(entry: &Entry) -> Result<()> {
    if entry.is_unguarded() {
        return unlink(&entry.path, if entry.is_folder() { AT_REMOVEDIR } else { 0 });
    }
    // A mark can replace a file in one step, but not a folder.
    if entry.is_folder() && entry.upper == Upper::Copy {
        return discard(&entry.upper_path()).and_then(|()| hide_real(entry)).map(drop);
    }
    if hide_real(entry)? { Ok(()) } else { unlink(&entry.upper_path(), 0) }
}

pub fn remove(name: Name, as_folder: bool) -> Result<()> {
    let _lock = Lock::take();
    let entry = name.entry()?;
    if as_folder && (name.path == b"." || name.path.ends_with(b"/.")) {
        return Err(EINVAL);
    }
    check_removable(&entry, as_folder)?;
    remove_entry(&entry)
}

/// Moves a file to or from an unguarded place, which may be in another file system.
fn move_across(from: &Entry, to: &[u8], status: &Status) -> Result<()> {
    // Such a folder may hold marks, which mean nothing elsewhere. Programs answer this by copying.
    if from.is_folder() && !from.is_unguarded() {
        return Err(EXDEV);
    }
    let source = changeable(from, true)?;
    match system::rename(&source, to) {
        Err(EXDEV) if !from.is_folder() => {
            let _ = unlink(to, 0);
            copy(&source, to, status, true).and_then(|()| unlink(&source, 0))
        }
        moved => moved,
    }
}

pub fn rename(from: Name, to: Name, may_replace: bool) -> Result<()> {
    let _lock = Lock::take();
    let (from, to) = (from.entry()?, to.entry()?);
    let status = from.status.ok_or(ENOENT)?;
    match to.status {
        Some(_) if !may_replace => return Err(EEXIST),
        _ if from.path == to.path => return Ok(()),
        _ if from.path.is_empty() => return Err(EBUSY),
        _ if is_within(&to.path, &from.path) => return Err(EINVAL),
        _ if is_within(&from.path, &to.path) => return Err(ENOTEMPTY),
        Some(_) => check_removable(&to, from.is_folder())?,
        None => {}
    }
    let target = if to.is_unguarded() { to.path.clone() } else { to.upper_path() };
    if !to.is_unguarded() {
        copy_parents_up(&to.path)?;
    }
    // A folder can replace neither a mark, nor a folder that holds some.
    if from.is_folder() && to.upper != Upper::Nothing {
        discard(&target)?;
    }
    let moved = if from.is_unguarded() || to.is_unguarded() {
        move_across(&from, &target, &status)
    } else if from.is_folder() || from.upper != Upper::Nothing {
        let source = if from.is_folder() { changeable(&from, true)? } else { from.upper_path() };
        system::rename(&source, &target)
    } else {
        mark(&to, &[MOVED.as_bytes(), &from.location()].concat())
    };
    if moved.is_err() && to.upper == Upper::Mark && to.status.is_none() {
        hide_real(&to)?;
    }
    moved?;
    // The kernel keeps both names if they are links to one file.
    if !from.is_unguarded() && lstat(&from.upper_path()).is_err() {
        hide_real(&from)?;
    }
    Ok(())
}

/// Links to a copy, since a second name for the real file would let writes reach it.
pub fn link(from: Name, to: Name) -> Result<()> {
    let _lock = Lock::take();
    let (source, flags) = (from.entry()?, if from.follows { AT_SYMLINK_FOLLOW } else { 0 });
    source.status.ok_or(ENOENT)?;
    create_entry(&to.entry()?, |path| system::link(&changeable(&source, true)?, path, flags))
}

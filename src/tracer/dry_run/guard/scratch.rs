//! Creates and removes the folder that receives a dry run's writes.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use gpumem_protocol::guard::{FILES, HOSTS, LOCK, PORTS, WORK};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::FsFlags;

use crate::folder::users_folder;

const TEMPORARY: &str = "tmp";
/// A Unix socket's path has at most 107 bytes, and programs put theirs deep in `TMPDIR`.
const LONGEST_PLACE: usize = 24;

/// Ranks a place, lowest first. Checkpoints can be larger than memory, and compilers load what they
/// write.
fn drawbacks(place: &Path) -> Option<[bool; 3]> {
    let system = statfs(place).ok()?;
    let (is_in_memory, flags) = (system.filesystem_type() == TMPFS_MAGIC, system.flags());
    Some([
        is_in_memory,
        flags.contains(FsFlags::ST_NOEXEC),
        place.as_os_str().len() > LONGEST_PLACE,
    ])
}

/// Gives back the permissions that removing a tree needs, which the program may have taken away.
fn make_removable(folder: &Path) {
    let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.for_each(|entry| make_removable(&entry.path()));
}

/// A private folder with the layout of `gpumem_protocol::guard`, which is removed on drop.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let places = [env::temp_dir(), "/tmp".into(), "/var/tmp".into()].into_iter();
        let places = places.chain(env::home_dir()).filter_map(|place| place.canonicalize().ok());
        let mut ranked: Vec<_> = places.filter_map(|it| Some((drawbacks(&it)?, it))).collect();
        ranked.sort_by_key(|(drawbacks, _)| *drawbacks);
        ranked.iter().find_map(|(_, place)| Self::within(place).ok()).ok_or_else(|| {
            io::Error::other("no folder can be written for the dry run's files; set TMPDIR to one")
        })
    }

    fn within(place: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("dry-").tempdir_in(users_folder(place)?)?;
        let scratch = Self(folder.keep());
        for name in [FILES, WORK, PORTS, HOSTS, TEMPORARY] {
            fs::create_dir(scratch.0.join(name))?;
        }
        fs::write(scratch.0.join(LOCK), "")?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the program's `TMPDIR`.
    pub fn temporary(&self) -> PathBuf {
        self.0.join(TEMPORARY)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // After the rename, a process that outlives the run cannot add to the folder.
        let ended = self.0.with_extension("ended");
        let folder = if fs::rename(&self.0, &ended).is_ok() { &ended } else { &self.0 };
        make_removable(folder);
        let _ = fs::remove_dir_all(folder);
    }
}

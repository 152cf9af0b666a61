//! Creates the folder of an attachment, where the process can see it and only its user can write.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::Process;
use tempfile::TempDir;

use super::decline::Decline;
use super::permission;
use crate::folder::{self, OWNER_ONLY};

/// The hook's standby.py has the same values.
const PREFIX: &str = "gpumem-attach-";
const PLACES: [&str; 3] = ["/dev/shm", "/tmp", "/var/tmp"];
const PLACE_VARIABLES: [&str; 3] = ["XDG_RUNTIME_DIR", "TMPDIR", "HOME"];
/// A folder this young may have yet to be locked.
const SETTING_UP: Duration = Duration::from_secs(2);

/// The temporary folder of one attachment, which is removed when this is dropped.
///
/// We reach it through file descriptors. They outlive the process's mount namespace, and its user
/// cannot make them lead elsewhere.
pub struct AttachFolder {
    // The fields are dropped in this order, and the directory's path goes through `place`.
    _lock: File,
    _directory: TempDir,
    _place: File,
    opened: File,
    inside: PathBuf,
    /// These are the process's user and mount namespace.
    view: (u32, u64),
}

fn path_of(opened: &File) -> PathBuf {
    format!("/proc/self/fd/{}/", opened.as_raw_fd()).into()
}

/// A link is not followed, since an absolute one would lead out of the process's root.
fn open_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

fn view_of(process: &Process) -> Result<(u32, u64), Decline> {
    let namespace = fs::metadata(format!("/proc/{}/ns/mnt", process.pid)).map_err(|error| {
        match error.kind() {
            io::ErrorKind::PermissionDenied => permission::why_denied(process),
            _ => error.into(),
        }
    })?;
    Ok((process.status()?.euid, namespace.ino()))
}

/// Returns the folder that leads to a process's files, if it does not see the same ones as we do.
pub fn root_of(pid: u32) -> Option<PathBuf> {
    let identity = |process: &str| {
        let of = |entry| fs::metadata(format!("/proc/{process}/{entry}")).map(|it| it.ino()).ok();
        [of("ns/mnt"), of("root")]
    };
    (identity(&pid.to_string()) != identity("self")).then(|| format!("/proc/{pid}/root").into())
}

/// Removes what attachments that were killed have left for this user.
fn remove_abandoned(place: &Path, user: u32) {
    for entry in place.read_dir().into_iter().flatten().flatten() {
        let is_old = |found: fs::Metadata| {
            let age = found.modified().ok().and_then(|it| it.elapsed().ok());
            found.is_dir() && found.uid() == user && age.is_some_and(|it| it > SETTING_UP)
        };
        if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(is_old)
            && !folder::has_supervisor(&entry.path())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl AttachFolder {
    /// `cupti` is the list of libraries for the agent to try.
    pub fn new(process: &Process, cupti: &OsStr) -> Result<Self, Decline> {
        let view = view_of(process)?;
        let variables = process.environ().unwrap_or_default();
        let own = PLACE_VARIABLES.iter().filter_map(|it| variables.get(OsStr::new(it)));
        let mut places = PLACES.map(PathBuf::from).into_iter().chain(own.map(PathBuf::from));
        let within = |place: PathBuf| Self::within(process.pid, &place, view, cupti).ok();
        places.find_map(within).ok_or(Decline::NoFolder)
    }

    fn within(pid: i32, inside: &Path, view: (u32, u64), cupti: &OsStr) -> io::Result<Self> {
        let relative = inside.strip_prefix("/").map_err(io::Error::other)?;
        let place = open_directory(&Path::new(&format!("/proc/{pid}/root")).join(relative))?;
        remove_abandoned(&path_of(&place), view.0);
        if !folder::suits(&path_of(&place)) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let directory = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(OWNER_ONLY))
            .tempdir_in(path_of(&place))?;
        let opened = open_directory(directory.path())?;
        if opened.metadata()?.uid() != nix::unistd::geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let path = path_of(&opened);
        let lock = folder::fill(&path)?;
        fs::write(path.join("cupti"), cupti.as_bytes())?;
        give_away(&path, view.0)?;
        let inside = inside.join(directory.path().file_name().unwrap_or_default());
        Ok(Self { _lock: lock, _directory: directory, _place: place, opened, inside, view })
    }

    pub fn path(&self) -> PathBuf {
        path_of(&self.opened)
    }

    /// Returns the path by which the process knows the folder.
    pub fn inside(&self) -> &Path {
        &self.inside
    }

    /// Checks that a further process can use the folder too.
    pub fn check_serves(&self, process: &Process) -> Result<(), Decline> {
        if view_of(process)? == self.view { Ok(()) } else { Err(Decline::OtherNamespace) }
    }

    /// Adds a file for the process's user.
    pub fn add(&self, name: &str, text: &str) -> io::Result<()> {
        let mut file = File::create_new(self.path().join(name))?;
        io::Write::write_all(&mut file, text.as_bytes())?;
        std::os::unix::fs::fchown(file, Some(self.view.0), None)
    }
}

/// Makes a tree the user's. The top comes last, since until then no one else can change what is in it.
fn give_away(path: &Path, user: u32) -> io::Result<()> {
    for entry in path.read_dir().into_iter().flatten() {
        give_away(&entry?.path(), user)?;
    }
    std::os::unix::fs::chown(path, Some(user), None)
}

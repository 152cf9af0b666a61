//! Creates the private folder that holds the libraries and the hook, and into which traced
//! processes report.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use gpumem_protocol::attach::SUPERVISOR_LOCK;
use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::{NamedTempFile, TempDir};

pub const LIBRARY_NAME: &str = "libgpumem_inject.so";
pub const SHELL_LIBRARY_NAME: &str = "libgpumem_shell.so";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgpumem_inject.so"));
const SHELL_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgpumem_shell.so"));
const STANDBY: &str = include_str!("hook/standby.py");
const SITE_CUSTOMIZE: &str = include_str!("hook/sitecustomize.py");
const PACKAGE: &str = "gpumem_hook";

macro_rules! with_texts {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("hook/gpumem_hook/", $name)))),*] };
}
/// This lists the name and the source of each of the hook's files.
const HOOK: &[(&str, &str)] = with_texts![
    "__init__.py",
    "agent.py",
    "binary.py",
    "bootstrap.py",
    "channel.py",
    "collector.py",
    "cupy_hook.py",
    "debugging.py",
    "dry_collectives.py",
    "dry_doubts.py",
    "dry_ending.py",
    "dry_network.py",
    "dry_operations.py",
    "dry_run.py",
    "dry_values.py",
    "errors.py",
    "frames.py",
    "imports.py",
    "ipython_hook.py",
    "jax_hook.py",
    "jax_values.py",
    "measuring.py",
    "pytest_hook.py",
    "roots.py",
    "routine.py",
    "scan.py",
    "start.py",
    "torch_hook.py",
    "torch_ranges.py",
    "torch_recorder.py",
    "torch_tracker.py",
    "xla_plugin.py",
];
macro_rules! examples {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../assets/examples/", $name)))),*] };
}
/// The hook lets a traced Python run these, as in `python -m gpumem_examples.train`.
const EXAMPLES: [(&str, &str); 5] =
    examples!["__init__.py", "model.py", "train.py", "generate.py", "llama-7b.json"];
const EXAMPLES_PACKAGE: &str = "gpumem_examples";
/// Each traced process needs 16 MiB, and the program's own use of shared memory comes first.
const ROOM_WANTED: u64 = 256 << 20;
pub const OWNER_ONLY: u32 = 0o700;
const OTHERS_WRITE: u32 = 0o022;

pub fn suits(place: &Path) -> bool {
    if !place.is_absolute() {
        return false;
    }
    let Ok(system) = statvfs(place) else { return false };
    let room = system.blocks_available().saturating_mul(system.fragment_size());
    room >= ROOM_WANTED && !system.flags().contains(FsFlags::ST_NOEXEC)
}

/// Returns a folder that only this user can write, and that is never removed. Children that outlive
/// a run still load code from its paths, so no one else may be able to create those again.
pub fn users_folder(place: &Path) -> io::Result<PathBuf> {
    let user = nix::unistd::geteuid().as_raw();
    let path = place.join(format!(".gpumem-{user}"));
    fs::DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(&path)?;
    let found = fs::symlink_metadata(&path)?;
    let is_private = found.is_dir() && found.uid() == user && found.mode() & OTHERS_WRITE == 0;
    if is_private { Ok(path) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Creates a folder for `PYTHONPATH`, with `more` beside sitecustomize.py. It outlasts the run, for
/// the reason that that file gives, and is shared by all runs of the same version. So a recording of
/// an example finds its source there too.
fn site_in(users_folder: &Path, more: &[(PathBuf, &[u8])]) -> io::Result<PathBuf> {
    let files = [&[("sitecustomize.py".into(), SITE_CUSTOMIZE.as_bytes())], more].concat();
    let contents: Vec<&[u8]> = files.iter().map(|&(_, bytes)| bytes).collect();
    let site = users_folder.join(format!("site-{:08x}", crc32fast::hash(&contents.concat())));
    for (name, bytes) in files {
        let path = site.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&site))?;
        let mut file = NamedTempFile::new_in(&site)?;
        file.write_all(bytes)?;
        file.persist(path)?;
    }
    Ok(site)
}

/// Creates something in the first place that has room, can be written, and allows libraries to be
/// loaded. File systems in memory come first, since a ring on a disk is written out again and again.
fn in_first_place<T>(create: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let places = [
        variable("XDG_RUNTIME_DIR"),
        Some("/dev/shm".into()),
        Some(env::temp_dir()),
        Some("/var/tmp".into()),
        variable("HOME"),
        env::current_dir().ok(),
    ];
    let mut suitable = places.into_iter().flatten().filter(|place| suits(place));
    suitable.find_map(|place| create(&users_folder(&place).ok()?).ok()).ok_or_else(|| {
        io::Error::other(
            "no temporary folder is writable, has 256 MiB free and is mounted without noexec, or \
             `ulimit -f` is too low; set TMPDIR to one",
        )
    })
}

/// Creates the folder for the `PYTHONPATH` of a program that waits to be attached to.
pub fn standby_site() -> io::Result<PathBuf> {
    let files =
        [("standby.py".into(), STANDBY.as_bytes()), (SHELL_LIBRARY_NAME.into(), SHELL_LIBRARY)];
    in_first_place(|parent| site_in(parent, &files))
}

/// Writes the library and the hook into a supervisor's folder, and returns its lock on that.
pub fn fill(folder: &Path) -> io::Result<File> {
    let lock = File::create_new(folder.join(SUPERVISOR_LOCK))?;
    // Some network file systems have no locks, which `run` can do without.
    let _ = lock.lock();
    fs::write(folder.join(LIBRARY_NAME), LIBRARY)?;
    fs::create_dir(folder.join(PACKAGE))?;
    for (name, source) in HOOK {
        fs::write(folder.join(PACKAGE).join(name), source)?;
    }
    Ok(lock)
}

/// Returns a number that differs between builds whose library or hook does.
pub fn build_checksum() -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(LIBRARY);
    HOOK.iter().for_each(|(_, source)| hasher.update(source.as_bytes()));
    hasher.finalize()
}

/// Returns the options for a file in a folder that a traced process can write. That process may have
/// fewer rights than we do, so no link is followed and no FIFO waited for.
pub fn untrusted() -> OpenOptions {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

pub fn read_untrusted(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    untrusted().open(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

pub fn has_supervisor(folder: &Path) -> bool {
    let lock = untrusted().open(folder.join(SUPERVISOR_LOCK));
    lock.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The temporary folder of one traced run, which is removed when this is dropped.
pub struct RunFolder {
    run: TempDir,
    site: PathBuf,
    _lock: File,
}

impl RunFolder {
    pub fn new() -> io::Result<Self> {
        in_first_place(|parent| {
            let run = tempfile::Builder::new().prefix("run-").tempdir_in(parent)?;
            let lock = fill(run.path())?;
            fs::write(run.path().join(SHELL_LIBRARY_NAME), SHELL_LIBRARY)?;
            let in_package = |name| Path::new(EXAMPLES_PACKAGE).join(name);
            let examples = EXAMPLES.map(|(name, text)| (in_package(name), text.as_bytes()));
            Ok(Self { run, site: site_in(parent, &examples)?, _lock: lock })
        })
    }

    pub fn path(&self) -> &Path {
        self.run.path()
    }

    pub fn site(&self) -> &Path {
        &self.site
    }
}

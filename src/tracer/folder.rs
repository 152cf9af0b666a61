//! Creates the private folder that holds the libraries and the hook, and into which traced
//! processes report.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::{NamedTempFile, TempDir};

pub const LIBRARY_NAME: &str = "libgpumem_inject.so";
pub const SHELL_LIBRARY_NAME: &str = "libgpumem_shell.so";
const LIBRARIES: [(&str, &[u8]); 2] = [
    (LIBRARY_NAME, include_bytes!(concat!(env!("OUT_DIR"), "/libgpumem_inject.so"))),
    (SHELL_LIBRARY_NAME, include_bytes!(concat!(env!("OUT_DIR"), "/libgpumem_shell.so"))),
];
const SITE_CUSTOMIZE: &str = include_str!("hook/sitecustomize.py");
const PACKAGE: &str = "gpumem_hook";

macro_rules! with_texts {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("hook/gpumem_hook/", $name)))),*] };
}
/// This lists the name and the source of each of the hook's files.
const HOOK: &[(&str, &str)] = with_texts![
    "__init__.py",
    "binary.py",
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
    "jax_hook.py",
    "jax_values.py",
    "measuring.py",
    "roots.py",
    "routine.py",
    "scan.py",
    "start.py",
    "torch_hook.py",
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
const OWNER_ONLY: u32 = 0o700;
const OTHERS_WRITE: u32 = 0o022;

fn suits(place: &Path) -> bool {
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

/// Creates the folder for `PYTHONPATH`. It outlasts the run, for the reason that sitecustomize.py
/// gives, and is shared by all runs of the same version. So a recording of an example finds its
/// source there too.
fn site_in(users_folder: &Path) -> io::Result<PathBuf> {
    let examples = EXAMPLES.map(|(name, text)| (Path::new(EXAMPLES_PACKAGE).join(name), text));
    let files = [&[("sitecustomize.py".into(), SITE_CUSTOMIZE)], &examples[..]].concat();
    let texts: String = files.iter().map(|&(_, text)| text).collect();
    let site = users_folder.join(format!("site-{:08x}", crc32fast::hash(texts.as_bytes())));
    fs::create_dir_all(site.join(EXAMPLES_PACKAGE))?;
    for (name, text) in files {
        let mut file = NamedTempFile::new_in(&site)?;
        file.write_all(text.as_bytes())?;
        file.persist(site.join(name))?;
    }
    Ok(site)
}

/// The temporary folder of one traced run, which is removed when this is dropped.
pub struct RunFolder {
    run: TempDir,
    site: PathBuf,
}

impl RunFolder {
    /// Creates the folder in the first place that has room, can be written, and allows libraries to
    /// be loaded. File systems in memory come first, since a ring on a disk is written out again
    /// and again.
    pub fn new() -> io::Result<Self> {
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
        suitable.find_map(|place| Self::within(&place).ok()).ok_or_else(|| {
            io::Error::other(
                "no temporary folder is writable, has 256 MiB free and is mounted without noexec, \
                 or `ulimit -f` is too low; set TMPDIR to one",
            )
        })
    }

    fn within(place: &Path) -> io::Result<Self> {
        let parent = users_folder(place)?;
        let run = tempfile::Builder::new().prefix("run-").tempdir_in(&parent)?;
        for (name, library) in LIBRARIES {
            fs::write(run.path().join(name), library)?;
        }
        fs::create_dir(run.path().join(PACKAGE))?;
        for (name, source) in HOOK {
            fs::write(run.path().join(PACKAGE).join(name), source)?;
        }
        Ok(Self { run, site: site_in(&parent)? })
    }

    pub fn path(&self) -> &Path {
        self.run.path()
    }

    pub fn site(&self) -> &Path {
        &self.site
    }
}

//! A private folder that holds the library and the hook, and into which traced processes report.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::TempDir;

use super::cupti::find_cupti;
use super::ring::{CUPTI_OFF, CUPTI_VARIABLE, FOLDER_VARIABLE};

const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
const LIBRARY_NAME: &str = "libgpumem_inject.so";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgpumem_inject.so"));
const HOOK_FOLDER: &str = "python";

macro_rules! with_texts {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("hook/", $name)))),*] };
}
/// Each file's name and text.
const HOOK: &[(&str, &str)] = with_texts![
    "sitecustomize.py",
    "gpumem_hook/__init__.py",
    "gpumem_hook/binary.py",
    "gpumem_hook/cupy_hook.py",
    "gpumem_hook/errors.py",
    "gpumem_hook/frames.py",
    "gpumem_hook/heap.py",
    "gpumem_hook/jax_hook.py",
    "gpumem_hook/jax_values.py",
    "gpumem_hook/link.py",
    "gpumem_hook/look.py",
    "gpumem_hook/start.py",
    "gpumem_hook/torch_hook.py",
    "gpumem_hook/torch_look.py",
    "gpumem_hook/torch_recorder.py",
    "gpumem_hook/torch_tracker.py",
    "gpumem_hook/variables.py",
    "gpumem_hook/xla_plugin.py",
];
/// Each traced process needs 16 MiB, and the program's own use of shared memory comes first.
const ROOM_WANTED: u64 = 256 << 20;
const OWNER_ONLY: u32 = 0o700;

fn suits(place: &Path) -> bool {
    if !place.is_absolute() {
        return false;
    }
    let Ok(system) = statvfs(place) else { return false };
    let room = system.blocks_available().saturating_mul(system.fragment_size());
    room >= ROOM_WANTED && !system.flags().contains(FsFlags::ST_NOEXEC)
}

pub struct Folder(TempDir);

impl Folder {
    /// In the first place that has room, can be written, and allows libraries to be loaded.
    /// Those in memory come first, since a ring on a disk is written out again and again.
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
        let folder = Self(
            tempfile::Builder::new()
                .prefix("gpumem-")
                .permissions(fs::Permissions::from_mode(OWNER_ONLY))
                .tempdir_in(place)?,
        );
        fs::write(folder.path().join(LIBRARY_NAME), LIBRARY)?;
        fs::create_dir_all(folder.hook().join("gpumem_hook"))?;
        for (name, source) in HOOK {
            fs::write(folder.hook().join(name), source)?;
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn hook(&self) -> PathBuf {
        self.path().join(HOOK_FOLDER)
    }

    /// The variable holds one library, so another tool's setting is left alone. That of a `run`
    /// around this one is not: the inner one was asked for last.
    pub fn is_injection_taken() -> bool {
        let library = env::var_os(INJECTION_VARIABLE).unwrap_or_default();
        !library.is_empty() && !Path::new(&library).ends_with(LIBRARY_NAME)
    }

    /// What to add to the program's environment.
    pub fn environment(
        &self,
        program: &OsStr,
        with_cupti: bool,
        with_python: bool,
    ) -> Vec<(&'static str, OsString)> {
        let cupti = if with_cupti {
            env::join_paths(find_cupti(program)).unwrap_or_default()
        } else {
            CUPTI_OFF.into()
        };
        let mut variables = vec![(FOLDER_VARIABLE, self.path().into()), (CUPTI_VARIABLE, cupti)];
        if !Self::is_injection_taken() {
            variables.push((INJECTION_VARIABLE, self.path().join(LIBRARY_NAME).into()));
        }
        let outer_hook = env::var_os(FOLDER_VARIABLE).map(|it| Path::new(&it).join(HOOK_FOLDER));
        if with_python || outer_hook.is_some() {
            let own = env::var_os("PYTHONPATH").filter(|own| !own.is_empty());
            let own = own.iter().flat_map(env::split_paths);
            let own = own.filter(|path| Some(path) != outer_hook.as_ref());
            let paths = with_python.then(|| self.hook()).into_iter().chain(own);
            variables.extend(env::join_paths(paths).ok().map(|paths| ("PYTHONPATH", paths)));
        }
        variables
    }
}

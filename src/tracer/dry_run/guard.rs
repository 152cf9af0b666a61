//! Keeps a dry run's garbage away from the user's files and from tracking services.
//!
//! The work is done in the program, by the library in guard/. This gives it a scratch folder, and
//! has the kernel deny the writes that get past it.

mod held_back;
mod landlock;
mod scratch;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use gpumem_protocol::environment::LD_PRELOAD;
use gpumem_protocol::guard::{CACHES_VARIABLE, SCRATCH_VARIABLE, UNGUARDED_VARIABLE};

use self::scratch::Scratch;
use crate::environment::EnvironmentChanges;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgpumem_guard.so"));
const LIBRARY_NAME: &str = "libgpumem_guard.so";
/// With these, a library that would log to a service carries on without it.
const OFFLINE_SETTINGS: [(&str, &str); 9] = [
    ("WANDB_MODE", "disabled"),
    ("SWANLAB_MODE", "disabled"),
    ("NEPTUNE_MODE", "offline"),
    ("COMET_START_ONLINE", "0"),
    ("CLEARML_OFFLINE_MODE", "1"),
    ("MLFLOW_ALLOW_FILE_STORE", "true"),
    ("MLFLOW_DISABLE_TELEMETRY", "true"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    // Xet downloads in native code, which may not connect.
    ("HF_HUB_DISABLE_XET", "1"),
];
/// The first is another native downloader, and the others name what only the user's server has.
const REMOVED_SETTINGS: [&str; 3] =
    ["HF_HUB_ENABLE_HF_TRANSFER", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"];

/// Returns the folder in a variable, with `~` expanded as Python's libraries do.
fn folder_in(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(
        path.strip_prefix("~")
            .ok()
            .zip(env::home_dir())
            .map_or(path.clone(), |(rest, home)| home.join(rest)),
    )
}

/// Returns the caches of Hugging Face's hub and of torch.hub, which hold nothing but downloads.
/// They are created, since a rule of Landlock needs a folder that exists.
fn download_caches(working_folder: &Path) -> Vec<PathBuf> {
    let cache = folder_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let hub_of = |variable, name| {
        Some(folder_in(variable).or_else(|| Some(cache.as_ref()?.join(name)))?.join("hub"))
    };
    let hugging_face = folder_in("HF_HUB_CACHE").or_else(|| folder_in("HUGGINGFACE_HUB_CACHE"));
    [hugging_face.or_else(|| hub_of("HF_HOME", "huggingface")), hub_of("TORCH_HOME", "torch")]
        .into_iter()
        .flatten()
        .filter_map(|path| fs::create_dir_all(&path).and_then(|()| path.canonicalize()).ok())
        .filter(|path| !working_folder.starts_with(path))
        .collect()
}

fn lines(folders: &[PathBuf]) -> OsString {
    let paths = folders.iter().map(|folder| folder.as_os_str());
    let whole: Vec<_> = paths.filter(|path| !path.as_encoded_bytes().contains(&b'\n')).collect();
    whole.join(OsStr::new("\n"))
}

/// The scratch folder of one dry run, and the places that the run may really change.
pub struct Guard {
    library: PathBuf,
    scratch: Scratch,
    working_folder: PathBuf,
    unguarded: Vec<PathBuf>,
    caches: Vec<PathBuf>,
}

impl Guard {
    pub fn new(run_folder: &Path) -> io::Result<Self> {
        let library = run_folder.join(LIBRARY_NAME);
        // The loader would split the path there, and start the program unguarded.
        if library.as_os_str().as_encoded_bytes().iter().any(|byte| b" :".contains(byte)) {
            let folder = run_folder.display();
            return Err(io::Error::other(format!(
                "a dry run cannot preload from {folder}; set XDG_RUNTIME_DIR to a folder whose \
                 path has no space or colon"
            )));
        }
        fs::write(&library, LIBRARY)?;
        let (scratch, working_folder) = (Scratch::new()?, env::current_dir()?);
        let unguarded =
            vec!["/proc".into(), "/sys".into(), run_folder.canonicalize()?, scratch.temporary()];
        let caches = download_caches(&working_folder);
        Ok(Self { library, scratch, working_folder, unguarded, caches })
    }

    /// Returns all that the program's environment needs, except for `LD_PRELOAD`: see `confine`.
    pub fn environment(&self) -> EnvironmentChanges {
        let mut mlflow = OsString::from("file://");
        mlflow.push(self.scratch.temporary().join("mlruns"));
        let own = [
            (SCRATCH_VARIABLE, self.scratch.path().into()),
            (UNGUARDED_VARIABLE, lines(&self.unguarded)),
            (CACHES_VARIABLE, lines(&self.caches)),
            ("TMPDIR", self.scratch.temporary().into()),
            ("MLFLOW_TRACKING_URI", mlflow),
        ];
        let set = own.into_iter().chain(OFFLINE_SETTINGS.map(|(name, value)| (name, value.into())));
        let removed = REMOVED_SETTINGS.map(|name| (name, None));
        set.map(|(name, value)| (name, Some(value))).chain(removed).collect()
    }

    /// Preloads the library ahead of those that the command has, and makes writes fail that do not
    /// go through it, as far as the kernel can.
    pub fn confine(&self, command: &mut Command) {
        let given = command.get_envs().find(|(name, _)| *name == LD_PRELOAD);
        let others = given.map_or(env::var_os(LD_PRELOAD), |(_, value)| value.map(OsString::from));
        let mut libraries = OsString::from(&self.library);
        if let Some(others) = others.filter(|others| !others.is_empty()) {
            libraries.extend([":".into(), others]);
        }
        command.env(LD_PRELOAD, libraries);
        let writable = self.unguarded.iter().chain(&self.caches).map(PathBuf::as_path);
        landlock::confine(command, writable.chain([self.scratch.path()]));
    }

    /// Returns a sentence about files and one about the network, if there is anything to say.
    pub fn held_back(&self) -> Vec<String> {
        let files = held_back::files(self.scratch.path(), &self.working_folder, &self.caches);
        files.into_iter().chain(held_back::requests(self.scratch.path())).collect()
    }
}

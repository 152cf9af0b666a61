//! Sets the environment variables through which a program finds the injected library and the Python
//! hook.

use std::env;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpumem_protocol::environment::{
    CUPTI_OFF, CUPTI_VARIABLE, FOLDER_VARIABLE, LD_PRELOAD, LIBRARY_VARIABLE, NO_USES_VARIABLE,
    PYTHONPATH, SITE_VARIABLE,
};
use gpumem_protocol::launcher::Launcher;

use super::cupti::{find_cupti, locate};
use super::folder::{LIBRARY_NAME, RunFolder, SHELL_LIBRARY_NAME};

const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";

/// The changes to make in the program's environment, where `None` removes a variable.
pub type EnvironmentChanges = Vec<(&'static str, Option<OsString>)>;

/// Which kinds of tracing a program gets.
#[derive(Clone, Copy)]
pub struct TracedParts {
    /// The driver's calls are traced.
    pub with_cupti: bool,
    /// Launches and copies are read for the blocks that they use.
    pub with_uses: bool,
    /// The hook is loaded into Python.
    pub with_python: bool,
}

/// Returns whether another tool has set `CUDA_INJECTION64_PATH`, which holds only one library. An
/// enclosing `run` does not count, because the inner one was asked for last.
pub fn is_injection_taken() -> bool {
    is_taken(INJECTION_VARIABLE)
}

fn is_taken(variable: &str) -> bool {
    let library = env::var_os(variable).unwrap_or_default();
    !library.is_empty() && !Path::new(&library).ends_with(LIBRARY_NAME)
}

fn launcher_in(words: &[OsString]) -> Option<Launcher> {
    Launcher::at(&CString::new(locate(words.first()?)?.as_os_str().as_bytes()).ok()?)
}

/// Returns the new `LD_PRELOAD`, or `None` if the library's path has a space or a colon, at which
/// the dynamic loader would split it.
fn preloading(library: &Path) -> Option<OsString> {
    let is_whole = !library.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte));
    let own = env::var_os(LD_PRELOAD).filter(|own| !own.is_empty());
    is_whole.then(|| Vec::from_iter(own.into_iter().chain([library.into()])).join(":".as_ref()))
}

/// The files through which a program's Pythons come to load our `sitecustomize`.
pub struct PythonPaths<'a> {
    pub site: &'a Path,
    pub shell_library: PathBuf,
}

pub fn for_python(ours: &PythonPaths, words: &[OsString], with_hook: bool) -> EnvironmentChanges {
    let own = env::var_os(PYTHONPATH).filter(|own| !own.is_empty());
    let mut paths: Vec<PathBuf> = own.iter().flat_map(env::split_paths).collect();
    let given = paths.clone();
    let outer_site = env::var_os(SITE_VARIABLE).map(PathBuf::from);
    paths.retain(|path| Some(path) != outer_site.as_ref());
    let library = &ours.shell_library;
    let mut changes = vec![
        (SITE_VARIABLE, with_hook.then(|| ours.site.into())),
        (LIBRARY_VARIABLE, with_hook.then(|| library.into())),
    ];
    let launcher = launcher_in(words).zip(preloading(library)).filter(|_| with_hook);
    if with_hook && !matches!(launcher, Some((Launcher::Shell, _))) {
        paths.insert(0, ours.site.into());
    }
    changes.extend(launcher.map(|(_, libraries)| (LD_PRELOAD, Some(libraries))));
    if paths != given
        && let Ok(joined) = env::join_paths(paths)
    {
        changes.push((PYTHONPATH, Some(joined).filter(|joined| !joined.is_empty())));
    }
    changes
}

/// `words` are the program and its arguments.
pub fn changes(folder: &RunFolder, words: &[OsString], parts: TracedParts) -> EnvironmentChanges {
    let TracedParts { with_cupti, with_uses, with_python } = parts;
    let cupti = match words.first().filter(|_| with_cupti) {
        Some(program) => env::join_paths(find_cupti(program)).unwrap_or_default(),
        None => CUPTI_OFF.into(),
    };
    let mut changes =
        vec![(FOLDER_VARIABLE, Some(folder.path().into())), (CUPTI_VARIABLE, Some(cupti))];
    let free = [INJECTION_VARIABLE, NVTX_VARIABLE].into_iter().filter(|it| !is_taken(it));
    changes.extend(free.map(|variable| (variable, Some(folder.path().join(LIBRARY_NAME).into()))));
    let shell_library = folder.path().join(SHELL_LIBRARY_NAME);
    changes.extend(for_python(
        &PythonPaths { site: folder.site(), shell_library },
        words,
        with_python,
    ));
    changes.push((NO_USES_VARIABLE, (!with_uses).then(|| "1".into())));
    changes
}

pub fn apply(
    changes: impl IntoIterator<Item = (&'static str, Option<OsString>)>,
    to: &mut Command,
) {
    for (name, value) in changes {
        match value {
            Some(value) => to.env(name, value),
            None => to.env_remove(name),
        };
    }
}

//! Finds CUPTI in pip's wheels, conda or a CUDA toolkit. The driver does not include it.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use gpumem_protocol::environment::CUPTI_NAMES;
use itertools::Itertools;

pub const INSTALL_ADVICE: &str = "install it with `pip install nvidia-cuda-cupti` (CUDA 13) \
    or `nvidia-cuda-cupti-cu12`, or name a copy in GPUMEM_CUPTI";
const IN_PACKAGES: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];
const IN_PREFIX: [&str; 5] =
    ["extras/CUPTI/lib64", "lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];

/// Lists the entries whose names begin with `start` in descending order, which favours later
/// versions.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let matching = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    matching.map(|entry| entry.path()).sorted().rev().collect()
}

/// Finds the file that runs for a program's name. Links are not followed, since a venv's Python is
/// one.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    if Path::new(program).components().count() > 1 {
        return std::path::absolute(program).ok();
    }
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Returns the installation prefix, which is the folder above the `bin` that holds a program.
fn prefix_of(program: &OsStr) -> Option<PathBuf> {
    Some(locate(program)?.parent()?.parent()?.into())
}

/// Explains a `CUptiResult` with which `cuptiSubscribe` failed.
pub fn explain_error(error: u64) -> String {
    let reason = match error {
        14 | 15 => "it could not start, as when it is newer than the driver",
        27 => "it does not support this system",
        33 => "it does not support this virtual GPU",
        35 => "this user may not profile the GPU",
        39 => return "another tool is using CUPTI".into(),
        40 => "the hypervisor does not allow profiling on this virtual GPU",
        41 => "tracing is not allowed under confidential computing",
        42 => "it does not support mining GPUs (CMP)",
        43 => "it does not support this MIG instance",
        44 => "it does not support SLI",
        45 => "it does not support this GPU under WSL",
        _ => return format!("CUPTI failed with error {error}"),
    };
    format!("CUPTI failed with error {error}: {reason}")
}

/// Lists the CUPTI libraries on this machine, with the likeliest to suit `program` first.
pub fn find_cupti(program: &OsStr) -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    if let Some(chosen) = variable("GPUMEM_CUPTI") {
        return vec![chosen];
    }
    let python = [
        prefix_of(program),
        variable("VIRTUAL_ENV"),
        variable("CONDA_PREFIX"),
        prefix_of("python3".as_ref()),
        variable("HOME").map(|home| home.join(".local")),
    ];
    let toolkits = [
        variable("CUDA_HOME"),
        variable("CUDA_PATH"),
        Some("/usr/local".into()),
        Some("/opt/cuda".into()),
        Some("/usr".into()),
    ];
    let versioned = entries("/usr/local".as_ref(), "cuda");
    let mut folders = Vec::new();
    for prefix in python.into_iter().chain(toolkits).flatten().chain(versioned) {
        for python in entries(&prefix.join("lib"), "python3") {
            for packages in ["site-packages", "dist-packages"] {
                folders.extend(IN_PACKAGES.map(|folder| python.join(packages).join(folder)));
            }
        }
        folders.extend(IN_PREFIX.map(|folder| prefix.join(folder)));
    }
    if let Some(paths) = env::var_os("LD_LIBRARY_PATH") {
        folders.extend(env::split_paths(&paths));
    }
    let paths = folders.iter().flat_map(|folder| CUPTI_NAMES.map(|name| folder.join(name)));
    paths.filter(|path| path.is_file()).unique().collect()
}

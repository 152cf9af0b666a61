//! Tells the files that a program is in the middle of saving from those that it keeps open as logs.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use procfs::process::{FDInfo, FDPermissions, FDTarget};

use super::tree::ProcessTree;

const LOG_ENDINGS: [&str; 8] = ["log", "out", "err", "txt", "csv", "jsonl", "wandb", "lock"];
const TENSORBOARD: &str = "tfevents";
const KERNELS_FILES: [&str; 2] = ["/proc", "/sys"];
/// A file that has not changed for so long, while the program trains, is merely open.
const IDLE: Duration = Duration::from_secs(10);
/// A file that grows by less than this many bytes in this time is a log by another name.
const TRICKLE: (u64, Duration) = (1 << 20, Duration::from_secs(60));

fn is_named_as_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.contains(TENSORBOARD)
        || name.rsplit('.').next().is_some_and(|it| LOG_ENDINGS.contains(&it))
}

/// What is appended to a file harms nothing that was there.
fn appends(pid: i32, descriptor: i32) -> bool {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).unwrap_or_default();
    let flags = info
        .lines()
        .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_APPEND != 0)
}

/// Returns the open file if it will outlast the program, which may be replacing its earlier
/// contents.
fn being_written(pid: i32, open: FDInfo) -> Option<(PathBuf, fs::Metadata)> {
    let can_write = open.mode().contains(FDPermissions::WRITE) && open.fd > libc::STDERR_FILENO;
    let FDTarget::Path(path) = open.target else { return None };
    if !can_write || is_named_as_log(&path) || KERNELS_FILES.iter().any(|it| path.starts_with(it)) {
        return None;
    }
    let file = fs::metadata(format!("/proc/{pid}/fd/{}", open.fd)).ok()?;
    (file.is_file() && file.nlink() > 0 && !appends(pid, open.fd)).then_some((path, file))
}

/// An open file's size and time when it was first seen or last changed much in size, used to tell a
/// checkpoint being saved from a slowly growing log.
struct SizeCheck {
    size: u64,
    time: Instant,
}

/// Watches the files that a trial run of `fit` has open for writing, to tell whether it is saving a
/// checkpoint.
#[derive(Default)]
pub struct CheckpointDetector(HashMap<PathBuf, SizeCheck>);

impl CheckpointDetector {
    /// Returns a file that the program is saving now, if any. A program that is not training may be
    /// waiting for a slow disk, so its files count for longer.
    pub fn current(&mut self, tree: &ProcessTree, is_training: bool) -> Option<PathBuf> {
        let descriptors = tree.processes().flat_map(|process| {
            process.fd().into_iter().flatten().flatten().map(move |open| (process.pid, open))
        });
        let open: HashMap<_, _> =
            descriptors.filter_map(|(pid, it)| being_written(pid, it)).collect();
        self.0.retain(|path, _| open.contains_key(path));
        let (least_growth, period) = TRICKLE;
        let saves = open.into_iter().filter(|(path, file)| {
            let now = || SizeCheck { size: file.len(), time: Instant::now() };
            let check = self.0.entry(path.clone()).or_insert_with(now);
            if file.len().abs_diff(check.size) >= least_growth {
                *check = now();
            }
            let unchanged =
                file.modified().ok().and_then(|it| it.elapsed().ok()).unwrap_or_default();
            match is_training {
                true => unchanged < IDLE && check.time.elapsed() < period,
                false => unchanged < period,
            }
        });
        saves.map(|(path, _)| path).min()
    }
}

//! Creates output files, and reads parts of a stored recording again.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use gpumem_core::store::Track;
use gpumem_core::store::recording::{Detail, EventBudget, StoredAt};

use crate::job::name;
use crate::progress::LoadProgress;

/// Creates an output file. An existing regular file is overwritten only with `force`; a device or a
/// pipe is always accepted.
pub fn create(path: &Path, force: bool) -> Result<File> {
    let is_special =
        path.metadata().is_ok_and(|existing| !existing.is_file() && !existing.is_dir());
    let created = if force || is_special { File::create(path) } else { File::create_new(path) };
    created.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            anyhow!("{} exists; choose another name, or pass --force", path.display())
        }
        _ => anyhow!("{}: {error}", path.display()),
    })
}

/// Reloads a track from its recording, with other events in memory.
pub fn read_again(
    stored_at: &StoredAt,
    budget: EventBudget,
    detail: Detail,
    progress: &LoadProgress,
) -> Result<Track> {
    let read = || {
        let file = progress.count(File::open(&stored_at.path)?);
        let track = stored_at.read(file, budget, detail)?;
        track.context("it is damaged there, or has been replaced; --whole reads past damage")
    };
    read().map_err(|problem| anyhow!("{}: {problem}", name(&stored_at.path)))
}

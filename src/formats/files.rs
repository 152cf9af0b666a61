//! Creates output files, and reads parts of a stored recording again.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use gpumem_core::model::EventId;
use gpumem_core::store::Track;
use gpumem_core::store::recording::{Budget, StoredAt};

use crate::job::name;
use crate::progress::Progress;

/// Never overwrites a file unasked. A device or a pipe is not a file to lose.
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

/// Reads a track from its file, with the events round `viewed` in detail.
pub fn read_again(
    stored_at: &StoredAt,
    budget: Budget,
    viewed: &[EventId],
    progress: &Progress,
) -> Result<Track> {
    let read = || {
        let file = progress.count(File::open(&stored_at.path)?);
        let track = stored_at.read(file, budget, viewed)?;
        track.context("it is damaged there, or has been replaced; --whole reads past damage")
    };
    read().map_err(|problem| anyhow!("{}: {problem}", name(&stored_at.path)))
}

//! Writes the file of `--record`, and keeps it under `--record-limit`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use gpumem_core::model::{Bytes, Record, text};
use gpumem_core::store::recording::Writer;

// These are fractions of `--record-limit`. At `FULL_SHARE` the file is abridged to
// `ABRIDGED_SHARE`; the headroom is for pending frames, checkpoints and the index. If it stays
// above `MAX_ABRIDGED_SHARE`, the limit is raised, or the file would be rewritten constantly.
const FULL_SHARE: f64 = 0.85;
const ABRIDGED_SHARE: f64 = 0.5;
const MAX_ABRIDGED_SHARE: f64 = 0.75;

/// A recording file that is being written, with its size limit.
struct OpenRecording {
    path: PathBuf,
    writer: Writer<File>,
    /// The value of `--record-limit`, raised if the file could not be kept under it.
    limit: Option<Bytes>,
    has_passed_limit: bool,
}

impl OpenRecording {
    fn write(mut self, records: &[Record]) -> io::Result<Self> {
        for record in records {
            self.writer.write(record)?;
            if let Some(limit) = self.limit
                && self.writer.length() >= limit.scaled(FULL_SHARE)
            {
                self.writer = self.writer.abridge(&self.path, limit.scaled(ABRIDGED_SHARE))?;
                // Exceed the limit rather than stop, because the end of a run matters most.
                if self.writer.length() > limit.scaled(MAX_ABRIDGED_SHARE) {
                    self.limit = Some(limit.max(self.writer.length() * 2));
                    self.has_passed_limit = true;
                }
            }
        }
        self.writer.flush()?;
        Ok(self)
    }
}

/// Writes the `--record` file incrementally, and finishes it on drop. The default value records
/// nothing.
///
/// After a panic or an error such as a full disk, what was written stays readable as a truncated
/// recording.
#[derive(Default)]
pub struct Recorder(Arc<Mutex<Option<OpenRecording>>>);

impl Recorder {
    /// `file` is open at `path`, which must be a plain file if there is a limit on its size.
    pub fn new(file: File, path: PathBuf, limit: Option<Bytes>) -> Result<Self> {
        let writer = Writer::new(file).with_context(|| path.display().to_string())?;
        let recording = OpenRecording { path, writer, limit, has_passed_limit: false };
        Ok(Self(Arc::new(Mutex::new(Some(recording)))))
    }

    fn recording(&self) -> MutexGuard<'_, Option<OpenRecording>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a handle to the same recording for another thread. Dropping either handle finishes
    /// it.
    pub fn shared(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    pub fn is_recording(&self) -> bool {
        self.recording().is_some()
    }

    /// Removes a recording that never got anything to record.
    pub fn discard(&mut self) {
        if let Some(OpenRecording { path, .. }) = self.recording().take()
            && path.is_file()
        {
            let _ = std::fs::remove_file(path);
        }
    }

    pub fn write(&self, records: &[Record]) -> Result<()> {
        // The recording is put back only on success, so an error stops it for good.
        let mut slot = self.recording();
        let Some(recording) = slot.take() else { return Ok(()) };
        let path = recording.path.clone();
        let stopped = |error| anyhow!("recording to {} has stopped: {error}", path.display());
        *slot = Some(recording.write(records).map_err(stopped)?);
        Ok(())
    }

    /// Writes the end marker.
    fn finish(&mut self) -> Result<()> {
        // The lock is held to the end, so that no other thread exits in the middle.
        let mut slot = self.recording();
        let Some(OpenRecording { path, writer, has_passed_limit, .. }) = slot.take() else {
            return Ok(());
        };
        let path = path.display();
        writer.finish().map_err(|error| {
            anyhow!("recording to {path} has stopped before its end marker: {error}")
        })?;
        ensure!(
            !has_passed_limit,
            "{path} is whole, but could not be kept under --record-limit: its stacks, steps and \
             live blocks alone take most of that"
        );
        Ok(())
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if !std::thread::panicking()
            && let Err(error) = self.finish()
        {
            let _ = writeln!(io::stderr(), "gpumem-tui: {}", text::clean(&error.to_string()));
        }
    }
}

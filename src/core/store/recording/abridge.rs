//! Shrinks a recording that has reached its size cap, while it is being written.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use tempfile::NamedTempFile;

use super::budget::EventBudget;
use super::in_place::{IndexedFile, if_suited};
use super::v2::index::FileEnding;
use super::whole::read_unfinished;
use super::writer::Writer;
use crate::model::Bytes;
use crate::store::history::History;

/// The size on disk of a training run's event, with its share of the checkpoints.
const USUAL_EVENT: Bytes = Bytes(24);
/// The most events to keep. The writer accepts none meanwhile, and this many take about a third of
/// a second to read and write.
const MAX_KEPT: usize = 1_000_000;
/// The fewest events to keep. With fewer, the kept parts would show next to nothing.
const MIN_KEPT: usize = 2048;

impl Writer<File> {
    fn read_back(&self, path: &Path, events: usize) -> io::Result<History> {
        let mut file = File::open(path)?;
        let mut opened = IndexedFile::indexed(&file, self.index().clone(), FileEnding::Growing);
        if let Some(history) = if_suited(opened.read(EventBudget::of(events), None))? {
            return Ok(history);
        }
        // The file has few events, but reading it still downsamples its samples.
        file.rewind()?;
        read_unfinished(file)
    }

    /// Replaces the file being written at `path` with one that has only the start, the peak, the
    /// first OOM and the end in detail, and continues writing that. It is no larger than `target`,
    /// unless its names and live objects take more. After an error the old file is intact.
    pub fn abridge(mut self, path: &Path, target: Bytes) -> io::Result<Self> {
        self.flush()?;
        // Resolving the path keeps a symbolic link from being replaced.
        let path = path.canonicalize()?;
        let mut events = ((target.0 / USUAL_EVENT.0) as usize).clamp(MIN_KEPT, MAX_KEPT);
        loop {
            let smaller = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            let mut writer = Self::new(smaller.as_file().try_clone()?)?;
            for record in self.read_back(&path, events)?.records() {
                writer.write(&record)?;
            }
            writer.flush()?;
            if writer.length() <= target || events == MIN_KEPT {
                smaller.as_file().set_permissions(path.metadata()?.permissions())?;
                smaller.persist(&path)?;
                return Ok(writer);
            }
            events = (events / 2).max(MIN_KEPT);
        }
    }
}

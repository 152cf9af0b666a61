//! Loads the source files that stack frames refer to, if they exist on this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpumem_analysis::query::SourceLocation;

use super::job::JobSlot;
use super::message::AppOutbox;

/// A cache of the source files that stack frames refer to, read in the background.
#[derive(Default)]
pub struct SourceFiles {
    /// Each file's lines. A file that cannot be read has none.
    lines: BTreeMap<String, Vec<String>>,
    /// The job that reads a file, keyed by its name.
    pub(super) reading: JobSlot<String, Option<String>>,
}

impl SourceFiles {
    /// Returns a frame's source line from the file as it is now, which may differ from when the
    /// program ran.
    pub fn line(&self, place: SourceLocation) -> Option<&str> {
        let line = self.lines.get(place.file)?.get((place.line as usize).checked_sub(1)?)?;
        Some(line.trim()).filter(|line| !line.is_empty())
    }

    /// Starts reading a file, unless it has been read already.
    pub(super) fn ask_for(&mut self, file: &str, outbox: &mut AppOutbox) {
        if !self.lines.contains_key(file) {
            let path = PathBuf::from(file);
            self.reading.start(file.into(), outbox, move |_| gpumem_formats::source_text(&path));
        }
    }

    pub(super) fn receive(&mut self, file: String, text: &str) {
        self.lines.insert(file, text.lines().map(Into::into).collect());
    }
}

//! The text of the files that stacks name, where they are at hand.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpumem_analysis::query::Place;

use super::job::JobSlot;
use super::outbox::Outbox;

/// The source files that have been asked for.
#[derive(Default)]
pub struct Sources {
    /// Each file's lines. One that cannot be read has none.
    lines: BTreeMap<String, Vec<String>>,
    /// The key is the file's name.
    pub(super) reading: JobSlot<String, Option<String>>,
}

impl Sources {
    /// As the file is now, which need not be as it was when the program ran.
    pub fn line(&self, place: Place) -> Option<&str> {
        let line = self.lines.get(place.file)?.get((place.line as usize).checked_sub(1)?)?;
        Some(line.trim()).filter(|line| !line.is_empty())
    }

    /// Each file is read once.
    pub(super) fn ask_for(&mut self, file: &str, outbox: &mut Outbox) {
        if !self.lines.contains_key(file) {
            let path = PathBuf::from(file);
            self.reading.start(file.into(), outbox, move |_| gpumem_formats::source_text(&path));
        }
    }

    pub(super) fn receive(&mut self, file: String, text: &str) {
        self.lines.insert(file, text.lines().map(Into::into).collect());
    }
}

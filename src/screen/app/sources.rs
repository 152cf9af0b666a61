//! The text of the files that stacks name, where they are at hand.

use std::collections::BTreeMap;

use gpumem_analysis::query::Place;

use super::message::Effect;
use super::outbox::Outbox;

/// Each file's lines. One that is being read, or cannot be, has none.
#[derive(Default)]
pub struct Sources(BTreeMap<String, Vec<String>>);

impl Sources {
    /// As the file is now, which need not be as it was when the program ran.
    pub fn line(&self, place: Place) -> Option<&str> {
        let line = self.0.get(place.file)?.get((place.line as usize).checked_sub(1)?)?;
        Some(line.trim()).filter(|line| !line.is_empty())
    }

    /// Each file is asked for once.
    pub(super) fn ask_for(&mut self, file: &str, outbox: &mut Outbox) {
        if !self.0.contains_key(file) {
            self.0.insert(file.into(), Vec::new());
            outbox.push(Effect::ReadSource(file.into()));
        }
    }

    pub(super) fn receive(&mut self, file: String, text: &str) {
        self.0.insert(file, text.lines().map(Into::into).collect());
    }
}

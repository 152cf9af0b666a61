//! Writes the scripts and pictures that the user saves, each on a thread of its own.

use std::io::Write;
use std::sync::mpsc;

use super::feed::ScreenSender;
use crate::app::{AppMessage, Notice, SaveRequest};

/// Writes files in the background, and can wait for unfinished writes, so that quitting cannot
/// truncate a file.
pub struct Saver {
    force: bool,
    /// Each save holds a clone of the sender while it writes.
    writing: (mpsc::Sender<()>, mpsc::Receiver<()>),
}

impl Saver {
    /// With `force`, a file is overwritten without asking.
    pub fn new(force: bool) -> Self {
        Self { force, writing: mpsc::channel() }
    }

    pub fn save(&self, saving: SaveRequest, text: String, screen: &ScreenSender) {
        let force = self.force || saving.may_overwrite;
        let writing = self.writing.0.clone();
        screen.spawn_low_priority(move || {
            let path = &saving.path;
            if !force && path.is_file() {
                return AppMessage::FileExists(saving);
            }
            // A pipe or a device may wait for its reader for ever, and must not hold up the exit.
            let _writing = (path.is_file() || !path.exists()).then_some(writing);
            let written = gpumem_formats::create(path, force)
                .and_then(|mut file| Ok(file.write_all(text.as_bytes())?));
            AppMessage::Notice(match written {
                Ok(()) => Notice { text: format!("Saved {}.", path.display()), is_problem: false },
                Err(problem) => Notice::problem(problem),
            })
        });
    }

    pub fn wait(&mut self) {
        let (sender, ended) = std::mem::replace(&mut self.writing, mpsc::channel());
        drop(sender);
        ended.recv().ok();
    }
}

//! The way back to a track's file, for events that were read only in outline.

use std::io::{self, Read, Seek};
use std::path::PathBuf;

use super::budget::Budget;
use super::in_place::{Focus, Opened, if_suited};
use super::v2::index::Ending;
use crate::store::track::Track;

#[derive(Clone, Debug, PartialEq)]
pub struct StoredAt {
    pub path: PathBuf,
    /// Its number in that file.
    pub track: u32,
}

impl StoredAt {
    /// The track again, with a budget to itself, and with detail round the events of these numbers
    /// too. `None` if the file is damaged there, or is no longer a recording with such a track.
    pub fn read(
        &self,
        file: impl Read + Seek,
        budget: Budget,
        numbers: &[u64],
    ) -> io::Result<Option<Track>> {
        let focus = Some(Focus { track: self.track, numbers });
        let opened = Opened::new(file, Ending::Cut);
        let history = if_suited(opened.and_then(|mut opened| opened.read(budget, focus)))?;
        let track = history.and_then(|history| history.tracks.into_iter().nth(self.track as usize));
        Ok(track.map(|mut track| {
            track.stored_at = (track.thinned > 0).then(|| self.clone());
            track
        }))
    }
}

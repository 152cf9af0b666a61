//! Loads evicted events from the recording that a track was read from.

use std::io::{self, Read, Seek};

use super::budget::Budget;
use super::in_place::{Focus, IndexedFile, if_suited};
use super::v2::index::Ending;
use crate::model::EventId;
use crate::store::track::{StoredAt, Track};

impl StoredAt {
    /// The track again, with a budget to itself, and with detail round the `viewed` positions too.
    /// `None` if the file is damaged there, or is no longer a recording with such a track.
    pub fn read(
        &self,
        file: impl Read + Seek,
        budget: Budget,
        viewed: &[EventId],
    ) -> io::Result<Option<Track>> {
        let focus = Some(Focus { track: self.track, viewed });
        let opened = IndexedFile::new(file, Ending::Cut);
        let history = if_suited(opened.and_then(|mut opened| opened.read(budget, focus)))?;
        let track = history.and_then(|history| history.tracks.into_iter().nth(self.track as usize));
        Ok(track.map(|mut track| {
            track.stored_at = (track.evicted > 0).then(|| self.clone());
            track
        }))
    }
}

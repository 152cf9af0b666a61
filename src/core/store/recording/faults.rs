//! The notes added to the tracks of a recording that could not be read in full.

use super::v2::decoder::UnknownCounts;
use crate::model::text;
use crate::store::history::History;

/// Why part of a recording could not be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReadFault {
    #[error("the recording is cut off: it was cut short, or is still being written")]
    Cut,
    #[error("the recording is damaged at byte {0}")]
    Damaged(u64),
    /// The decompressor failed with this message.
    #[error("{0}")]
    Unreadable(String),
    #[error("more bytes follow the end of the recording")]
    Trailing,
}

impl ReadFault {
    fn note(&self) -> String {
        match self {
            Self::Cut | Self::Unreadable(_) => format!("Read up to the last whole event: {self}."),
            Self::Damaged(_) => format!(
                "Events may be missing, up to the next checkpoint or else to the end: {self}."
            ),
            Self::Trailing => format!("Not all of the file was read: {self}."),
        }
    }
}

impl UnknownCounts {
    pub fn note(self) -> Option<String> {
        (self != Self::default()).then(|| {
            format!(
                "A newer gpumem-tui wrote this recording. This one skipped {}, \
                 and parts of {} more.",
                text::count(self.skipped, "record"),
                self.read_in_part
            )
        })
    }
}

/// Marks every track, since any of them may have had records in what was not read.
pub fn note_faults(history: &mut History, faults: &[ReadFault], unknown: UnknownCounts) {
    for track in &mut history.tracks {
        for fault in faults {
            track.info.is_cut_off = true;
            track.info.add_note(&fault.note());
        }
        if let Some(note) = unknown.note() {
            track.info.add_note(&note);
        }
    }
}

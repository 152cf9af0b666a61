//! Loads the source files that stack frames refer to, from the recording or from this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use gpumem_analysis::query::SourceLocation;
use gpumem_core::store::{History, Track};
use gpumem_formats::source::{self, SourceLookup, SourceProof, SourceQuery, SourceToken};
use itertools::Itertools;

use super::job::JobSlot;
use super::message::AppOutbox;

const TAB: &str = "    ";
/// An earlier time is no time of day, but counts from a start such as the machine's.
const EARLIEST_DATE: Duration = Duration::from_secs(1_000_000_000);

/// Where a source file's text comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceOrigin {
    Recording,
    Disk(PathBuf, SourceProof),
}

/// What can be shown of a source file.
pub enum SourceFile {
    Text {
        lines: Arc<[String]>,
        /// These are empty until the file has been highlighted.
        tokens: Vec<Vec<SourceToken>>,
        origin: SourceOrigin,
    },
    /// This says why there is no text.
    Unavailable(String),
}

/// A file's path, and its checksum as in `SourceQuery`. Two runs can have different versions.
type SourceKey = (String, Option<Option<u64>>);

fn key_of(track: &Track, file: &str) -> SourceKey {
    (file.into(), track.sources.get(file).map(|it| it.checksum))
}

fn with_text(text: &str, origin: SourceOrigin) -> SourceFile {
    let lines = source::lines(text).map(|line| line.replace('\t', TAB)).collect();
    SourceFile::Text { lines, tokens: Vec::new(), origin }
}

fn find(query: &SourceQuery, folders: &[PathBuf]) -> SourceFile {
    SourceFile::Unavailable(match query.find(folders) {
        SourceLookup::Found { path, text, proof } => {
            return with_text(&text, SourceOrigin::Disk(path, proof));
        }
        SourceLookup::Changed(_) if query.checksum == Some(None) => {
            "This file was written while the program ran, so its text is not shown.".into()
        }
        SourceLookup::Changed(path) => {
            format!("{} has changed since the run, so its text is not shown.", path.display())
        }
        SourceLookup::Missing => {
            format!("{} was not found. --source FOLDER names its checkout.", query.path)
        }
    })
}

/// A cache of the source files that stack frames refer to, read in the background.
#[derive(Default)]
pub struct SourceFiles {
    /// A file that is not where its stacks say is sought under these.
    pub folders: Vec<PathBuf>,
    files: BTreeMap<SourceKey, SourceFile>,
    pub(super) reading: JobSlot<SourceKey, SourceFile>,
    highlighting: JobSlot<SourceKey, Vec<Vec<SourceToken>>>,
    /// While this is set, the text of this machine's files is withheld.
    pub(super) withheld: Option<SourceFile>,
}

impl SourceFiles {
    /// Returns `None` while the file is being read.
    pub fn file(&self, track: &Track, file: &str) -> Option<&SourceFile> {
        let found = self.files.get(&key_of(track, file))?;
        let is_stored = matches!(found, SourceFile::Text { origin: SourceOrigin::Recording, .. });
        Some(self.withheld.as_ref().filter(|_| !is_stored).unwrap_or(found))
    }

    /// Returns whether files have been sought, and none has any text.
    pub fn are_all_unavailable(&self) -> bool {
        !self.files.is_empty()
            && self.files.values().all(|it| matches!(it, SourceFile::Unavailable(_)))
    }

    pub fn line(&self, track: &Track, place: SourceLocation) -> Option<&str> {
        let SourceFile::Text { lines, .. } = self.file(track, place.file)? else { return None };
        Some(lines.get((place.line as usize).checked_sub(1)?)?.trim())
            .filter(|line| !line.is_empty())
    }

    /// Starts reading a file, unless it has been read already.
    pub(super) fn ask_for(
        &mut self,
        history: &History,
        track: &Track,
        file: &str,
        outbox: &mut AppOutbox,
    ) {
        let key = key_of(track, file);
        if self.files.contains_key(&key) || self.reading.is_busy() {
            return;
        }
        if let Some(text) = key.1.flatten().and_then(|checksum| history.source_text(file, checksum))
        {
            self.files.insert(key, with_text(text, SourceOrigin::Recording));
            return;
        }
        let names = &track.names;
        let frames = names
            .stacks()
            .iter()
            .map(|node| node.frame)
            .filter(|it| it.line > 0 && names.text(it.file) == file);
        let ended =
            Some(Duration::from_nanos(track.period().end.0)).filter(|&it| it > EARLIEST_DATE);
        let query = SourceQuery {
            path: file.into(),
            checksum: key.1,
            frames: frames.unique().map(|it| (names.text(it.function).into(), it.line)).collect(),
            run_ended: ended.and_then(|it| UNIX_EPOCH.checked_add(it)),
        };
        let folders = self.folders.clone();
        self.reading.start(key, outbox, move |_| find(&query, &folders));
    }

    /// Starts highlighting a file that has been read, in place of any other.
    pub(super) fn ask_for_colours(&mut self, track: &Track, file: &str, outbox: &mut AppOutbox) {
        let key = key_of(track, file);
        let Some(SourceFile::Text { lines, tokens, .. }) = self.files.get(&key) else { return };
        if tokens.len() < lines.len() {
            if self.highlighting.running().is_some_and(|running| *running != key) {
                self.highlighting.cancel();
            }
            let (lines, path) = (Arc::clone(lines), key.0.clone());
            self.highlighting
                .start(key, outbox, move |progress| source::highlight(&path, &lines, progress));
        }
    }

    pub(super) fn collect(&mut self) {
        self.files.extend(self.reading.take());
        if let Some((key, highlighted)) = self.highlighting.take()
            && let Some(SourceFile::Text { tokens, .. }) = self.files.get_mut(&key)
        {
            *tokens = highlighted;
        }
    }
}

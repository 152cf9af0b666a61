//! Reads recordings that are still growing, for `open --follow`.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use gpumem_core::model::{Record, RecordEntry, TrackInfo};
use gpumem_core::store::History;
use gpumem_core::store::recording::{self, EventBudget, MAGIC, Reader};
use itertools::Itertools;
use same_file::Handle;

use crate::job;

/// How long to sleep when no file has new data. It equals the screen's frame interval under heavy
/// load.
const IDLE_SLEEP: Duration = Duration::from_millis(40);
/// How often to check for new and replaced files. Each check costs a shared file system a few
/// requests per file.
const RESCAN_INTERVAL: Duration = Duration::from_secs(1);
/// How many bytes identify a recording. This many always include times, addresses or a checksum,
/// which no other recording has at the same offset.
const FINGERPRINT_LEN: u64 = 64;
/// How many of a file's existing records are sent in one update.
const BATCH: usize = 16_384;

fn bytes_at(mut file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(FINGERPRINT_LEN).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file's handle and last bytes, used to tell a file that only grew from one that was replaced or
/// overwritten.
struct FileFingerprint {
    handle: Handle,
    /// The file's last bytes at the time of the check. They start at `offset`.
    tail: Vec<u8>,
    offset: u64,
}

impl FileFingerprint {
    fn of(file: File) -> io::Result<Self> {
        let offset = file.metadata()?.len().saturating_sub(FINGERPRINT_LEN);
        Ok(Self { tail: bytes_at(&file, offset)?, offset, handle: Handle::from_file(file)? })
    }

    fn has_grown_from(&self, earlier: &Self) -> bool {
        let there = bytes_at(self.handle.as_file(), earlier.offset);
        self.handle == earlier.handle && there.is_ok_and(|bytes| bytes.starts_with(&earlier.tail))
    }
}

/// Maps one recording's `Track` numbers to those of the combined history, since each file counts
/// from 0.
#[derive(Default)]
struct TrackRenumbering {
    /// The combined number of each of the file's tracks.
    combined: Vec<u32>,
    /// The latest info of the file's first track, which carries the note about skipped records.
    first_info: Option<Box<TrackInfo>>,
}

impl TrackRenumbering {
    /// Gives a record its combined track number. `tracks` is the number of tracks in all files so
    /// far.
    fn renumber(&mut self, record: Record, tracks: &mut u32) -> Record {
        if let RecordEntry::Info(info) = &record.entry {
            if record.track as usize == self.combined.len() {
                self.combined.push(*tracks);
                *tracks += 1;
            }
            if record.track == 0 {
                self.first_info = Some(info.clone());
            }
        }
        let track = self.combined.get(record.track as usize).copied().unwrap_or(u32::MAX);
        Record { track, ..record }
    }
}

/// One growing recording and its open reader.
struct FollowedFile {
    path: PathBuf,
    /// `None` for a pipe.
    fingerprint: Option<FileFingerprint>,
    reader: Reader<File>,
    renumbering: TrackRenumbering,
    /// A damaged file is no longer read, only watched for replacement.
    is_damaged: bool,
}

impl FollowedFile {
    /// Opens a recording, and also returns the history that a long file already contains.
    fn open(path: &Path, budget: EventBudget) -> io::Result<(Self, History)> {
        let file = File::open(path)?;
        let (fingerprint, (history, reader)) = if file.metadata()?.is_file() {
            let fingerprint = FileFingerprint::of(File::open(path)?)?;
            (Some(fingerprint), recording::catch_up(file, budget)?)
        } else {
            (None, (History::default(), Reader::new(file)))
        };
        let renumbering = TrackRenumbering::default();
        let file = Self { path: path.into(), fingerprint, reader, renumbering, is_damaged: false };
        Ok((file, history))
    }

    /// Whether the file was replaced since the last check, by a restarted job or by
    /// `--record-limit`. A deleted file does not count.
    fn is_replaced(&mut self) -> bool {
        let Some(earlier) = &mut self.fingerprint else { return false };
        let Ok(now) = File::open(&self.path).and_then(FileFingerprint::of) else { return false };
        let is_replaced = !now.has_grown_from(earlier);
        *earlier = now;
        is_replaced
    }

    /// Appends the next frame's records, and returns whether a frame was available.
    fn read_frame(&mut self, tracks: &mut u32, records: &mut Vec<Record>) -> io::Result<bool> {
        let numbers = &mut self.renumbering;
        let has_frame =
            self.reader.next_frame(&mut |record| records.push(numbers.renumber(record, tracks)))?;
        if has_frame
            && let Some(note) = self.reader.unknown().note()
            && let Some(mut info) = numbers.first_info.clone()
        {
            info.notes.push(note);
            records.push(Record { track: numbers.combined[0], entry: RecordEntry::Info(info) });
        }
        Ok(has_frame)
    }
}

/// A change in the recordings that `open --follow` is reading.
pub enum FollowUpdate {
    Records(Vec<Record>),
    /// A file was written anew, so the records of all the files will come again.
    Replaced,
    /// One of several files cannot be read any further. The message says which, and why.
    Damaged(String),
}

/// Reads a set of growing recordings, like `tail -f`, and merges them into one `History`.
pub struct RecordingFollower {
    /// The files, folders and glob patterns from the command line.
    paths: Vec<PathBuf>,
    files: Vec<FollowedFile>,
    tracks: u32,
}

fn problem(path: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}: {error}", path.display())
}

impl RecordingFollower {
    /// Checks that each explicitly named file exists. Files in a folder or matching a pattern may
    /// appear later.
    pub fn new(paths: Vec<PathBuf>) -> Result<Self> {
        for path in paths.iter().filter(|path| !job::is_dir_or_glob(path)) {
            path.metadata().map_err(|error| problem(path, error))?;
        }
        Ok(Self { paths, files: Vec::new(), tracks: 0 })
    }

    fn list_files(&self) -> Result<Vec<PathBuf>> {
        let is_recording = |path: &PathBuf| {
            let head = File::open(path).and_then(|file| bytes_at(&file, 0));
            head.is_ok_and(|head| head.starts_with(MAGIC))
        };
        let is_known = |file: &PathBuf| self.files.iter().any(|known| known.path == *file);
        let mut listed = Vec::new();
        for path in &self.paths {
            if job::is_dir_or_glob(path) {
                let files = job::matches(path).map_err(|error| problem(path, error))?;
                listed.extend(files.into_iter().filter(|it| is_known(it) || is_recording(it)));
            } else if path.exists() {
                listed.push(path.clone());
            }
        }
        Ok(listed.into_iter().unique().collect())
    }

    /// Opens any new files. If one was replaced, reopens all of them.
    fn rescan(&mut self, send: &dyn Fn(FollowUpdate) -> bool) -> Result<()> {
        if self.files.iter_mut().any(FollowedFile::is_replaced) {
            self.start_over(send);
        }
        let mut listed = self.list_files()?;
        let budget = EventBudget::USUAL.shared_by(listed.len());
        listed.retain(|path| self.files.iter().all(|known| known.path != *path));
        for path in listed {
            let (mut file, so_far) = match FollowedFile::open(&path, budget) {
                Ok(opened) => opened,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(problem(&path, error)),
            };
            let records =
                so_far.records().map(|it| file.renumbering.renumber(it, &mut self.tracks));
            for batch in &records.chunks(BATCH) {
                send(FollowUpdate::Records(batch.collect()));
            }
            self.files.push(file);
        }
        Ok(())
    }

    fn start_over(&mut self, send: &dyn Fn(FollowUpdate) -> bool) {
        self.files.clear();
        self.tracks = 0;
        send(FollowUpdate::Replaced);
    }

    /// Reads one frame from each file that has one. Returns `None` if none has.
    fn read_round(&mut self, send: &dyn Fn(FollowUpdate) -> bool) -> Result<Option<Vec<Record>>> {
        let mut records = Vec::new();
        let mut has_read = false;
        for file in self.files.iter_mut().filter(|file| !file.is_damaged) {
            match file.read_frame(&mut self.tracks, &mut records) {
                Ok(has_frame) => has_read |= has_frame,
                // Overwriting a file in place looks like damage to its reader.
                Err(_) if file.is_replaced() => {
                    self.start_over(send);
                    return Ok(None);
                }
                Err(error) if self.paths == [file.path.as_path()] => {
                    return Err(problem(&file.path, error));
                }
                // The other ranks are still worth watching.
                Err(error) => {
                    file.is_damaged = true;
                    let text =
                        format!("{}. It is followed no further.", problem(&file.path, error));
                    send(FollowUpdate::Damaged(text));
                }
            }
        }
        Ok(has_read.then_some(records))
    }

    /// Reads until `send` returns false.
    pub fn run(mut self, send: &dyn Fn(FollowUpdate) -> bool) -> Result<()> {
        let mut rescan_at = Instant::now();
        loop {
            if Instant::now() >= rescan_at {
                self.rescan(send)?;
                rescan_at = Instant::now() + RESCAN_INTERVAL;
            }
            match self.read_round(send)? {
                None => std::thread::sleep(IDLE_SLEEP),
                Some(records) if records.is_empty() => {}
                Some(records) => {
                    if !send(FollowUpdate::Records(records)) {
                        return Ok(());
                    }
                }
            }
        }
    }
}

//! Writes a recording in the current version, with its summaries, checkpoints and index.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::layout::{self, LARGEST_FRAME, MAX_TRACKS};
use super::summarizer::Summarizer;
use super::summary::Summary;
use super::v2::figures::TrackCounters;
use super::v2::frame::{self, FrameKind};
use super::v2::index::Index;
use super::v2::payload::Payload;
use super::v2::records::{self, Tag};
use super::v2::stored::Stored;
use crate::model::{Bytes, Record, RecordEntry, Time};

/// A frame ends once it has this many bytes, at which its header is negligible and it still fits in
/// a CPU cache.
const FRAME_TARGET: usize = 1 << 16;

/// How many events a recording's writer puts between two summaries, and between two rounds of
/// checkpoints.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    pub summary: u64,
    pub min_stretch: usize,
    /// A stretch has at least this many events for each record in the checkpoints that end it.
    pub per_member: usize,
}

impl Spacing {
    /// A summary takes the room of about five events and a member that of less than two, so the
    /// summaries add 0.1% to a file and the checkpoints at most 3%.
    const USUAL: Self = Self { summary: Summary::MOST_EVENTS, min_stretch: 16_384, per_member: 64 };
}

/// The destination of a recording, with the bytes that are not yet written and the index so far.
struct FrameOutput<W> {
    output: W,
    unwritten: Vec<u8>,
    index: Index,
}

impl<W: Write> FrameOutput<W> {
    fn add(&mut self, kind: FrameKind, payload: &[u8]) -> io::Result<()> {
        if payload.len() > LARGEST_FRAME {
            return Err(io::Error::other("a record is too large for a recording"));
        }
        let start = self.index.end;
        frame::encode(kind as u8, payload, start, &mut self.unwritten);
        self.index.add(kind as u8, start..start + (frame::HEADER + payload.len()) as u64);
        Ok(())
    }

    /// Makes a frame of the payload's records, if it has any.
    fn take(&mut self, kind: FrameKind, payload: &mut Payload) -> io::Result<()> {
        if !payload.bytes().is_empty() {
            self.add(kind, payload.bytes())?;
            payload.clear();
        }
        Ok(())
    }

    fn write_if_full(&mut self, kind: FrameKind, payload: &mut Payload) -> io::Result<()> {
        if payload.bytes().len() >= FRAME_TARGET {
            self.take(kind, payload)?;
            self.write()?;
        }
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let written = self.output.write_all(&self.unwritten).and_then(|()| self.output.flush());
        self.unwritten.clear();
        written
    }
}

/// Writes records to a recording, holding in memory only the live objects and the index. After an
/// error it must not be used again. Without `finish`, what it has flushed reads as a truncated
/// file.
pub struct Writer<W: Write> {
    frames: FrameOutput<W>,
    tables: Payload,
    events: Payload,
    tracks: Vec<Summarizer>,
    spacing: Spacing,
    /// The tracks that have had events in this stretch.
    changed: BTreeSet<u32>,
    events_in_stretch: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> io::Result<Self> {
        Self::spaced(output, Spacing::USUAL)
    }

    pub(super) fn spaced(mut output: W, spacing: Spacing) -> io::Result<Self> {
        output.write_all(&layout::header())?;
        let index = Index { end: layout::HEADER as u64, ..Index::default() };
        Ok(Self {
            frames: FrameOutput { output, unwritten: Vec::new(), index },
            tables: Payload::default(),
            events: Payload::default(),
            tracks: Vec::new(),
            spacing,
            changed: BTreeSet::new(),
            events_in_stretch: 0,
        })
    }

    /// Adds a record. As in a history, one for a track that was never opened is ignored.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let Record { track: number, entry } = record;
        if *number as usize == self.tracks.len() && matches!(entry, RecordEntry::Info(_)) {
            if *number == MAX_TRACKS {
                let problem = format!("a recording holds at most {MAX_TRACKS} tracks");
                return Err(io::Error::other(problem));
            }
            self.tracks.push(Summarizer::default());
        }
        let mut track = self.tracks.get_mut(*number as usize);
        if track.is_none()
            && !matches!(
                entry,
                RecordEntry::Inventory(_)
                    | RecordEntry::Output(_)
                    | RecordEntry::Exit(_)
                    | RecordEntry::Stop(_)
            )
        {
            return Ok(());
        }
        let payload = if is_in_tables(entry) { &mut self.tables } else { &mut self.events };
        let position = track.as_ref().map_or(0, |track| track.position as u64);
        payload.select_track(records::Track { number: *number, position })?;
        let name = track.as_mut().and_then(|track| track.number(entry));
        payload.put_entry(entry, name.unwrap_or(0))?;

        if let Some(track) = track
            && track.follow(entry)
        {
            let is_due =
                track.summary.as_ref().is_some_and(|all| all.events >= self.spacing.summary);
            self.changed.insert(*number);
            if is_due {
                self.put_summary(*number)?;
            }
        }
        if matches!(entry, RecordEntry::Event(_)) {
            self.events_in_stretch += 1;
            if self.is_stretch_due() {
                self.end_stretch()?;
            }
        }
        if self.tables.bytes().len().max(self.events.bytes().len()) >= FRAME_TARGET {
            self.flush()?;
        }
        Ok(())
    }

    /// Ends the frames, in one write. The tables go first, since events use their names.
    pub fn flush(&mut self) -> io::Result<()> {
        self.frames.take(FrameKind::Tables, &mut self.tables)?;
        self.frames.take(FrameKind::Events, &mut self.events)?;
        self.frames.write()
    }

    /// Returns the index of the frames written so far.
    pub(super) fn index(&self) -> &Index {
        &self.frames.index
    }

    /// Returns the length of the file so far.
    pub fn length(&self) -> Bytes {
        Bytes(self.frames.index.end)
    }

    /// Writes the index and the end marker.
    pub fn finish(mut self) -> io::Result<()> {
        self.summarise_changed()?;
        let start = self.frames.index.end;
        let mut payload = Payload::default();
        for run in self.frames.index.runs() {
            payload.put(Tag::Run, run)?;
            self.frames.write_if_full(FrameKind::Index, &mut payload)?;
        }
        self.frames.take(FrameKind::Index, &mut payload)?;
        self.frames.add(FrameKind::End, &start.to_le_bytes())?;
        self.frames.write()
    }

    fn put_summary(&mut self, number: u32) -> io::Result<()> {
        let track = &mut self.tracks[number as usize];
        let Some(summary) = track.summary.take() else { return Ok(()) };
        let summary = Summary { stretch: self.frames.index.checkpoints.len() as u64, ..summary };
        self.tables.select_track(records::Track { number, position: track.position as u64 })?;
        self.tables.put_summary(&summary)
    }

    /// Flushes the stretch's last events and summaries, and gives the tracks that it had.
    fn summarise_changed(&mut self) -> io::Result<BTreeSet<u32>> {
        let changed = std::mem::take(&mut self.changed);
        for &number in &changed {
            self.put_summary(number)?;
            if self.tables.bytes().len() >= FRAME_TARGET {
                self.flush()?;
            }
        }
        self.flush()?;
        Ok(changed)
    }

    fn is_stretch_due(&self) -> bool {
        if !self.events_in_stretch.is_multiple_of(self.spacing.min_stretch) {
            return false;
        }
        let mut tracks = self.changed.iter().map(|&number| &self.tracks[number as usize]);
        let members: usize = tracks.clone().map(Summarizer::live_count).sum();
        self.events_in_stretch >= members * self.spacing.per_member
            && tracks.all(Summarizer::is_whole)
    }

    fn end_stretch(&mut self) -> io::Result<()> {
        let mut payload = Payload::default();
        for number in self.summarise_changed()? {
            self.put_checkpoint(number, &mut payload)?;
        }
        self.events_in_stretch = 0;
        self.frames.take(FrameKind::Checkpoints, &mut payload)?;
        self.frames.write()
    }

    fn put_checkpoint(&mut self, number: u32, payload: &mut Payload) -> io::Result<()> {
        let summarizer = &self.tracks[number as usize];
        let track = records::Track { number, position: summarizer.position as u64 };
        let checkpoint = summarizer.checkpoint();
        let mut make_room = |payload: &mut Payload| {
            self.frames.write_if_full(FrameKind::Checkpoints, payload)?;
            payload.select_track(track)
        };
        for change in &checkpoint.state {
            make_room(payload)?;
            payload.put_event(Time(0), change)?;
        }
        for (id, annotation) in &checkpoint.annotations {
            make_room(payload)?;
            payload.put_annotation(*id, annotation)?;
        }
        make_room(payload)?;
        let stored = records::Checkpoint {
            time: checkpoint.time.0,
            members: (checkpoint.state.len() + checkpoint.annotations.len()) as u64,
            counts: TrackCounters::of(&checkpoint.counts),
        };
        payload.put(Tag::Checkpoint, stored)
    }
}

fn is_in_tables(entry: &RecordEntry) -> bool {
    match entry {
        RecordEntry::Info(_)
        | RecordEntry::Symbol(_)
        | RecordEntry::Stack(_)
        | RecordEntry::Origin(_)
        | RecordEntry::Source(_)
        | RecordEntry::Sample(_)
        | RecordEntry::Inventory(_) => true,
        RecordEntry::Event(_)
        | RecordEntry::Annotation(..)
        | RecordEntry::Evicted(..)
        | RecordEntry::Output(_)
        | RecordEntry::Exit(_)
        | RecordEntry::Stop(_) => false,
    }
}

//! Turns frames into records. It follows each track's position, so that after missing events it
//! passes on none until a checkpoint has restated the track.

use super::body::BodyReader;
use super::figures::TrackCounters;
use super::frame::FrameKind;
use super::records::{self, DeltaBase, SMALLEST_NAME, Tag};
use super::tracks::{Exit, Origin, StackNode};
use crate::model::{
    self, Language, ObjectId, Record, RecordEntry, StackFrame, StackId, Symbol, Time,
};
use crate::store::recording::layout::MAX_TRACKS;
use crate::store::recording::summary::{Checkpoint, Summary};

/// The most blank names that replace lost ones. A few bytes of gzip can unpack to any amount of
/// damage, which must not cost unbounded memory.
const MAX_LOST_NAMES: u64 = 1 << 20;

/// The records, summaries and checkpoints that have been decoded from a recording.
#[derive(Default)]
pub struct Decoded {
    pub records: Vec<Record>,
    /// The summaries, each with its track number.
    pub summaries: Vec<(u32, Summary)>,
    pub resumptions: Vec<Resumption>,
}

/// A checkpoint from which a recording's reader resumes after events that were skipped or lost.
pub struct Resumption {
    pub track: u32,
    /// How many events the track had before the checkpoint.
    pub position: u64,
    /// How many of those events were skipped or lost since the last one that was decoded.
    pub missed: u64,
    pub checkpoint: Checkpoint,
}

/// Counts the records in a recording that a later release wrote and this one cannot fully
/// interpret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnknownCounts {
    /// The number of records and frames that were skipped whole.
    pub skipped: u64,
    /// The number of records that had extra fields or an unknown code.
    pub read_in_part: u64,
}

/// How many events and interned names of one process on one GPU have been decoded.
#[derive(Default)]
struct TrackProgress {
    events: u64,
    symbols: u32,
    stacks: u32,
    origins: u32,
}

/// Decodes the bytes of a version 2 recording into `Record`s.
#[derive(Default)]
pub struct Decoder {
    pub unknown: UnknownCounts,
    /// Whether any record was held back because others before it are missing.
    pub has_missed: bool,
    tracks: Vec<TrackProgress>,
    track: records::Track,
    previous: DeltaBase,
    /// The part of the current track's checkpoint that has been read so far.
    checkpoint: Checkpoint,
    /// How many names the damaged bytes could have held. It bounds the blanks that replace them.
    lost_names: u64,
}

impl Decoder {
    pub fn note_damage(&mut self, bytes: u64) {
        self.lost_names = (self.lost_names + bytes / SMALLEST_NAME).min(MAX_LOST_NAMES);
        self.checkpoint = Checkpoint::default();
    }

    /// Decodes the records of the tracks that are `wanted`. `None` means that it stopped at one
    /// that is cut or unreadable.
    pub fn decode(
        &mut self,
        kind: u8,
        mut payload: &[u8],
        wanted: impl Fn(u32) -> bool,
        output: &mut Decoded,
    ) -> Option<()> {
        let kind = match FrameKind::from_repr(kind) {
            Some(FrameKind::Index | FrameKind::End) => return Some(()),
            Some(kind) => kind,
            None => {
                self.unknown.skipped += 1;
                return Some(());
            }
        };
        let mut is_reading = false;
        while !payload.is_empty() {
            let (tag, body) = records::take(&mut payload)?;
            let mut body = BodyReader::new(body);
            match Tag::from_repr(tag) {
                Some(Tag::Track) => {
                    let track: records::Track = body.take()?;
                    self.select_track(track);
                    is_reading = wanted(track.number) && self.follows_on(kind);
                }
                _ if !is_reading => continue,
                None => {
                    self.unknown.skipped += 1;
                    continue;
                }
                Some(tag) if kind == FrameKind::Tables => self.table(tag, &mut body, output)?,
                Some(tag) if kind == FrameKind::Events => self.event(tag, &mut body, output)?,
                Some(tag) => self.member(tag, &mut body, output)?,
            }
            if body.has_unknown() {
                self.unknown.read_in_part += 1;
            }
        }
        Some(())
    }

    fn select_track(&mut self, track: records::Track) {
        if self.track != track {
            self.checkpoint = Checkpoint::default();
        }
        self.track = track;
        self.previous = DeltaBase::default();
    }

    /// Returns whether the current track's records in a frame of this kind follow on from those
    /// read.
    fn follows_on(&mut self, kind: FrameKind) -> bool {
        let passed = self.tracks.get(self.track.number as usize).map_or(0, |passed| passed.events);
        match kind {
            FrameKind::Events => {
                self.has_missed |= self.track.position != passed;
                self.track.position == passed
            }
            FrameKind::Checkpoints => self.track.position > passed,
            _ => true,
        }
    }

    #[inline]
    fn event(&mut self, tag: Tag, body: &mut BodyReader, output: &mut Decoded) -> Option<()> {
        let track = self.track.number;
        let entry = match tag {
            Tag::Annotation => {
                RecordEntry::Annotation(ObjectId(body.take()?), body.annotation()?.into())
            }
            Tag::Evicted => {
                RecordEntry::Evicted(body.take()?, body.read::<TrackCounters, _>()?.into())
            }
            Tag::Output => RecordEntry::Output(body.take::<&[u8]>()?.into()),
            Tag::Stop => RecordEntry::Stop(body.take()?),
            Tag::Exit => RecordEntry::Exit(body.read::<Exit, _>()?),
            _ => {
                let event = body.event(tag, &mut self.previous)?;
                if let Some(passed) = self.tracks.get_mut(track as usize) {
                    passed.events = passed.events.saturating_add(1);
                }
                RecordEntry::Event(event)
            }
        };
        output.records.push(Record { track, entry });
        Some(())
    }

    fn table(&mut self, tag: Tag, body: &mut BodyReader, output: &mut Decoded) -> Option<()> {
        let track = self.track.number;
        let entry = match tag {
            Tag::Info if track < MAX_TRACKS => {
                let info = body.info()?;
                if track as usize == self.tracks.len() {
                    self.tracks.push(TrackProgress::default());
                }
                RecordEntry::Info(info.into())
            }
            Tag::Symbol | Tag::Stack | Tag::Origin => return self.name(tag, body, output),
            Tag::Source => {
                let (path, checksum, text) = body.take()?;
                let variables = body.take().unwrap_or_default();
                RecordEntry::Source(
                    model::RecordedSource { path, checksum, text, variables }.into(),
                )
            }
            Tag::Sample => RecordEntry::Sample(body.sample()?.into()),
            Tag::Inventory => RecordEntry::Inventory(body.inventory()?.into()),
            Tag::Summary => {
                output.summaries.push((track, body.summary()?));
                return Some(());
            }
            _ => return None,
        };
        output.records.push(Record { track, entry });
        Some(())
    }

    /// Passes on a name, after blanks for any that were lost before it.
    fn name(&mut self, tag: Tag, body: &mut BodyReader, output: &mut Decoded) -> Option<()> {
        let track = self.track.number;
        let number: u32 = body.take()?;
        let entry = match tag {
            Tag::Symbol => RecordEntry::Symbol(body.take::<&str>()?.into()),
            Tag::Stack => RecordEntry::Stack(body.read::<StackNode, _>()?),
            _ => RecordEntry::Origin(body.read::<Origin, _>()?),
        };
        let Some(passed) = self.tracks.get_mut(track as usize) else { return Some(()) };
        let (count, blank) = match tag {
            Tag::Symbol => (&mut passed.symbols, RecordEntry::Symbol("".into())),
            Tag::Stack => (&mut passed.stacks, RecordEntry::Stack(BLANK_STACK)),
            _ => (&mut passed.origins, RecordEntry::Origin(model::Origin::default())),
        };
        let missing = u64::from(number).checked_sub(u64::from(*count) + 1);
        let Some(missing) = missing.filter(|&missing| missing <= self.lost_names) else {
            self.has_missed = true;
            return Some(());
        };
        self.lost_names -= missing;
        *count = number;
        let blank = Record { track, entry: blank };
        output.records.extend(std::iter::repeat_n(blank, missing as usize));
        output.records.push(Record { track, entry });
        Some(())
    }

    fn member(&mut self, tag: Tag, body: &mut BodyReader, output: &mut Decoded) -> Option<()> {
        match tag {
            Tag::Put | Tag::Pool => {
                self.checkpoint.state.push(body.event(tag, &mut self.previous)?.change);
            }
            Tag::Annotation => {
                let id = ObjectId(body.take()?);
                self.checkpoint.annotations.push((id, body.annotation()?));
            }
            Tag::Checkpoint => {
                let stored: records::Checkpoint = body.take()?;
                let checkpoint = Checkpoint {
                    time: Time(stored.time),
                    counts: body.convert(stored.counts),
                    ..std::mem::take(&mut self.checkpoint)
                };
                if (checkpoint.state.len() + checkpoint.annotations.len()) as u64 == stored.members
                {
                    self.resume(checkpoint, output);
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn resume(&mut self, checkpoint: Checkpoint, output: &mut Decoded) {
        let records::Track { number, position } = self.track;
        let Some(passed) = self.tracks.get_mut(number as usize) else { return };
        let missed = position - std::mem::replace(&mut passed.events, position);
        output.resumptions.push(Resumption { track: number, position, missed, checkpoint });
    }
}

/// The placeholder for a stack node that was lost to damage.
const BLANK_STACK: model::StackNode = model::StackNode {
    caller: StackId(0),
    frame: StackFrame { language: Language::Native, function: Symbol(0), file: Symbol(0), line: 0 },
};

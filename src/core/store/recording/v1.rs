//! Reads the records of version 1. The stored types here and in v1/ are frozen, since files depend
//! on each name and position. When the model changes, only the conversions follow it.

mod details;
mod texts;

use std::num::NonZeroU32;

use serde::Deserialize;

use super::layout::MAX_TRACKS;
use super::v2::details::Transfer;
use super::v2::figures::{GpuInventory, Sample, TotalsRange};
use super::v2::records::Put;
use super::v2::stored::{Codes, Stored as _};
use crate::model::{
    self, Change, Event, FastMap, Language, ObjectId, Origin, OriginId, ProcessExit, Record,
    RecordEntry, StackFrame, Symbol, Time,
};
use crate::store::stacks::StackInterner;

/// The size of a frame's header, which has the payload's length and its CRC-32.
pub const FRAME_HEADER: usize = 8;

/// A record in a version 1 recording. It is encoded by postcard, which stores variants by position.
/// The rare records with many fields hold JSON.
#[derive(Deserialize)]
enum Stored<'a> {
    /// The records that follow belong to this track.
    Track(u32),
    /// The events that follow happened this much later, modulo 2⁶⁴.
    /// Each frame starts at track 0 and time 0.
    Later(u64),
    Info(&'a str),
    Symbol(&'a str),
    /// The call, then each frame's function, file and line, innermost first.
    Origin(u32, Vec<(u32, u32, u32)>),
    Put(NonZeroU32, Put),
    Remove(NonZeroU32),
    Pool(&'a str),
    PoolGone(u32),
    Transfer(Transfer),
    Oom(&'a str),
    Step(&'a str),
    Gap(Option<u64>),
    Baseline(u32),
    Outline(&'a str),
    Sample(&'a str),
    Inventory(&'a str),
    Output(&'a [u8]),
    /// A wait status.
    Exit(i32),
}

/// The state needed to turn a version 1 recording's lists of stack frames into a prefix tree, for
/// one process on one GPU.
#[derive(Default)]
struct TrackStacks {
    /// For each symbol, the language of a file of that name.
    languages: Vec<Language>,
    stacks: StackInterner,
}

impl TrackStacks {
    fn frame(&self, (function, file, line): (u32, u32, u32)) -> StackFrame {
        // Symbols count from 1, and 0 is the empty name.
        let known = file.checked_sub(1).and_then(|index| self.languages.get(index as usize));
        let language = known.copied().unwrap_or_else(|| Language::of_file(""));
        StackFrame { language, function: Symbol(function), file: Symbol(file), line }
    }
}

/// Decodes the bytes of a version 1 recording into `Record`s.
#[derive(Default)]
pub struct Decoder {
    tracks: FastMap<u32, TrackStacks>,
}

impl Decoder {
    /// Appends a frame's records. `None` means that it stopped at an unreadable one.
    pub fn decode(&mut self, mut payload: &[u8], records: &mut Vec<Record>) -> Option<()> {
        let mut track = 0;
        let mut time = 0u64;
        let mut codes = Codes::default();
        while !payload.is_empty() {
            let stored;
            (stored, payload) = postcard::take_from_bytes(payload).ok()?;
            let event = |change| RecordEntry::Event(Event { time: Time(time), change });
            let entry = match stored {
                Stored::Track(number) => {
                    track = Some(number).filter(|&number| number < MAX_TRACKS)?;
                    continue;
                }
                Stored::Later(later) => {
                    time = time.wrapping_add(later);
                    continue;
                }
                Stored::Put(id, put) => event(Change::Put(put.read(ObjectId(id), &mut codes))),
                Stored::Remove(id) => event(Change::Remove(ObjectId(id), OriginId(0))),
                Stored::Info(text) => RecordEntry::Info(details::track_info(text)?.into()),
                Stored::Symbol(text) => {
                    self.tracks.entry(track).or_default().languages.push(Language::of_file(text));
                    RecordEntry::Symbol(text.into())
                }
                Stored::Origin(call, frames) => {
                    let known = self.tracks.entry(track).or_default();
                    let frames: Vec<_> =
                        frames.into_iter().map(|frame| known.frame(frame)).collect();
                    let define =
                        |node| records.push(Record { track, entry: RecordEntry::Stack(node) });
                    let stack = known.stacks.intern(&frames, define);
                    RecordEntry::Origin(Origin { call: Symbol(call), stack })
                }
                Stored::Pool(text) => event(Change::Pool(details::pool(text)?.into())),
                Stored::PoolGone(name) => event(Change::PoolGone(Symbol(name))),
                Stored::Transfer(copy) => event(Change::Transfer(copy.read(&mut codes))),
                Stored::Oom(text) => event(Change::Oom(details::oom(text)?.into())),
                Stored::Step(text) => event(Change::Step(details::step(text)?.into())),
                Stored::Gap(lost) => event(Change::Gap(lost)),
                Stored::Baseline(count) => event(Change::Baseline(count)),
                Stored::Outline(text) => {
                    let span = details::unchanged::<TotalsRange, _>(text)?;
                    event(Change::PageSummary(model::PageSummary { span, events: 0 }.into()))
                }
                Stored::Sample(text) => {
                    RecordEntry::Sample(details::unchanged::<Sample, _>(text)?.into())
                }
                Stored::Inventory(text) => {
                    RecordEntry::Inventory(details::unchanged::<GpuInventory, _>(text)?.into())
                }
                Stored::Output(bytes) => RecordEntry::Output(bytes.into()),
                Stored::Exit(status) => RecordEntry::Exit(ProcessExit::from_wait_status(status)),
            };
            // No later release added codes to this version, so an unknown one is damage.
            if codes.has_unknown {
                return None;
            }
            records.push(Record { track, entry });
        }
        Some(())
    }
}

//! Reads the records of version 1. The stored types here and in v1/ are frozen, since files depend
//! on each name and position. When the model changes, only the conversions follow it.

mod details;
mod figures;
mod texts;

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::layout::MOST_TRACKS;
use crate::model::{
    self, Address, Bytes, Change, Entry, Event, Exit, FastMap, Frame, Language, Object, ObjectId,
    Origin, OriginId, Record, Symbol, Time, Transfer,
};
use crate::store::stacks::Stacks;

/// The payload's length and its CRC-32.
pub const FRAME_HEADER: usize = 8;

/// Encoded by postcard, which stores variants by position. The rare, rich records hold JSON.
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
    Put {
        ids: (NonZeroU32, u32),
        sort: (Kind, State, u16),
        names: [u32; 3],
        extent: [u64; 2],
        unrequested: u64,
        committed: u64,
    },
    Remove(NonZeroU32),
    Pool(&'a str),
    PoolGone(u32),
    Transfer(Direction, u64, Option<u64>),
    Refusal(&'a str),
    Step(&'a str),
    Gap(Option<u64>),
    Baseline(u32),
    Outline(&'a str),
    Sample(&'a str),
    Census(&'a str),
    Output(&'a [u8]),
    /// A wait status.
    Exit(i32),
}

#[derive(Deserialize)]
enum Kind {
    Range,
    Window,
    Segment,
    Block,
    Host,
    Pinned,
    Staging,
    Managed,
    Stream,
    Graph,
    Other,
}

impl From<Kind> for model::Kind {
    fn from(value: Kind) -> Self {
        match value {
            Kind::Range => Self::Range,
            Kind::Window => Self::Window,
            Kind::Segment => Self::Segment,
            Kind::Block => Self::Block,
            Kind::Host => Self::Host,
            Kind::Pinned => Self::Pinned,
            Kind::Staging => Self::Staging,
            Kind::Managed => Self::Managed,
            Kind::Stream => Self::Stream,
            Kind::Graph => Self::Graph,
            Kind::Other => Self::Other,
        }
    }
}

#[derive(Deserialize)]
enum State {
    Live,
    Pending,
    Destroyed,
    Permanent,
    Busy,
}

impl From<State> for model::State {
    fn from(value: State) -> Self {
        match value {
            State::Live => Self::Live,
            State::Pending => Self::Pending,
            State::Destroyed => Self::Destroyed,
            State::Permanent => Self::Permanent,
            State::Busy => Self::Busy,
        }
    }
}

#[derive(Deserialize)]
enum Direction {
    ToDevice,
    ToHost,
    OnDevice,
    OnHost,
    Unknown,
}

impl From<Direction> for model::Direction {
    fn from(value: Direction) -> Self {
        match value {
            Direction::ToDevice => Self::ToDevice,
            Direction::ToHost => Self::ToHost,
            Direction::OnDevice => Self::OnDevice,
            Direction::OnHost => Self::OnHost,
            Direction::Unknown => Self::Unknown,
        }
    }
}

/// What it takes to turn one track's lists of frames into a tree.
#[derive(Default)]
struct Frames {
    /// For each symbol, the language of a file of that name.
    languages: Vec<Language>,
    stacks: Stacks,
}

impl Frames {
    fn frame(&self, (function, file, line): (u32, u32, u32)) -> Frame {
        // Symbols count from 1, and 0 is the empty name.
        let known = file.checked_sub(1).and_then(|index| self.languages.get(index as usize));
        let language = known.copied().unwrap_or_else(|| Language::of_file(""));
        Frame { language, function: Symbol(function), file: Symbol(file), line }
    }
}

#[derive(Default)]
pub struct Decoder {
    tracks: FastMap<u32, Frames>,
}

impl Decoder {
    /// Passes on a frame's records. `None` means that it stopped at one that is unreadable.
    pub fn decode(&mut self, mut payload: &[u8], sink: &mut impl FnMut(Record)) -> Option<()> {
        let mut track = 0;
        let mut time = 0u64;
        while !payload.is_empty() {
            let stored;
            (stored, payload) = postcard::take_from_bytes(payload).ok()?;
            let event = |change| Entry::Event(Event { time: Time(time), change });
            let entry = match stored {
                Stored::Track(number) => {
                    track = Some(number).filter(|&number| number < MOST_TRACKS)?;
                    continue;
                }
                Stored::Later(later) => {
                    time = time.wrapping_add(later);
                    continue;
                }
                Stored::Put {
                    ids,
                    sort: (kind, state, stream),
                    names,
                    extent,
                    unrequested,
                    committed,
                } => event(Change::Put(Object {
                    id: ObjectId(ids.0),
                    parent: NonZeroU32::new(ids.1).map(ObjectId),
                    kind: kind.into(),
                    state: state.into(),
                    stream,
                    name: Symbol(names[0]),
                    pool: Symbol(names[1]),
                    origin: OriginId(names[2]),
                    address: Address(extent[0]),
                    size: Bytes(extent[1]),
                    requested: Bytes(extent[1].wrapping_sub(unrequested)),
                    committed: Bytes(committed),
                })),
                Stored::Remove(id) => event(Change::Remove(ObjectId(id))),
                Stored::Info(text) => Entry::Info(json::<details::TrackInfo, _>(text)?),
                Stored::Symbol(text) => {
                    self.tracks.entry(track).or_default().languages.push(Language::of_file(text));
                    Entry::Symbol(text.into())
                }
                Stored::Origin(call, frames) => {
                    let known = self.tracks.entry(track).or_default();
                    let frames: Vec<_> =
                        frames.into_iter().map(|frame| known.frame(frame)).collect();
                    let define = |node| sink(Record { track, entry: Entry::Stack(node) });
                    let stack = known.stacks.intern(&frames, define);
                    Entry::Origin(Origin { call: Symbol(call), stack })
                }
                Stored::Pool(text) => event(Change::Pool(json::<details::Pool, _>(text)?)),
                Stored::PoolGone(name) => event(Change::PoolGone(Symbol(name))),
                Stored::Transfer(direction, size, nanoseconds) => {
                    event(Change::Transfer(Transfer {
                        direction: direction.into(),
                        size: Bytes(size),
                        duration: nanoseconds.map(Duration::from_nanos),
                    }))
                }
                Stored::Refusal(text) => event(Change::Refusal(json::<details::Refusal, _>(text)?)),
                Stored::Step(text) => event(Change::Step(json::<details::Step, _>(text)?)),
                Stored::Gap(lost) => event(Change::Gap(lost)),
                Stored::Baseline(count) => event(Change::Baseline(count)),
                Stored::Outline(text) => {
                    let span: Box<model::Span> = json::<figures::Span, _>(text)?;
                    event(Change::Outline(model::Outline { span: *span, events: 0 }.into()))
                }
                Stored::Sample(text) => Entry::Sample(json::<figures::Sample, _>(text)?),
                Stored::Census(text) => Entry::Census(json::<figures::Census, _>(text)?),
                Stored::Output(bytes) => Entry::Output(bytes.into()),
                Stored::Exit(status) => Entry::Exit(Exit::from_wait_status(status)),
            };
            sink(Record { track, entry });
        }
        Some(())
    }
}

fn json<S: DeserializeOwned + Into<M>, M>(text: &str) -> Option<Box<M>> {
    serde_json::from_str::<S>(text).ok().map(|stored| Box::new(stored.into()))
}

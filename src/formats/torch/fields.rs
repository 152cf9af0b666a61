//! Condenses a snapshot's trace entries, frames and stacks while the pickle is read.

use anyhow::{Result, ensure};

use super::entry::{Action, PoolId, TraceEntry};
use super::pickle::{Condenser, Heap, Node, Value};
use crate::model::{Address, Bytes, Extent, FastMap, OriginId};
use crate::store::History;

/// Interned first, so that the constants below are their numbers.
pub const WORDS: [&str; 11] = [
    "action",
    "addr",
    "size",
    "stream",
    "time_us",
    "frames",
    "device_free",
    "filename",
    "name",
    "line",
    "pool_id",
];
const ACTION: u32 = 0;
const ADDR: u32 = 1;
const SIZE: u32 = 2;
const STREAM: u32 = 3;
const TIME: u32 = 4;
const FRAMES: u32 = 5;
const DEVICE_FREE: u32 = 6;
const FILENAME: u32 = 7;
const NAME: u32 = 8;
const LINE: u32 = 9;
const POOL_ID: u32 = 10;

// The sorts of condensed node.
const ENTRY: u8 = 0;
const FRAME: u8 = 1;
const STACK: u8 = 2;

#[derive(Clone, Copy)]
pub struct RawEntry {
    pub action: Option<Action>,
    pub stream: u16,
    /// 0 is no stack.
    pub stack: u32,
    /// For `oom`, the device's free memory.
    pub address: u64,
    pub size: u64,
    pub time_us: u64,
}

impl RawEntry {
    /// Its origin is still its stack's number, and it lacks its pool. An action that is not known gives nothing.
    #[inline]
    pub fn entry(&self) -> Option<TraceEntry> {
        Some(TraceEntry {
            action: self.action?,
            extent: Extent::new(Address(self.address), Bytes(self.size)),
            stream: self.stream,
            origin: OriginId(self.stack),
            pool: PoolId::default(),
        })
    }
}

/// The function and the file are numbers of texts in the heap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawFrame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

#[derive(Default)]
pub struct Fields {
    pub entries: Vec<RawEntry>,
    /// By position among the entries, of which few have one.
    pub private_pools: FastMap<u32, PoolId>,
    pub frames: Vec<RawFrame>,
    known_frames: FastMap<RawFrame, u32>,
    pub stacks: Vec<Box<[u32]>>,
    known_stacks: FastMap<Box<[u32]>, u32>,
    streams: FastMap<u64, u16>,
    scratch: Vec<u32>,
}

/// Negative numbers and other types read as 0.
pub fn number(value: Value) -> u64 {
    if let Value::Int(number) = value { number.try_into().unwrap_or(0) } else { 0 }
}

pub fn pool_id(value: Value, heap: &Heap) -> PoolId {
    match *heap.list(value) {
        [first, second] => PoolId(number(first) as u32, number(second) as u32),
        _ => PoolId::default(),
    }
}

impl Fields {
    /// Where a condensed trace entry is among `entries`.
    pub fn position(value: Value, heap: &Heap) -> Option<u32> {
        if let Node::Condensed(ENTRY, number) = heap.node(value)? { Some(number) } else { None }
    }

    /// A condensed stack's position among `stacks` plus one, or 0 for no stack.
    pub fn stack(value: Value, heap: &Heap) -> u32 {
        if let Some(Node::Condensed(STACK, number)) = heap.node(value) { number + 1 } else { 0 }
    }

    /// Streams are raw handles; they are numbered as they appear, with 0 the default.
    pub fn stream(&mut self, value: Value) -> u16 {
        let next = u16::try_from(self.streams.len() + 1).unwrap_or(u16::MAX);
        match number(value) {
            0 => 0,
            handle => *self.streams.entry(handle).or_insert(next),
        }
    }
}

impl Condenser for Fields {
    fn dict(&mut self, pairs: &[Value], heap: &Heap) -> Result<Option<Node>> {
        let mut fields = [Value::None; WORDS.len()];
        for pair in pairs.chunks_exact(2) {
            if let Value::Text(key @ 0..=POOL_ID) = pair[0] {
                fields[key as usize] = pair[1];
            }
        }
        let field = |key: u32| fields[key as usize];
        if let Value::Text(_) = field(ACTION) {
            ensure!(
                self.entries.len() < History::MOST_EVENTS,
                "it holds more than {} events",
                History::MOST_EVENTS
            );
            let action = Action::named(heap.text(field(ACTION)));
            let stream = self.stream(field(STREAM));
            let address_key = if action == Some(Action::OutOfMemory) { DEVICE_FREE } else { ADDR };
            let address = number(field(address_key));
            let stack = Self::stack(field(FRAMES), heap);
            let pool = pool_id(field(POOL_ID), heap);
            if pool != PoolId::default() && action.is_some_and(Action::needs_its_pool) {
                self.private_pools.insert(self.entries.len() as u32, pool);
            }
            self.entries.push(RawEntry {
                action,
                stream,
                stack,
                address,
                size: number(field(SIZE)),
                time_us: number(field(TIME)),
            });
            return Ok(Some(Node::Condensed(ENTRY, self.entries.len() as u32 - 1)));
        }
        let (Value::Text(function), Value::Text(file)) = (field(NAME), field(FILENAME)) else {
            return Ok(None);
        };
        let frame = RawFrame { function, file, line: number(field(LINE)) as u32 };
        let number = *self.known_frames.entry(frame).or_insert_with(|| {
            self.frames.push(frame);
            self.frames.len() as u32 - 1
        });
        Ok(Some(Node::Condensed(FRAME, number)))
    }

    fn list(&mut self, items: &[Value], heap: &Heap) -> Option<Node> {
        if items.is_empty() {
            return None;
        }
        self.scratch.clear();
        for &item in items {
            let Node::Condensed(FRAME, frame) = heap.node(item)? else { return None };
            self.scratch.push(frame);
        }
        if let Some(&number) = self.known_stacks.get(&self.scratch[..]) {
            return Some(Node::Condensed(STACK, number));
        }
        self.known_stacks.insert(self.scratch[..].into(), self.stacks.len() as u32);
        self.stacks.push(self.scratch[..].into());
        Some(Node::Condensed(STACK, self.stacks.len() as u32 - 1))
    }
}

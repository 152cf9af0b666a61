//! Condenses a snapshot's traces, entries, frames and stacks while the pickle is read.

use std::borrow::Cow;
use std::hash::Hash;
use std::ops::Range;

use anyhow::Result;
use foldhash::fast::RandomState;
use gpumem_core::model::FastMap;
use indexmap::IndexSet;

use super::entry::{Action, PoolId};
use super::pickle::limits::{boxed, make_room, out_of_memory};
use super::pickle::{Condenser, Heap, Sort, Value};
use super::traces::{Entries, RawEntry};

/// The dict keys that we read. They are interned first, so that the constants below are their
/// indexes.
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
const ACTION: usize = 0;
const ADDR: usize = 1;
const SIZE: usize = 2;
const STREAM: usize = 3;
const TIME: usize = 4;
const FRAMES: usize = 5;
const DEVICE_FREE: usize = 6;
const FILENAME: usize = 7;
const NAME: usize = 8;
const LINE: usize = 9;
const POOL_ID: usize = 10;

/// This and `ITEMS_PER_RUN` convert table sizes to the unit of the heap's item limit, which is one
/// `PickleValue`.
const FRAMES_PER_ITEM: usize = size_of::<Value>() / size_of::<u32>();
const ITEMS_PER_RUN: usize = size_of::<Range<usize>>() / size_of::<Value>();

/// A stack frame in a snapshot. `function` and `file` are indexes of strings in the pickle heap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawFrame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

/// A set that gives each distinct frame, stack or pool id a stable index.
type Table<T> = IndexSet<T, RandomState>;
/// A trace, as ranges of indexes into the file's entries. A trace that PyTorch wrote is a single
/// range.
type Runs = Vec<Range<usize>>;

/// Compact tables of a snapshot's trace entries, frames, stacks and pools, filled while the pickle
/// is parsed.
#[derive(Default)]
pub struct Fields {
    pub entries: Entries,
    /// The private pool of each entry that has one, keyed by entry index. Few do.
    pub private_pools: FastMap<usize, PoolId>,
    pub frames: Table<RawFrame>,
    pub stacks: Table<Box<[u32]>>,
    /// Whether any entry maps part of an expandable segment.
    pub has_maps: bool,
    traces: Vec<Runs>,
    pools: Table<PoolId>,
    streams: FastMap<u64, u16>,
    /// A cache of the action that each heap string names, by string index.
    actions: Vec<Option<Action>>,
    /// A reusable buffer for building a stack.
    scratch: Vec<u32>,
}

/// Returns the index of `item`, adding it if it is new.
fn intern<T: Hash + Eq>(table: &mut Table<T>, item: T, heap: &mut Heap) -> Result<usize> {
    if let Some(index) = table.get_index_of(&item) {
        return Ok(index);
    }
    heap.charge_container(0)?;
    table.try_reserve(1).map_err(out_of_memory)?;
    Ok(table.insert_full(item).0)
}

/// Appends the trace entries among `items` to the ranges, and ignores other values.
fn extend_runs(runs: &mut Runs, items: &[Value]) -> Result<()> {
    for position in items.iter().filter_map(|item| item.index(Sort::Entry)) {
        match runs.last_mut() {
            Some(run) if run.end == position => run.end += 1,
            _ => {
                make_room(runs, 1)?;
                runs.push(position..position + 1);
            }
        }
    }
    Ok(())
}

impl Fields {
    /// Returns the entries in a list, whether or not the list was condensed.
    pub fn runs(&self, list: Value, heap: &Heap) -> Result<Cow<'_, [Range<usize>]>> {
        if let Some(index) = list.index(Sort::Trace) {
            return Ok(Cow::from(&self.traces[index]));
        }
        let mut runs = Runs::new();
        extend_runs(&mut runs, heap.list(list))?;
        Ok(runs.into())
    }

    /// Returns a condensed stack's index in `stacks` plus one, or 0 for no stack.
    pub fn stack(value: Value) -> u32 {
        value.index(Sort::Stack).map_or(0, |index| index as u32 + 1)
    }

    pub fn pool(&self, value: Value) -> PoolId {
        value.index(Sort::Pool).map(|index| self.pools[index]).unwrap_or_default()
    }

    /// Maps a raw stream handle to a small number, in order of first appearance. The default stream
    /// is 0, and any streams beyond `u16::MAX` share that number.
    #[inline]
    pub fn stream(&mut self, value: Value) -> u16 {
        match (value.number(), u16::try_from(self.streams.len() + 1)) {
            (0, _) => 0,
            (handle, Ok(next)) => *self.streams.entry(handle).or_insert(next),
            (handle, Err(_)) => self.streams.get(&handle).copied().unwrap_or(u16::MAX),
        }
    }

    #[inline]
    fn action(&mut self, text: usize, heap: &Heap) -> Option<Action> {
        for index in self.actions.len()..=text {
            self.actions.push(Action::named(&heap.text(Value::new(Sort::Text, index))));
        }
        self.actions[text]
    }

    fn condense_stack(&mut self, items: &[Value], heap: &mut Heap) -> Result<Option<Value>> {
        if !items.iter().all(|item| item.is(Sort::Frame)) {
            return Ok(None);
        }
        self.scratch.clear();
        make_room(&mut self.scratch, items.len())?;
        self.scratch.extend(items.iter().map(|item| item.index(Sort::Frame).unwrap_or(0) as u32));
        let index = match self.stacks.get_index_of(&self.scratch[..]) {
            Some(index) => index,
            None => {
                heap.charge(items.len() / FRAMES_PER_ITEM)?;
                intern(&mut self.stacks, boxed(&self.scratch)?, heap)?
            }
        };
        Ok(Some(Value::new(Sort::Stack, index)))
    }
}

impl Condenser for Fields {
    #[inline]
    fn dict(&mut self, pairs: &[Value], heap: &mut Heap) -> Result<Option<Value>> {
        let mut fields = [Value::NONE; WORDS.len()];
        for pair in pairs.chunks_exact(2) {
            if let Some(field) = pair[0].index(Sort::Text).and_then(|key| fields.get_mut(key)) {
                *field = pair[1];
            }
        }
        let text = |key: usize| fields[key].index(Sort::Text);
        if let Some(action) = text(ACTION) {
            let action = self.action(action, heap);
            let address_key = if action == Some(Action::OutOfMemory) { DEVICE_FREE } else { ADDR };
            let stream = self.stream(fields[STREAM]);
            let position = self.entries.push(RawEntry {
                action,
                stream,
                stack: Self::stack(fields[FRAMES]),
                address: fields[address_key].number(),
                size: fields[SIZE].number(),
                time_us: fields[TIME].number(),
            })?;
            if action.is_some_and(Action::needs_its_pool) {
                self.has_maps |= action == Some(Action::SegmentMap);
                let pool = self.pool(fields[POOL_ID]);
                if pool != PoolId::default() {
                    self.private_pools.try_reserve(1).map_err(out_of_memory)?;
                    self.private_pools.insert(position, pool);
                }
            }
            return Ok(Some(Value::new(Sort::Entry, position)));
        }
        let Some((function, file)) = text(NAME).zip(text(FILENAME)) else { return Ok(None) };
        let line = fields[LINE].number() as u32;
        let frame = RawFrame { function: function as u32, file: file as u32, line };
        Ok(Some(Value::new(Sort::Frame, intern(&mut self.frames, frame, heap)?)))
    }

    fn list(&mut self, items: &[Value], heap: &mut Heap) -> Result<Option<Value>> {
        match *items {
            [first, second] if first.is_number() && second.is_number() => {
                let pool = PoolId(first.number() as u32, second.number() as u32);
                Ok(Some(Value::new(Sort::Pool, intern(&mut self.pools, pool, heap)?)))
            }
            [first, ..] if first.is(Sort::Entry) => {
                let trace = Value::new(Sort::Trace, self.traces.len());
                heap.charge_container(ITEMS_PER_RUN)?;
                make_room(&mut self.traces, 1)?;
                self.traces.push(Runs::new());
                self.extend(trace, items, heap)?;
                Ok(Some(trace))
            }
            _ => self.condense_stack(items, heap),
        }
    }

    /// Extends a trace. Stacks are not extended, so each keeps only its innermost 1,000 frames.
    fn extend(&mut self, condensed: Value, items: &[Value], heap: &mut Heap) -> Result<()> {
        let Some(index) = condensed.index(Sort::Trace) else { return Ok(()) };
        let runs = &mut self.traces[index];
        let before = runs.len();
        extend_runs(runs, items)?;
        heap.charge((runs.len() - before) * ITEMS_PER_RUN)
    }
}

//! Condenses a snapshot's traces, entries, frames and stacks while the pickle is read.

use std::borrow::Cow;
use std::hash::Hash;
use std::ops::Range;

use anyhow::Result;
use foldhash::fast::RandomState;
use gpumem_core::model::FastMap;
use indexmap::IndexSet;

use super::entry::{PoolId, TraceAction};
use super::pickle::limits::{out_of_memory, try_boxed, try_grow};
use super::pickle::{Condenser, PickleHeap, PickleValue, ValueTag};
use super::traces::{EntryChunks, SnapshotEntry};

/// The dict keys that we read. They are interned first, so that the constants below are their
/// indexes.
pub const KEYS: [&str; 11] = [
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
const FRAMES_PER_ITEM: usize = size_of::<PickleValue>() / size_of::<u32>();
const ITEMS_PER_RUN: usize = size_of::<Range<usize>>() / size_of::<PickleValue>();

/// A stack frame in a snapshot. `function` and `file` are indexes of strings in the pickle heap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SnapshotFrame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

/// A set that gives each distinct frame, stack or pool id a stable index.
type InternTable<T> = IndexSet<T, RandomState>;
/// A trace, as ranges of indexes into the file's entries. A trace that PyTorch wrote is a single
/// range.
type EntryRanges = Vec<Range<usize>>;

/// Compact tables of a snapshot's trace entries, frames, stacks and pools, filled while the pickle
/// is parsed.
#[derive(Default)]
pub struct SnapshotTables {
    pub entries: EntryChunks,
    /// The private pool of each entry that has one, keyed by entry index. Few do.
    pub private_pools: FastMap<usize, PoolId>,
    pub frames: InternTable<SnapshotFrame>,
    pub stacks: InternTable<Box<[u32]>>,
    /// Whether any entry maps part of an expandable segment.
    pub has_maps: bool,
    traces: Vec<EntryRanges>,
    pools: InternTable<PoolId>,
    streams: FastMap<u64, u16>,
    /// A cache of the action that each heap string names, by string index.
    actions: Vec<Option<TraceAction>>,
    /// A reusable buffer for building a stack.
    scratch: Vec<u32>,
}

/// Returns the index of `item`, adding it if it is new.
fn intern<T: Hash + Eq>(
    table: &mut InternTable<T>,
    item: T,
    heap: &mut PickleHeap,
) -> Result<usize> {
    if let Some(index) = table.get_index_of(&item) {
        return Ok(index);
    }
    heap.charge_container(0)?;
    table.try_reserve(1).map_err(out_of_memory)?;
    Ok(table.insert_full(item).0)
}

/// Appends the trace entries among `items` to the ranges, and ignores other values.
fn extend_ranges(runs: &mut EntryRanges, items: &[PickleValue]) -> Result<()> {
    for position in items.iter().filter_map(|item| item.index(ValueTag::Entry)) {
        match runs.last_mut() {
            Some(run) if run.end == position => run.end += 1,
            _ => {
                try_grow(runs, 1)?;
                runs.push(position..position + 1);
            }
        }
    }
    Ok(())
}

impl SnapshotTables {
    /// Returns the entries in a list, whether or not the list was condensed.
    pub fn entry_ranges(
        &self,
        list: PickleValue,
        heap: &PickleHeap,
    ) -> Result<Cow<'_, [Range<usize>]>> {
        if let Some(index) = list.index(ValueTag::Trace) {
            return Ok(Cow::from(&self.traces[index]));
        }
        let mut runs = EntryRanges::new();
        extend_ranges(&mut runs, heap.list(list))?;
        Ok(runs.into())
    }

    /// Returns a condensed stack's index in `stacks` plus one, or 0 for no stack.
    pub fn stack(value: PickleValue) -> u32 {
        value.index(ValueTag::Stack).map_or(0, |index| index as u32 + 1)
    }

    pub fn pool(&self, value: PickleValue) -> PoolId {
        value.index(ValueTag::Pool).map(|index| self.pools[index]).unwrap_or_default()
    }

    /// Maps a raw stream handle to a small number, in order of first appearance. The default stream
    /// is 0, and any streams beyond `u16::MAX` share that number.
    #[inline]
    pub fn stream(&mut self, value: PickleValue) -> u16 {
        match (value.number(), u16::try_from(self.streams.len() + 1)) {
            (0, _) => 0,
            (handle, Ok(next)) => *self.streams.entry(handle).or_insert(next),
            (handle, Err(_)) => self.streams.get(&handle).copied().unwrap_or(u16::MAX),
        }
    }

    #[inline]
    fn action(&mut self, text: usize, heap: &PickleHeap) -> Option<TraceAction> {
        for index in self.actions.len()..=text {
            self.actions
                .push(TraceAction::named(&heap.text(PickleValue::new(ValueTag::Text, index))));
        }
        self.actions[text]
    }

    fn condense_stack(
        &mut self,
        items: &[PickleValue],
        heap: &mut PickleHeap,
    ) -> Result<Option<PickleValue>> {
        if !items.iter().all(|item| item.is(ValueTag::Frame)) {
            return Ok(None);
        }
        self.scratch.clear();
        try_grow(&mut self.scratch, items.len())?;
        self.scratch
            .extend(items.iter().map(|item| item.index(ValueTag::Frame).unwrap_or(0) as u32));
        let index = match self.stacks.get_index_of(&self.scratch[..]) {
            Some(index) => index,
            None => {
                heap.charge(items.len() / FRAMES_PER_ITEM)?;
                intern(&mut self.stacks, try_boxed(&self.scratch)?, heap)?
            }
        };
        Ok(Some(PickleValue::new(ValueTag::Stack, index)))
    }
}

impl Condenser for SnapshotTables {
    #[inline]
    fn dict(
        &mut self,
        pairs: &[PickleValue],
        heap: &mut PickleHeap,
    ) -> Result<Option<PickleValue>> {
        let mut fields = [PickleValue::NONE; KEYS.len()];
        for pair in pairs.chunks_exact(2) {
            if let Some(field) = pair[0].index(ValueTag::Text).and_then(|key| fields.get_mut(key)) {
                *field = pair[1];
            }
        }
        let text = |key: usize| fields[key].index(ValueTag::Text);
        if let Some(action) = text(ACTION) {
            let action = self.action(action, heap);
            let address_key =
                if action == Some(TraceAction::OutOfMemory) { DEVICE_FREE } else { ADDR };
            let stream = self.stream(fields[STREAM]);
            let position = self.entries.push(SnapshotEntry {
                action,
                stream,
                stack: Self::stack(fields[FRAMES]),
                address: fields[address_key].number(),
                size: fields[SIZE].number(),
                time_us: fields[TIME].number(),
            })?;
            if action.is_some_and(TraceAction::needs_its_pool) {
                self.has_maps |= action == Some(TraceAction::SegmentMap);
                let pool = self.pool(fields[POOL_ID]);
                if pool != PoolId::default() {
                    self.private_pools.try_reserve(1).map_err(out_of_memory)?;
                    self.private_pools.insert(position, pool);
                }
            }
            return Ok(Some(PickleValue::new(ValueTag::Entry, position)));
        }
        let Some((function, file)) = text(NAME).zip(text(FILENAME)) else { return Ok(None) };
        let line = fields[LINE].number() as u32;
        let frame = SnapshotFrame { function: function as u32, file: file as u32, line };
        Ok(Some(PickleValue::new(ValueTag::Frame, intern(&mut self.frames, frame, heap)?)))
    }

    fn list(
        &mut self,
        items: &[PickleValue],
        heap: &mut PickleHeap,
    ) -> Result<Option<PickleValue>> {
        match *items {
            [first, second] if first.is_number() && second.is_number() => {
                let pool = PoolId(first.number() as u32, second.number() as u32);
                Ok(Some(PickleValue::new(ValueTag::Pool, intern(&mut self.pools, pool, heap)?)))
            }
            [first, ..] if first.is(ValueTag::Entry) => {
                let trace = PickleValue::new(ValueTag::Trace, self.traces.len());
                heap.charge_container(ITEMS_PER_RUN)?;
                try_grow(&mut self.traces, 1)?;
                self.traces.push(EntryRanges::new());
                self.extend(trace, items, heap)?;
                Ok(Some(trace))
            }
            _ => self.condense_stack(items, heap),
        }
    }

    /// Extends a trace. Stacks are not extended, so each keeps only its innermost 1,000 frames.
    fn extend(
        &mut self,
        condensed: PickleValue,
        items: &[PickleValue],
        heap: &mut PickleHeap,
    ) -> Result<()> {
        let Some(index) = condensed.index(ValueTag::Trace) else { return Ok(()) };
        let runs = &mut self.traces[index];
        let before = runs.len();
        extend_ranges(runs, items)?;
        heap.charge((runs.len() - before) * ITEMS_PER_RUN)
    }
}

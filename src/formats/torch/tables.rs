//! Condenses a snapshot's traces, entries, frames and stacks while the pickle is read.

use std::borrow::Cow;
use std::hash::Hash;
use std::ops::Range;

use anyhow::Result;
use gpumem_core::model::FastMap;
use strum::VariantNames;

use super::entry::{PoolId, TraceAction};
use super::pickle::limits::{out_of_memory, try_boxed, try_grow};
use super::pickle::{Condensed, Condenser, PickleHeap, PickleValue, ValueTag};
use super::traces::{EntryChunks, SnapshotEntry};
use crate::InternSet;

/// A key of the trace entries and frames in a snapshot. These names are interned first, so that a
/// key's discriminant is its index among the pickle's strings.
#[derive(VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum DictKey {
    Action,
    Addr,
    Size,
    Stream,
    TimeUs,
    Frames,
    DeviceFree,
    Filename,
    Name,
    Line,
    PoolId,
}

/// This and `ITEMS_PER_RANGE` convert table sizes to the unit of the heap's item limit, which is
/// one `PickleValue`.
const FRAMES_PER_ITEM: usize = size_of::<PickleValue>() / size_of::<u32>();
const ITEMS_PER_RANGE: usize = size_of::<Range<usize>>() / size_of::<PickleValue>();

/// A stack frame in a snapshot. `function` and `file` are indexes of strings in the pickle heap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SnapshotFrame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

/// One allocator's trace, as ranges of indexes into a snapshot's entries. A trace that PyTorch
/// wrote is a single range.
type EntryRanges = Vec<Range<usize>>;

/// Compact tables of a snapshot's trace entries, frames, stacks and pools, filled while the pickle
/// is parsed.
#[derive(Default)]
pub struct SnapshotTables {
    pub entries: EntryChunks,
    /// The private pool of each entry that has one, keyed by entry index. Few do.
    pub private_pools: FastMap<usize, PoolId>,
    pub frames: InternSet<SnapshotFrame>,
    pub stacks: InternSet<Box<[u32]>>,
    /// Whether any entry maps part of an expandable segment.
    pub has_maps: bool,
    traces: Vec<EntryRanges>,
    pools: InternSet<PoolId>,
    streams: FastMap<u64, u16>,
    /// A cache of the action that each heap string names, by string index.
    actions: Vec<Option<TraceAction>>,
    /// A reusable buffer for building a stack.
    scratch: Vec<u32>,
}

/// Returns the index of `item`, adding it if it is new.
fn intern<T: Hash + Eq>(set: &mut InternSet<T>, item: T, heap: &mut PickleHeap) -> Result<usize> {
    if let Some(index) = set.get_index_of(&item) {
        return Ok(index);
    }
    heap.charge_container(0)?;
    set.try_reserve(1).map_err(out_of_memory)?;
    Ok(set.insert_full(item).0)
}

/// Appends the trace entries among `items` to the ranges, and ignores other values.
fn extend_ranges(ranges: &mut EntryRanges, items: &[PickleValue]) -> Result<()> {
    for position in items.iter().filter_map(|item| item.index(ValueTag::Entry)) {
        match ranges.last_mut() {
            Some(range) if range.end == position => range.end += 1,
            _ => {
                try_grow(ranges, 1)?;
                ranges.push(position..position + 1);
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
        let mut ranges = EntryRanges::new();
        extend_ranges(&mut ranges, heap.list(list))?;
        Ok(ranges.into())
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

    fn condense_stack(&mut self, items: &[PickleValue], heap: &mut PickleHeap) -> Condensed {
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
    fn dict(&mut self, pairs: &[PickleValue], heap: &mut PickleHeap) -> Condensed {
        let mut fields = [PickleValue::NONE; DictKey::VARIANTS.len()];
        for pair in pairs.chunks_exact(2) {
            if let Some(field) = pair[0].index(ValueTag::Text).and_then(|key| fields.get_mut(key)) {
                *field = pair[1];
            }
        }
        let field = |key: DictKey| fields[key as usize];
        let text = |key| field(key).index(ValueTag::Text);
        if let Some(action) = text(DictKey::Action) {
            let action = self.action(action, heap);
            let is_oom = action == Some(TraceAction::OutOfMemory);
            let address_key = if is_oom { DictKey::DeviceFree } else { DictKey::Addr };
            let stream = self.stream(field(DictKey::Stream));
            let position = self.entries.push(SnapshotEntry {
                action,
                stream,
                stack: Self::stack(field(DictKey::Frames)),
                address: field(address_key).number(),
                size: field(DictKey::Size).number(),
                time_us: field(DictKey::TimeUs).number(),
            })?;
            if action.is_some_and(TraceAction::needs_its_pool) {
                self.has_maps |= action == Some(TraceAction::SegmentMap);
                let pool = self.pool(field(DictKey::PoolId));
                if pool != PoolId::default() {
                    self.private_pools.try_reserve(1).map_err(out_of_memory)?;
                    self.private_pools.insert(position, pool);
                }
            }
            return Ok(Some(PickleValue::new(ValueTag::Entry, position)));
        }
        let names = text(DictKey::Name).zip(text(DictKey::Filename));
        let Some((function, file)) = names else { return Ok(None) };
        let line = field(DictKey::Line).number() as u32;
        let frame = SnapshotFrame { function: function as u32, file: file as u32, line };
        Ok(Some(PickleValue::new(ValueTag::Frame, intern(&mut self.frames, frame, heap)?)))
    }

    fn list(&mut self, items: &[PickleValue], heap: &mut PickleHeap) -> Condensed {
        match *items {
            [first, second] if first.is_number() && second.is_number() => {
                let pool = PoolId(first.number() as u32, second.number() as u32);
                Ok(Some(PickleValue::new(ValueTag::Pool, intern(&mut self.pools, pool, heap)?)))
            }
            [first, ..] if first.is(ValueTag::Entry) => {
                let trace = PickleValue::new(ValueTag::Trace, self.traces.len());
                heap.charge_container(ITEMS_PER_RANGE)?;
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
        let ranges = &mut self.traces[index];
        let before = ranges.len();
        extend_ranges(ranges, items)?;
        heap.charge((ranges.len() - before) * ITEMS_PER_RANGE)
    }
}

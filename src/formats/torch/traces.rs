//! A snapshot's trace entries, kept in chunks so that they can be freed as they become events.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use gpumem_core::model::{Address, Bytes, Extent, OriginId};
use gpumem_core::store::History;

use super::entry::{PoolId, TraceAction, TraceEntry};
use super::pickle::limits::{PickleLimit, try_grow};

/// The number of entries per chunk. That is 4 MiB, which `malloc` returns to the OS as soon as it
/// is freed.
pub const CHUNK: usize = 1 << 17;

/// A trace entry as stored in a snapshot, before its stack and pool are resolved.
#[derive(Clone, Copy)]
pub struct SnapshotEntry {
    pub action: Option<TraceAction>,
    pub stream: u16,
    /// The stack's number, or 0 for no stack.
    pub stack: u32,
    /// The address or, for an `oom` entry, the device's free memory.
    pub address: u64,
    pub size: u64,
    pub time_us: u64,
}

impl SnapshotEntry {
    /// Converts to a `TraceEntry` whose origin is still the stack number and whose pool is unset.
    /// Returns `None` for an unknown action.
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

/// All trace entries of a snapshot, in file order, stored in fixed-size chunks.
#[derive(Default)]
pub struct EntryChunks {
    chunks: Vec<Vec<SnapshotEntry>>,
    count: usize,
}

impl EntryChunks {
    /// Appends an entry and returns its index.
    #[inline]
    pub fn push(&mut self, entry: SnapshotEntry) -> Result<usize> {
        let position = self.count;
        ensure!(position < History::MOST_EVENTS, PickleLimit::Events.exceeded());
        if position.is_multiple_of(CHUNK) {
            let mut chunk = Vec::new();
            try_grow(&mut chunk, CHUNK)?;
            self.chunks.push(chunk);
        }
        self.chunks[position / CHUNK].push(entry);
        self.count += 1;
        Ok(position)
    }

    pub fn share(self) -> SharedEntryChunks {
        SharedEntryChunks(self.chunks.into_iter().map(Rc::new).collect())
    }
}

/// Reference-counted chunks of trace entries. Once this is dropped, a chunk lives only while a
/// trace refers to it.
pub struct SharedEntryChunks(Vec<Rc<Vec<SnapshotEntry>>>);

impl SharedEntryChunks {
    /// Builds a trace from ranges of entry indexes.
    pub fn trace(&self, ranges: &[Range<usize>]) -> Result<SnapshotTrace> {
        let mut pieces = Vec::new();
        for range in ranges {
            let mut start = range.start;
            while start < range.end {
                let end = range.end.min((start + 1).next_multiple_of(CHUNK));
                try_grow(&mut pieces, 1)?;
                let chunk = self.0[start / CHUNK].clone();
                pieces.push(TraceSlice { chunk, positions: start..end });
                start = end;
            }
        }
        Ok(SnapshotTrace { pieces: pieces.into() })
    }
}

/// One or more consecutive trace entries within a single chunk.
pub struct TraceSlice {
    chunk: Rc<Vec<SnapshotEntry>>,
    /// The entries' indexes in the whole file.
    pub positions: Range<usize>,
}

impl TraceSlice {
    pub fn entries(&self) -> &[SnapshotEntry] {
        &self.chunk[self.positions.start % CHUNK..][..self.positions.len()]
    }
}

/// One allocator's trace in a snapshot. Its memory is freed as it is consumed from the front.
#[derive(Default)]
pub struct SnapshotTrace {
    pieces: VecDeque<TraceSlice>,
}

impl SnapshotTrace {
    pub fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.positions.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &SnapshotEntry> {
        self.pieces.iter().flat_map(TraceSlice::entries)
    }

    pub fn first(&self) -> Option<&SnapshotEntry> {
        self.iter().next()
    }

    pub fn take_first_piece(&mut self) -> Option<TraceSlice> {
        self.pieces.pop_front()
    }
}

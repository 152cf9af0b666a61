//! A snapshot's trace entries, kept in chunks so that they can be freed as they become events.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use gpumem_core::model::{Address, Bytes, Extent, OriginId};
use gpumem_core::store::History;

use super::entry::{Action, PoolId, TraceEntry};
use super::pickle::limits::{Limit, make_room};

/// Entries in a chunk: 4 MiB, which allocators give straight back to the system.
pub const CHUNK: usize = 1 << 17;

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
    /// Its origin is still its stack's number, and it lacks its pool. An action that is not known
    /// gives nothing.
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

/// Every entry of a file, in the order in which it was read.
#[derive(Default)]
pub struct Entries {
    chunks: Vec<Vec<RawEntry>>,
    count: usize,
}

impl Entries {
    /// Returns its position.
    #[inline]
    pub fn push(&mut self, entry: RawEntry) -> Result<usize> {
        let position = self.count;
        ensure!(position < History::MOST_EVENTS, Limit::Events.passed());
        if position.is_multiple_of(CHUNK) {
            let mut chunk = Vec::new();
            make_room(&mut chunk, CHUNK)?;
            self.chunks.push(chunk);
        }
        self.chunks[position / CHUNK].push(entry);
        self.count += 1;
        Ok(position)
    }

    pub fn share(self) -> SharedEntries {
        SharedEntries(self.chunks.into_iter().map(Rc::new).collect())
    }
}

/// Once this is dropped, a chunk lasts only as long as a trace has a piece of it.
pub struct SharedEntries(Vec<Rc<Vec<RawEntry>>>);

impl SharedEntries {
    /// The entries at these runs of positions.
    pub fn trace(&self, runs: &[Range<usize>]) -> Result<Trace> {
        let mut pieces = Vec::new();
        for run in runs {
            let mut start = run.start;
            while start < run.end {
                let end = run.end.min((start + 1).next_multiple_of(CHUNK));
                make_room(&mut pieces, 1)?;
                pieces.push(Piece { chunk: self.0[start / CHUNK].clone(), positions: start..end });
                start = end;
            }
        }
        Ok(Trace { pieces: pieces.into() })
    }
}

/// Entries that follow each other in one chunk. There is at least one.
pub struct Piece {
    chunk: Rc<Vec<RawEntry>>,
    /// Among all the entries of the file.
    pub positions: Range<usize>,
}

impl Piece {
    pub fn entries(&self) -> &[RawEntry] {
        &self.chunk[self.positions.start % CHUNK..][..self.positions.len()]
    }
}

#[derive(Default)]
pub struct Trace {
    pieces: VecDeque<Piece>,
}

impl Trace {
    pub fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.positions.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &RawEntry> {
        self.pieces.iter().flat_map(Piece::entries)
    }

    pub fn first(&self) -> Option<&RawEntry> {
        self.iter().next()
    }

    pub fn take_first_piece(&mut self) -> Option<Piece> {
        self.pieces.pop_front()
    }
}

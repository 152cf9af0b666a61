//! The chunks that a pool's blocks lie in, which are what it must have committed.

use gpumem_core::model::{Bytes, Extent, FastMap};

/// The step in which a pool commits memory, as measured on an H100 and an H200.
pub const CHUNK: Bytes = Bytes::mib(32);

/// Only those at a block's two ends can be shared.
#[derive(Default)]
pub struct Chunks {
    /// How many blocks begin or end in each, by its number.
    ends: FastMap<u64, u32>,
    inner: u64,
}

impl Chunks {
    /// The numbers of a block's first and last chunks, and how many lie between.
    fn of(block: Extent) -> ([u64; 2], u64) {
        let first = block.start.0 / CHUNK.0;
        let last = first.max(block.end().0.saturating_sub(1) / CHUNK.0);
        ([first, last], (last - first).saturating_sub(1))
    }

    pub fn add(&mut self, block: Extent) {
        let (ends, inner) = Self::of(block);
        self.inner += inner;
        for end in ends {
            *self.ends.entry(end).or_default() += 1;
        }
    }

    pub fn remove(&mut self, block: Extent) {
        let (ends, inner) = Self::of(block);
        self.inner = self.inner.saturating_sub(inner);
        for end in ends {
            match self.ends.get_mut(&end) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.ends.remove(&end)),
            }
        }
    }

    pub fn size(&self) -> Bytes {
        CHUNK * (self.inner + self.ends.len() as u64)
    }
}

//! Counts the chunks that a CUDA pool's blocks lie in, which the pool must have committed.

use gpumem_core::model::{Bytes, Extent, FastMap};

/// A pool commits memory in steps of this size, as measured on an H100 and an H200.
pub const CHUNK: Bytes = Bytes::mib(32);

/// Counts the fixed-size chunks of a CUDA pool that live blocks touch, which the pool must have
/// committed. Only the chunks at a block's two ends can be shared.
#[derive(Default)]
pub struct ChunkCounter {
    /// This counts the blocks that begin or end in each chunk, by the chunk's number.
    ends: FastMap<u64, u32>,
    inner: u64,
}

impl ChunkCounter {
    /// Returns the numbers of a block's first and last chunks, and how many chunks lie between
    /// them.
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

//! Counts blocks by size. A weight, its gradient and its optimizer state have the same size, which
//! is often all that links them.

use gpumem_core::model::{Bytes, FastMap, KIB};

use super::requests::TensorRequest;

/// The workspace sizes that PyTorch allocates per thread and stream: for cuBLAS from Hopper on, for
/// cuBLAS before Hopper, and for cuBLASLt (see PyTorch's CublasHandlePool.cpp).
const BLAS_WORKSPACES: [Bytes; 3] = [Bytes::mib(32), Bytes(8320 * KIB.0), Bytes::mib(1)];

pub fn is_blas_workspace(size: Bytes) -> bool {
    BLAS_WORKSPACES.contains(&size)
}

/// A multiset of block sizes: how many blocks there are of each size.
#[derive(Clone, Debug, Default)]
pub struct SizeCounts(FastMap<Bytes, usize>);

impl SizeCounts {
    pub fn of<'a>(blocks: impl IntoIterator<Item = &'a TensorRequest>) -> Self {
        let mut sizes = Self::default();
        for block in blocks {
            *sizes.0.entry(block.size).or_default() += 1;
        }
        sizes
    }

    pub fn count(&self, size: Bytes) -> usize {
        self.0.get(&size).copied().unwrap_or(0)
    }

    /// Removes one block of that size, and returns whether there was one.
    pub fn take(&mut self, size: Bytes) -> bool {
        let count = self.0.get_mut(&size).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Bytes, usize)> {
        self.0.iter().map(|(&size, &count)| (size, count))
    }

    pub fn total(&self) -> Bytes {
        self.iter().map(|(size, count)| size * count as u64).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

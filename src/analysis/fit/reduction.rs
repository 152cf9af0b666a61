//! The buffer in which PyTorch's reductions gather partial sums, as for the gradient of a bias.
//!
//! It is the one workspace that misleads badly. It grows with the batch until the kernel has enough
//! thread blocks to fill the card, at about 132 MiB, and then all but stops. A line through two small
//! runs can put it at ten times that. The rules are those of `setReduceConfig`, in ATen's Reduce.cuh.

use gpumem_core::model::Bytes;

use super::block::{Block, Sighting};

/// On an H100 or H200. The buffer levels off sooner on a smaller card, so this errs on the safe side.
const RESIDENT_THREADS: u64 = 132 * 2048;
/// Divided by the width of the kernel's vectors.
const THREADS_PER_BLOCK: u64 = 512;
const WARP: u64 = 32;
/// The kernel takes the widest that divides its outputs.
const VECTOR_WIDTHS: [u64; 3] = [4, 2, 1];
/// Of a partial sum, and of a semaphore.
const WORD: u64 = 4;
/// A reduction is split once each thread has this many values, and no thread is left with more.
const MOST_VALUES: f64 = 256.0;
/// It is split no finer than this.
const FEWEST_VALUES: f64 = 16.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reduction {
    /// What each split adds.
    step: Bytes,
    /// So many splits fill the card.
    filling: u64,
    /// The values for each thread before any split, at size 1.
    values: f64,
    power: i32,
}

/// The kernel asks for its buffer and then for a semaphore for each column of its grid, and frees
/// both at once. Gives the number of columns.
pub fn columns(buffer: &Block, next: Option<&Block>) -> Option<u64> {
    let semaphores = next.filter(|next| next.is_scratch && next.stack == buffer.stack)?;
    let are_freed_together = buffer.freed?.abs_diff(semaphores.freed?) == 1;
    let count = semaphores.size.0 / WORD;
    (are_freed_together && count > 0 && semaphores.size.0.is_multiple_of(WORD)).then_some(count)
}

/// What each split adds to a buffer of this size, and how many fill the card.
fn layout(buffer: Bytes, columns: u64) -> Option<(Bytes, u64)> {
    VECTOR_WIDTHS.into_iter().find_map(|width| {
        let per_column = WARP * width;
        let per_output = WORD * per_column;
        let filling = (RESIDENT_THREADS * width / THREADS_PER_BLOCK).div_ceil(columns);
        let fewest_splits = filling.min((MOST_VALUES / FEWEST_VALUES) as u64).max(2);
        // The last column may be short.
        let most = columns.checked_mul(per_column * per_output)?;
        let steps = (0..WARP).map(|missing| Bytes(most - missing * width * per_output));
        let mut steps = steps.filter(|&step| buffer.is_multiple_of(step));
        steps.find(|step| buffer.0 / step.0 >= fewest_splits).map(|step| (step, filling))
    })
}

impl Reduction {
    /// `seen` is in order of size, and `power` is that of the tensors round about. `None` if the
    /// bytes are not those of a reduction that grows.
    pub fn of(seen: &[Sighting], columns: u64, power: i32) -> Option<Self> {
        let (step, filling) = layout(Bytes(seen.last()?.bytes as u64), columns)?;
        let splits = |it: &Sighting| it.bytes / step.0 as f64;
        let has_stopped_early = seen.len() > 1
            && seen.iter().all(|it| it.bytes == seen[0].bytes && splits(it) != filling as f64);
        if has_stopped_early || seen.iter().any(|it| splits(it).fract() != 0.0) {
            return None;
        }
        // While the splits just fill the card, they only show the least that there can be.
        let values = |it: &Sighting| {
            let each = if splits(it) > filling as f64 { MOST_VALUES } else { FEWEST_VALUES };
            (splits(it) * each).max(MOST_VALUES) / it.size.powi(power)
        };
        let exact = seen.iter().rfind(|it| splits(it) != filling as f64).map(values);
        let values = exact.or_else(|| seen.iter().map(values).reduce(f64::max))?;
        Some(Self { step, filling, values, power })
    }

    pub fn at(&self, size: u64) -> Bytes {
        let values = (self.values * (size as f64).powi(self.power)).round();
        if values < MOST_VALUES {
            return Bytes::ZERO;
        }
        let splits = |each: f64| (values / each).ceil() as u64;
        self.step * splits(FEWEST_VALUES).min(self.filling).max(splits(MOST_VALUES))
    }
}

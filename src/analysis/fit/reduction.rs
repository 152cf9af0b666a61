//! Predicts the buffer in which PyTorch's reduction kernels gather partial sums, as for the
//! gradient of a bias.
//!
//! It is the one workspace for which extrapolation is badly wrong. It grows with the batch until
//! the kernel has enough thread blocks to fill the GPU, at about 132 MiB, and then almost stops. A
//! line through two small runs can predict ten times that. The rules are those of `setReduceConfig`
//! in ATen's Reduce.cuh.

use gpumem_core::model::Bytes;

use super::block::{RecordedBlock, SizeSample};

/// The resident threads of an H100 or H200. The buffer levels off sooner on a smaller GPU, so this
/// errs on the safe side.
const RESIDENT_THREADS: u64 = 132 * 2048;
/// The kernel's threads per block, before dividing by its vector width.
const THREADS_PER_BLOCK: u64 = 512;
const WARP: u64 = 32;
/// The kernel's vector widths. It uses the widest that divides its number of outputs.
const VECTOR_WIDTHS: [u64; 3] = [4, 2, 1];
/// The size in bytes of a partial sum, and of a semaphore.
const WORD: u64 = 4;
/// A reduction is split once each thread has this many values, and no thread is left with more.
const MOST_VALUES: f64 = 256.0;
/// A reduction is not split further than this many values per thread.
const FEWEST_VALUES: f64 = 16.0;

/// A model of how the partial-sum buffer of a PyTorch reduction kernel grows with the run's size.
/// It grows until the kernel's thread blocks fill the GPU, and then levels off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReductionBuffer {
    /// The bytes that each split of the reduction adds to the buffer.
    step: Bytes,
    /// The number of splits that fills the GPU.
    filling: u64,
    /// The values for each thread before any split, at size 1.
    values: f64,
    /// The power of the size with which `values` grows.
    power: i32,
}

/// Returns the number of columns in the kernel's grid, if `buffer` looks like a reduction buffer.
/// The kernel allocates its buffer, then one semaphore per column, and frees both together.
pub fn columns(buffer: &RecordedBlock, next: Option<&RecordedBlock>) -> Option<u64> {
    let semaphores = next.filter(|next| next.is_scratch && next.stack == buffer.stack)?;
    let are_freed_together = buffer.freed?.abs_diff(semaphores.freed?) == 1;
    let count = semaphores.size.0 / WORD;
    (are_freed_together && count > 0 && semaphores.size.0.is_multiple_of(WORD)).then_some(count)
}

/// Returns the bytes that each split adds to a buffer of this size, and the number of splits that
/// fills the GPU.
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

impl ReductionBuffer {
    /// Fits the model to `seen`, which is in order of size. `power` is that of the neighbouring
    /// tensors. Returns `None` if the bytes are not those of a growing reduction buffer.
    pub fn of(seen: &[SizeSample], columns: u64, power: i32) -> Option<Self> {
        let (step, filling) = layout(Bytes(seen.last()?.bytes as u64), columns)?;
        let splits = |it: &SizeSample| it.bytes / step.0 as f64;
        let has_stopped_early = seen.len() > 1
            && seen.iter().all(|it| it.bytes == seen[0].bytes && splits(it) != filling as f64);
        if has_stopped_early || seen.iter().any(|it| splits(it).fract() != 0.0) {
            return None;
        }
        // While the splits exactly fill the GPU, they give only a lower bound on the values.
        let values = |it: &SizeSample| {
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

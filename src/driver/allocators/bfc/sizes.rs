//! How XLA rounds a size, and how it shrinks one after an OOM.

use gpumem_core::model::Bytes;

/// XLA rounds every size up to a multiple of this.
pub const MIN_ALLOCATION: Bytes = Bytes(256);
/// After an OOM, a region is requested again at this fraction of its size.
const BACK_OFF: f32 = 0.9;

/// Returns the smaller size to try after an OOM. XLA computes it in single precision, which shows
/// in the sizes that it logs.
pub fn backed_off(size: Bytes) -> Bytes {
    let smaller = Bytes((size.0 as f32 * BACK_OFF) as u64).round_up(MIN_ALLOCATION);
    // Rounding up can undo the reduction, so the size shrinks by at least `MIN_ALLOCATION`.
    smaller.min(size.saturating_sub(MIN_ALLOCATION))
}

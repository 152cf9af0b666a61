//! How XLA rounds a size, and how it shrinks one after an OOM.

use gpumem_core::model::Bytes;

/// Every size is a multiple of this.
pub const GRAIN: Bytes = Bytes(256);
/// A region that the driver refuses is asked for again at this share of its size.
const BACK_OFF: f32 = 0.9;

/// XLA does this in single precision, which shows in the sizes that it logs.
pub fn backed_off(size: Bytes) -> Bytes {
    let smaller = Bytes((size.0 as f32 * BACK_OFF) as u64).round_up(GRAIN);
    // Rounding up can undo the cut, so it is at least a grain.
    smaller.min(size.beyond(GRAIN))
}

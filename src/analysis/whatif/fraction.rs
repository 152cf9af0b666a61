//! Converts between XLA's memory fraction and the sizes of its pool.

use gpumem_core::model::{Bytes, FractionVariable, XlaFraction, XlaSettings};
use gpumem_driver::PAGE;

use super::workload::AllocatorSetup;

/// A cap above this share counts as the whole GPU, because XLA uses CUDA's total, which is a little
/// less than NVML's.
const NEARLY_ALL: f64 = 0.985;

/// Returns the setup of an XLA pool on a GPU of the given size. `fraction` must be the one in
/// effect.
pub fn with_fraction(gpu: Bytes, fraction: XlaFraction, preallocates: bool) -> AllocatorSetup {
    let start = gpu.scaled(fraction.start).round_up(PAGE);
    let cap = gpu.scaled(fraction.cap).round_down(PAGE);
    let limit = Some(start.max(cap));
    AllocatorSetup::Xla { limit, start: (start < cap).then_some(start), preallocates }
}

/// The inverse of `with_fraction`. It aims half a page lower, since XLA rounds up.
pub fn fraction_of(setup: &AllocatorSetup, gpu: Bytes) -> XlaFraction {
    let share = |size: Bytes| size.saturating_sub(PAGE / 2).fraction_of(gpu);
    match *setup {
        AllocatorSetup::Xla { limit: Some(limit), start: Some(start), .. } => {
            let cap = limit.fraction_of(gpu);
            XlaFraction { start: share(start), cap: if cap > NEARLY_ALL { 1.0 } else { cap } }
        }
        _ => setup.limit().map(share).map_or(XlaFraction::FIXED_DEFAULT, XlaFraction::fixed),
    }
}

/// An environment variable and its value.
pub type Assignment = (String, String);

/// Returns the environment variable and value that set this fraction, to so many decimals.
pub fn assignment(fraction: XlaFraction, usual: FractionVariable, decimals: usize) -> Assignment {
    let flag = FractionVariable::Flag;
    if fraction.grows() || usual == flag {
        (XlaSettings::FLAGS.into(), format!("{flag}={fraction:.decimals$}"))
    } else {
        (usual.to_string(), format!("{fraction:.decimals$}"))
    }
}

//! Searches for the size at which a program begins to run out of memory.

use crate::bisection::bisect;

/// The largest size that is considered. It exceeds any batch size or length, and is small enough
/// that sums cannot overflow.
pub const MAX_SIZE: u64 = 1 << 40;
/// A failure below this many consecutive sizes that fit is an accident of layout, and not where
/// failure begins.
const CLEAR_IN_A_ROW: u64 = 16;
/// The search stops after this many consecutive sizes that fit easily.
const EASY_IN_A_ROW: usize = 8;

/// Parses a size that the user typed. It must be from 1 to `MAX_SIZE`.
pub fn parse_size(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|size| (1..=MAX_SIZE).contains(size))
}

/// Returns a size that fits, or 0, such that the next size does not. It doubles `start` and then
/// bisects.
pub fn boundary(start: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let mut low = 0;
    let mut high = start.clamp(1, MAX_SIZE);
    while fits(high) {
        if high == MAX_SIZE {
            return high;
        }
        low = high;
        high = (high * 2).min(MAX_SIZE);
    }
    bisect(low, high, fits)
}

/// Returns a size at or below `start` that fits, or 0. It steps down in doubling strides and then
/// bisects, so it needs few tries if the boundary is near.
pub fn boundary_below(start: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let mut high = start + 1;
    let mut stride = 1;
    while high > stride && !fits(high - stride) {
        high -= stride;
        stride *= 2;
    }
    bisect(high.saturating_sub(stride), high, fits)
}

/// The outcome of replaying a program at one problem size: it fails, barely fits, or fits easily.
pub enum SizeOutcome {
    Fails,
    /// The run comes near the limit, so a nearby size may fail because of an unlucky layout.
    BarelyFits,
    FitsEasily,
}

/// The problem size above which a program runs out of memory, and the isolated smaller sizes that
/// fail too.
#[derive(Debug, PartialEq)]
pub struct FailureThreshold {
    /// The largest size below the threshold.
    pub largest: u64,
    /// Smaller sizes that fail although many above them fit, in order.
    pub unlucky: Vec<u64>,
}

/// Searches down from `boundary` for more failures, since fitting is not monotonic in the size. It
/// stops after a few consecutive sizes that fit easily, or after `most_tries`.
pub fn failure_threshold(
    boundary: u64,
    most_tries: usize,
    attempt: impl Fn(u64) -> SizeOutcome,
) -> FailureThreshold {
    let mut threshold = FailureThreshold { largest: boundary, unlucky: Vec::new() };
    let mut easy = 0;
    for size in (1..boundary).rev().take(most_tries) {
        let outcome = attempt(size);
        easy = if let SizeOutcome::FitsEasily = outcome { easy + 1 } else { 0 };
        match outcome {
            SizeOutcome::Fails if threshold.largest - size < CLEAR_IN_A_ROW => {
                threshold.largest = size - 1
            }
            SizeOutcome::Fails => threshold.unlucky.insert(0, size),
            _ if easy == EASY_IN_A_ROW => break,
            _ => {}
        }
    }
    threshold
}

#[cfg(test)]
mod tests;

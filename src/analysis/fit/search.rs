//! Finds the size at which failure begins.

/// Beyond any batch or length, and small enough that sums of sizes cannot overflow.
pub const MOST_SIZE: u64 = 1 << 40;
/// A failure below so many sizes that fit is an accident of layout, and not where failure begins.
const CLEAR_IN_A_ROW: u64 = 16;
const EASY_IN_A_ROW: usize = 8;

/// As a user types it.
pub fn parse_size(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|size| (1..=MOST_SIZE).contains(size))
}

/// A size that fits, or 0, beside a next one that does not. It doubles `start` and then bisects.
pub fn boundary(start: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let mut low = 0;
    let mut high = start.clamp(1, MOST_SIZE);
    while fits(high) {
        if high == MOST_SIZE {
            return high;
        }
        low = high;
        high = (high * 2).min(MOST_SIZE);
    }
    between(low, high, fits)
}

fn between(mut low: u64, mut high: u64, fits: impl Fn(u64) -> bool) -> u64 {
    while high - low > 1 {
        let middle = low.midpoint(high);
        if fits(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}

/// As `boundary`, at or below `start`, with few tries if it is near.
pub fn boundary_below(start: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let mut high = start + 1;
    let mut stride = 1;
    while high > stride && !fits(high - stride) {
        high -= stride;
        stride *= 2;
    }
    between(high.saturating_sub(stride), high, fits)
}

/// How one size went.
pub enum Try {
    Fails,
    /// It comes near the limit, so a size nearby may fail by an unlucky layout.
    Scrapes,
    FitsEasily,
}

/// Where failure begins.
#[derive(Debug, PartialEq)]
pub struct Onset {
    /// The last size before it.
    pub largest: u64,
    /// Smaller sizes that fail although many above them fit, in order.
    pub unlucky: Vec<u64>,
}

/// Fitting is not monotonic, so this goes down from a boundary in search of more failures. It stops
/// after a few sizes in a row that fit easily, or after `most_tries`.
pub fn onset(boundary: u64, most_tries: usize, attempt: impl Fn(u64) -> Try) -> Onset {
    let mut onset = Onset { largest: boundary, unlucky: Vec::new() };
    let mut easy = 0;
    for size in (1..boundary).rev().take(most_tries) {
        let outcome = attempt(size);
        easy = if let Try::FitsEasily = outcome { easy + 1 } else { 0 };
        match outcome {
            Try::Fails if onset.largest - size < CLEAR_IN_A_ROW => onset.largest = size - 1,
            Try::Fails => onset.unlucky.insert(0, size),
            _ if easy == EASY_IN_A_ROW => break,
            _ => {}
        }
    }
    onset
}

#[cfg(test)]
mod tests;

//! Finds the size at which failure begins.

/// Beyond any batch or length, and small enough that sums of sizes cannot overflow.
pub const MOST_SIZE: u64 = 1 << 40;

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
    /// The cache had to be emptied on the way, so a size nearby may fail by an unlucky layout.
    Scrapes,
    FitsEasily,
}

/// Fitting is not monotonic, so this goes down from a boundary to the lowest failure. It stops after
/// a few sizes in a row that fit easily, or after `most_tries`.
pub fn before_first_failure(boundary: u64, most_tries: usize, attempt: impl Fn(u64) -> Try) -> u64 {
    const EASY_IN_A_ROW: usize = 8;
    let mut last = boundary;
    let mut easy = 0;
    for size in (1..boundary).rev().take(most_tries) {
        match attempt(size) {
            Try::Fails => (last, easy) = (size - 1, 0),
            Try::Scrapes => easy = 0,
            Try::FitsEasily if easy + 1 == EASY_IN_A_ROW => break,
            Try::FitsEasily => easy += 1,
        }
    }
    last
}

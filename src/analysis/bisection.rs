//! Finds by bisection the point at which a condition on whole numbers stops holding.

/// Returns a number from `low` to just below `high` for which `holds` is true, and for whose
/// successor it is false. It is taken to be true for `low` and false for `high`.
pub fn bisect(mut low: u64, mut high: u64, holds: impl Fn(u64) -> bool) -> u64 {
    while high - low > 1 {
        let middle = low.midpoint(high);
        if holds(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}

//! Banded sequence alignment: pairs the items of two sequences in order, at the least total cost.

/// The cost of leaving an item unpaired.
pub const GAP_COST: u32 = 10;
/// The size limit of the dynamic-programming table. Each cell takes a byte and a few nanoseconds.
const MOST_CELLS: usize = 200_000_000;

/// One step of the edit-distance alignment that matches two runs' blocks or source lines: pair two
/// items, or skip one from either sequence.
#[derive(Clone, Copy)]
enum AlignmentMove {
    Pair,
    SkipFirst,
    SkipSecond,
}

/// Aligns two sequences of the given lengths, and returns the indexes of each pair in order. `cost`
/// returns `None` for items that cannot be paired.
///
/// The sequences may drift apart by the difference of their lengths plus `slack`, which must be at
/// least 1. Returns `None` if they are too long, and too different in length, to be compared.
pub fn align(
    (first, second): (usize, usize),
    slack: usize,
    cost: impl Fn(usize, usize) -> Option<u32>,
) -> Option<Vec<(usize, usize)>> {
    let behind = first.saturating_sub(second) + slack;
    let ahead = second.saturating_sub(first) + slack;
    let band = |row: usize| row.saturating_sub(behind)..second.min(row + ahead) + 1;
    let width = (behind + ahead).min(second) + 1;
    let cells = width.checked_mul(first + 1).filter(|&cells| cells <= MOST_CELLS)?;
    let cell = |row: usize, column: usize| row * width + column - band(row).start;

    // Each total is the least cost of the first `row` and the first `column` items.
    let mut moves = vec![AlignmentMove::SkipSecond; cells];
    let gap = u64::from(GAP_COST);
    let mut above: Vec<u64> = (0..=second as u64).map(|skipped| skipped * gap).collect();
    let mut totals = above.clone();
    for row in 1..=first {
        let reached = band(row - 1);
        let columns = band(row);
        for column in columns.clone() {
            let mut best = (u64::MAX, AlignmentMove::Pair);
            if column > reached.start
                && let Some(cost) = cost(row - 1, column - 1)
            {
                best.0 = above[column - 1] + u64::from(cost);
            }
            if column < reached.end && above[column] + gap < best.0 {
                best = (above[column] + gap, AlignmentMove::SkipFirst);
            }
            if column > columns.start && totals[column - 1] + gap < best.0 {
                best = (totals[column - 1] + gap, AlignmentMove::SkipSecond);
            }
            (totals[column], moves[cell(row, column)]) = best;
        }
        std::mem::swap(&mut above, &mut totals);
    }

    let mut pairs = Vec::new();
    let mut row = first;
    let mut column = second;
    while row > 0 && column > 0 {
        match moves[cell(row, column)] {
            AlignmentMove::Pair => {
                row -= 1;
                column -= 1;
                pairs.push((row, column));
            }
            AlignmentMove::SkipFirst => row -= 1,
            AlignmentMove::SkipSecond => column -= 1,
        }
    }
    pairs.reverse();
    Some(pairs)
}

#[cfg(test)]
mod tests;

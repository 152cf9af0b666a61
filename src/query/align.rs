//! Pairs the items of two sequences in order, at the least cost.

/// What it costs to leave an item without a partner.
pub const GAP: u32 = 10;
/// Each cell of the table takes a byte and a few nanoseconds.
const MOST_CELLS: usize = 200_000_000;

#[derive(Clone, Copy)]
enum Move {
    Pair,
    SkipFirst,
    SkipSecond,
}

/// The positions of each pair, in order. `cost` is `None` for items that cannot be partners.
///
/// The sequences may drift apart by the difference of their lengths, and by `slack` more, which is
/// at least 1. `None` means that they are too long, and too unlike in length, to be compared.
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
    let mut moves = vec![Move::SkipSecond; cells];
    let mut above: Vec<u64> = (0..=second as u64).map(|skipped| skipped * u64::from(GAP)).collect();
    let mut totals = above.clone();
    for row in 1..=first {
        let reached = band(row - 1);
        let columns = band(row);
        for column in columns.clone() {
            let mut best = (u64::MAX, Move::Pair);
            if column > reached.start
                && let Some(cost) = cost(row - 1, column - 1)
            {
                best.0 = above[column - 1] + u64::from(cost);
            }
            if column < reached.end && above[column] + u64::from(GAP) < best.0 {
                best = (above[column] + u64::from(GAP), Move::SkipFirst);
            }
            if column > columns.start && totals[column - 1] + u64::from(GAP) < best.0 {
                best = (totals[column - 1] + u64::from(GAP), Move::SkipSecond);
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
            Move::Pair => {
                row -= 1;
                column -= 1;
                pairs.push((row, column));
            }
            Move::SkipFirst => row -= 1,
            Move::SkipSecond => column -= 1,
        }
    }
    pairs.reverse();
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The length of the longest common subsequence, by the whole table.
    fn longest_common(first: &[u8], second: &[u8]) -> usize {
        let mut lengths = vec![vec![0; second.len() + 1]; first.len() + 1];
        for (i, a) in first.iter().enumerate() {
            for (j, b) in second.iter().enumerate() {
                let skipping = lengths[i][j + 1].max(lengths[i + 1][j]);
                lengths[i + 1][j + 1] = if a == b { lengths[i][j] + 1 } else { skipping };
            }
        }
        lengths[first.len()][second.len()]
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn pairs_are_in_order_and_with_enough_slack_as_many_as_can_be(
            first in prop::collection::vec(0..4u8, 0..30),
            second in prop::collection::vec(0..4u8, 0..30),
            slack in 1..40usize,
        ) {
            let cost = |i: usize, j: usize| (first[i] == second[j]).then_some(0);
            let pairs = align((first.len(), second.len()), slack, cost).unwrap();
            prop_assert!(pairs.iter().all(|&(i, j)| first[i] == second[j]));
            prop_assert!(pairs.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1));
            if slack >= 30 {
                prop_assert_eq!(pairs.len(), longest_common(&first, &second));
            }
        }
    }
}

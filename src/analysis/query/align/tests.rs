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
    #![proptest_config(gpumem_core::testing::seeded(300))]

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

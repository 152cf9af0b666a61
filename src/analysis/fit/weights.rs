//! Distinguishes copies of weights, whose size is constant, from blocks that scale with the batch.

use std::collections::BTreeMap;

use gpumem_core::model::{Bytes, Role};

use super::run::RecordedRun;

/// A compiler pads a matrix by up to this share, to suit its kernels.
const PADDING: f64 = 0.002;

/// The number of a model's weights that have each size in bytes, at their own precision or at half
/// or twice that. It is used to recognise casts and copies of weights.
pub struct WeightSizes(BTreeMap<Bytes, usize>);

impl WeightSizes {
    pub fn of(run: &RecordedRun) -> Self {
        let mut copies = BTreeMap::new();
        for weight in run.blocks.iter().filter(|block| block.role == Some(Role::Parameter)) {
            for size in [weight.size / 2, weight.size, weight.size * 2] {
                *copies.entry(size).or_default() += 1;
            }
        }
        Self(copies)
    }

    /// Returns how many weights a block of this size could be a copy of.
    pub fn count_matching(&self, size: Bytes) -> usize {
        self.0.range(size.saturating_sub(size.scaled(PADDING))..=size).map(|(_, count)| count).sum()
    }
}

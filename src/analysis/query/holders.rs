//! Adds up the live blocks at a moment by any key, and ranks the totals.

use std::cmp::Reverse;
use std::hash::Hash;

use gpumem_core::model::{Bytes, ObjectKind};
use gpumem_core::store::{LiveObject, Moment};
use itertools::Itertools;

use super::index::Delta;
use super::owner::Grouping;
use super::ranked::{MinSet, RankedMap, SizeRank};

/// The total size and number of the live blocks that share one key, such as a call site or a
/// module.
#[derive(Clone, Copy)]
pub struct OwnerTotal<'a, K> {
    pub key: K,
    pub size: Bytes,
    pub count: usize,
    /// The largest block, or the oldest among equals. It represents the rest, for example by its
    /// age.
    pub largest: LiveObject<'a>,
}

/// The running total and the set of blocks for one key of an `OwnerRanking`.
#[derive(Default)]
struct OwnerBlocks {
    size: Bytes,
    blocks: MinSet<SizeRank>,
}

/// Live blocks added up by a key `K`, such as their call site, to be listed largest first. It can
/// be filled at once, or kept up to date in an `IncrementalIndex`.
pub struct OwnerRanking<K>(RankedMap<K, OwnerBlocks>);

impl<K> Default for OwnerRanking<K> {
    fn default() -> Self {
        Self(RankedMap::default())
    }
}

impl<K: Copy + Eq + Hash> OwnerRanking<K> {
    /// Adds or removes a block. `grouping` decides how many bytes it counts for, and `key` returns
    /// its owner, or `None` to leave it out.
    pub fn fold<'a>(
        &mut self,
        delta: Delta,
        block: LiveObject<'a>,
        grouping: Grouping,
        key: impl FnOnce(LiveObject<'a>) -> Option<K>,
    ) {
        let size = grouping.charge(block.object);
        if !size.is_zero()
            && let Some(key) = key(block)
        {
            let holding = self.0.edit(key);
            delta.apply(&mut holding.size, size);
            holding.blocks.apply(delta, (Reverse(block.object.size), block.born));
        }
    }

    /// Returns the number of owners, and their totals with the largest first. `moment` must be the
    /// one whose blocks were folded in.
    pub fn holders<'a>(
        &mut self,
        moment: Moment<'a>,
    ) -> (usize, impl Iterator<Item = OwnerTotal<'a, K>> + Clone) {
        let ranked = self.0.ranked(|it| Some((Reverse(it.size), it.blocks.least()?.1)));
        let count = ranked.len();
        let holders = ranked.filter_map(move |((_, born), key, holding)| {
            let largest = moment.object(moment.track.object_at(born)?.id)?;
            Some(OwnerTotal { key, size: holding.size, count: holding.blocks.count(), largest })
        });
        (count, holders)
    }
}

/// Adds up the blocks that are live at `moment` by `key`, and returns the totals with the largest
/// first.
pub fn holders<'a, K: Copy + Eq + Hash>(
    moment: Moment<'a>,
    grouping: Grouping,
    mut key: impl FnMut(LiveObject<'a>) -> Option<K>,
) -> Vec<OwnerTotal<'a, K>> {
    let mut ranking = OwnerRanking::default();
    moment.objects().for_each(|block| ranking.fold(Delta::Added, block, grouping, &mut key));
    ranking.holders(moment).1.collect()
}

/// Returns the device blocks in use, the largest request first.
pub fn largest_blocks(moment: Moment<'_>) -> Vec<LiveObject<'_>> {
    let size = |block: &LiveObject| Grouping::Role.charge(block.object);
    let in_use =
        |block: &LiveObject| block.object.kind == ObjectKind::Block && !size(block).is_zero();
    let blocks = moment.objects().filter(in_use);
    blocks.sorted_unstable_by_key(|block| (Reverse(size(block)), block.born)).collect()
}

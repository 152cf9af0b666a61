//! What is alive at a moment, added up by any key.

use std::cmp::Reverse;
use std::hash::Hash;

use gpumem_core::model::{Bytes, Kind};
use gpumem_core::store::{Alive, Moment};

use super::index::Delta;
use super::owner::Grouping;
use super::ranked::{MinSet, Rank, RankedMap};

#[derive(Clone, Copy)]
pub struct Holder<'a, K> {
    pub key: K,
    pub size: Bytes,
    pub count: usize,
    /// It speaks for the rest, as with its age. Among equals, the oldest.
    pub largest: Alive<'a>,
}

/// The blocks that one holder has.
#[derive(Default)]
struct Holding {
    size: Bytes,
    blocks: MinSet<Rank>,
}

/// Blocks added up by their holders. It can be filled at once, or kept in an `Index`.
pub struct Ranking<K>(RankedMap<K, Holding>);

impl<K> Default for Ranking<K> {
    fn default() -> Self {
        Self(RankedMap::default())
    }
}

impl<K: Copy + Eq + Hash> Ranking<K> {
    /// `grouping` says what the block counts for, and `key` which holder it is of, if any.
    pub fn fold<'a>(
        &mut self,
        delta: Delta,
        block: Alive<'a>,
        grouping: Grouping,
        key: impl FnOnce(Alive<'a>) -> Option<K>,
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

    /// How many holders there are, and each of them, the largest first. `moment` is the one whose
    /// blocks were folded in.
    pub fn holders<'a>(
        &mut self,
        moment: Moment<'a>,
    ) -> (usize, impl Iterator<Item = Holder<'a, K>> + Clone) {
        let ranked = self.0.ranked(|it| Some((Reverse(it.size), it.blocks.least()?.1)));
        let count = ranked.len();
        let holders = ranked.filter_map(move |((_, born), key, holding)| {
            let largest = moment.object(moment.track.object_at(born)?.id)?;
            Some(Holder { key, size: holding.size, count: holding.blocks.count(), largest })
        });
        (count, holders)
    }
}

/// The `Ranking` of all that is alive at one moment.
pub fn holders<'a, K: Copy + Eq + Hash>(
    moment: Moment<'a>,
    grouping: Grouping,
    mut key: impl FnMut(Alive<'a>) -> Option<K>,
) -> Vec<Holder<'a, K>> {
    let mut ranking = Ranking::default();
    moment.objects().for_each(|block| ranking.fold(Delta::Added, block, grouping, &mut key));
    ranking.holders(moment).1.collect()
}

/// The device blocks in use, the largest request first.
pub fn largest_blocks(moment: Moment<'_>) -> Vec<Alive<'_>> {
    let size = |block: &Alive| Grouping::Role.charge(block.object);
    let in_use = |block: &Alive| block.object.kind == Kind::Block && !size(block).is_zero();
    let mut blocks: Vec<_> = moment.objects().filter(in_use).collect();
    blocks.sort_unstable_by_key(|block| (Reverse(size(block)), block.born));
    blocks
}

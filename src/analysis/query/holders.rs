//! What is alive at a moment, added up by any key.

use std::cmp::Reverse;
use std::hash::Hash;

use gpumem_core::model::{Bytes, FastMap, Kind};
use gpumem_core::store::{Alive, Moment};

use super::owner::Grouping;

#[derive(Clone, Copy)]
pub struct Holder<'a, K> {
    pub key: K,
    pub size: Bytes,
    pub count: usize,
    /// It speaks for the rest, as with its age. Among equals, the oldest.
    pub largest: Alive<'a>,
}

/// The largest first. `grouping` says what a block counts for, and `key` which holder it is of, if
/// any.
pub fn holders<'a, K: Copy + Eq + Hash>(
    moment: Moment<'a>,
    grouping: Grouping,
    mut key: impl FnMut(Alive<'a>) -> Option<K>,
) -> Vec<Holder<'a, K>> {
    let rank = |block: Alive| (block.object.size, Reverse(block.born));
    let mut holders = FastMap::<K, Holder<K>>::default();
    for block in moment.objects() {
        let size = grouping.charge(block.object);
        if size.is_zero() {
            continue;
        }
        let Some(key) = key(block) else { continue };
        let first = Holder { key, size: Bytes::ZERO, count: 0, largest: block };
        let holder = holders.entry(key).or_insert(first);
        holder.size += size;
        holder.count += 1;
        if rank(block) > rank(holder.largest) {
            holder.largest = block;
        }
    }
    let mut holders: Vec<_> = holders.into_values().collect();
    holders.sort_by_key(|holder| (Reverse(holder.size), holder.largest.born));
    holders
}

/// The device blocks in use, the largest request first.
pub fn largest_blocks(moment: Moment<'_>) -> Vec<Alive<'_>> {
    let size = |block: &Alive| Grouping::Role.charge(block.object);
    let in_use = |block: &Alive| block.object.kind == Kind::Block && !size(block).is_zero();
    let mut blocks: Vec<_> = moment.objects().filter(in_use).collect();
    blocks.sort_unstable_by_key(|block| (Reverse(size(block)), block.born));
    blocks
}

//! Indexes each pool's segments and reserved ranges, with the blocks inside them.

use std::cmp::Reverse;

use gpumem_core::model::{Bytes, EventId, FastMap, ObjectId, ObjectKind, PoolKind, Symbol};
use gpumem_core::store::{LiveObject, Moment, Track};

use super::index::{Delta, IncrementalIndex};
use super::ranked::{MinSet, RankedMap, SizeRank};

/// How much of one segment or reserved range its live blocks use. They keep the idle remainder from
/// being released.
#[derive(Default)]
pub struct SegmentUsage {
    /// `None` once the segment is released, or if it belongs to a private pool, which emptying the
    /// cache leaves alone.
    kind: Option<ObjectKind>,
    committed: Bytes,
    /// Each block's size, and the event that made it.
    blocks: MinSet<(Bytes, EventId)>,
    pub used: Bytes,
}

impl SegmentUsage {
    pub fn idle(&self) -> Bytes {
        self.committed.saturating_sub(self.used)
    }

    pub fn block_count(&self) -> usize {
        self.blocks.count()
    }

    /// Returns the segment's sort key, if live blocks keep its idle memory from being released.
    fn rank(&self) -> Option<SizeRank> {
        let (_, born) = self.blocks.least().filter(|_| !self.idle().is_zero())?;
        Some((Reverse(self.idle()), born))
    }

    fn tally(&self, delta: Delta, sums: &mut ReleasableSums) {
        match self.kind {
            Some(ObjectKind::ReservedRange) => delta.apply(&mut sums.in_reserved_ranges, self.used),
            Some(_) if self.block_count() == 0 => delta.apply(&mut sums.unused, self.committed),
            _ => {}
        }
    }
}

/// Running totals for what `empty_cache` would release from a pool: empty segments and the mapped
/// pages of expandable segments, less the live blocks in those pages.
#[derive(Default)]
struct ReleasableSums {
    /// The bytes committed in segments that hold no block. The pages of an expandable segment count
    /// among them.
    unused: Bytes,
    /// The bytes of blocks in reserved ranges, which occupy such pages.
    in_reserved_ranges: Bytes,
}

/// The state of a `SegmentIndex`: each pool's segments, and the totals of the pools' reserved
/// ranges.
#[derive(Default)]
struct SegmentsByPool {
    segments: FastMap<Symbol, (RankedMap<ObjectId, SegmentUsage>, ReleasableSums)>,
    reserved_range_count: usize,
    reserved_range_size: Bytes,
}

impl SegmentsByPool {
    fn fold(&mut self, track: &Track, delta: Delta, LiveObject { object, born }: LiveObject) {
        let id = match (object.kind, object.parent) {
            (ObjectKind::Block, Some(parent)) => parent,
            (ObjectKind::ReservedRange | ObjectKind::Segment, _) => object.id,
            _ => return,
        };
        if object.kind == ObjectKind::ReservedRange && object.pool != Symbol::default() {
            delta.apply(&mut self.reserved_range_size, object.size);
            match delta {
                Delta::Added => self.reserved_range_count += 1,
                Delta::Removed => self.reserved_range_count -= 1,
            }
        }
        let (segments, sums) = self.segments.entry(object.pool).or_default();
        let segment = segments.edit(id);
        segment.tally(Delta::Removed, sums);
        if object.kind == ObjectKind::Block {
            segment.blocks.apply(delta, (object.size, born));
            delta.apply(&mut segment.used, object.size);
        } else {
            let is_private = object.private_pool().is_some()
                && track.pool_kind(object.pool) == Some(PoolKind::Torch);
            let counts = delta == Delta::Added && !is_private;
            segment.kind = counts.then_some(object.kind);
            segment.committed = if counts { object.committed } else { Bytes::ZERO };
        }
        segment.tally(Delta::Added, sums);
    }
}

/// An incrementally updated index of one process's allocator segments on one GPU. It finds the
/// partly used segments of a pool, and how much the pool could release, at any moment.
#[derive(Default)]
pub struct SegmentIndex(IncrementalIndex<SegmentsByPool>);

impl SegmentIndex {
    fn at(&mut self, moment: Moment) -> &mut SegmentsByPool {
        self.0.at(moment, |pools, delta, alive| pools.fold(moment.track, delta, alive))
    }

    /// Returns a pool's segments that have both live blocks and idle memory, those with the most
    /// idle memory first. Each comes with the event that allocated its smallest block.
    pub fn partly_used(
        &mut self,
        moment: Moment,
        pool: Symbol,
    ) -> impl ExactSizeIterator<Item = (EventId, &SegmentUsage)> {
        let (segments, _) = self.at(moment).segments.entry(pool).or_default();
        segments.ranked(SegmentUsage::rank).map(|((_, born), _, segment)| (born, segment))
    }

    /// Returns what `empty_cache` would release: whole segments with no block in them, or idle
    /// pages.
    pub fn releasable(&mut self, moment: Moment, pool: Symbol) -> Bytes {
        let (_, sums) = self.at(moment).segments.entry(pool).or_default();
        sums.unused.saturating_sub(sums.in_reserved_ranges)
    }

    /// Returns the number of address ranges that the pools have reserved, and their total size.
    pub fn reserved_ranges(&mut self, moment: Moment) -> (usize, Bytes) {
        let pools = self.at(moment);
        (pools.reserved_range_count, pools.reserved_range_size)
    }
}

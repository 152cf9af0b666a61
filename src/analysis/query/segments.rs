//! Each pool's segments and reserved ranges, with the blocks that lie in them.

use std::cmp::Reverse;

use gpumem_core::model::{Bytes, EventId, FastMap, Kind, ObjectId, PoolKind, Symbol};
use gpumem_core::store::{Alive, Moment, Track};

use super::index::{Delta, Index};
use super::ranked::{MinSet, Rank, RankedMap};

/// A segment or reserved range, as far as its blocks keep its memory from being released.
#[derive(Default)]
pub struct Segment {
    /// `None` once it is gone, or if it is a private pool's, which emptying the cache leaves alone.
    kind: Option<Kind>,
    committed: Bytes,
    /// Each block's size, and the event that made it.
    blocks: MinSet<(Bytes, EventId)>,
    pub used: Bytes,
}

impl Segment {
    pub fn idle(&self) -> Bytes {
        self.committed.beyond(self.used)
    }

    pub fn block_count(&self) -> usize {
        self.blocks.count()
    }

    /// `None` unless live blocks keep this segment's idle memory from being released.
    fn rank(&self) -> Option<Rank> {
        let (_, born) = self.blocks.least().filter(|_| !self.idle().is_zero())?;
        Some((Reverse(self.idle()), born))
    }

    fn tally(&self, delta: Delta, sums: &mut Releasable) {
        match self.kind {
            Some(Kind::Window) => delta.apply(&mut sums.in_windows, self.used),
            Some(_) if self.block_count() == 0 => delta.apply(&mut sums.unused, self.committed),
            _ => {}
        }
    }
}

/// The two sums that say what a pool could release.
#[derive(Default)]
struct Releasable {
    /// Committed in segments that hold no block. The pages of an expandable segment are among them.
    unused: Bytes,
    /// In blocks that lie on such pages.
    in_windows: Bytes,
}

#[derive(Default)]
struct Pools {
    segments: FastMap<Symbol, (RankedMap<ObjectId, Segment>, Releasable)>,
    window_count: usize,
    window_size: Bytes,
}

impl Pools {
    fn fold(&mut self, track: &Track, delta: Delta, Alive { object, born }: Alive) {
        let id = match (object.kind, object.parent) {
            (Kind::Block, Some(parent)) => parent,
            (Kind::Window | Kind::Segment, _) => object.id,
            _ => return,
        };
        if object.kind == Kind::Window && object.pool != Symbol::default() {
            delta.apply(&mut self.window_size, object.size);
            match delta {
                Delta::Added => self.window_count += 1,
                Delta::Removed => self.window_count -= 1,
            }
        }
        let (segments, sums) = self.segments.entry(object.pool).or_default();
        let segment = segments.edit(id);
        segment.tally(Delta::Removed, sums);
        if object.kind == Kind::Block {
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

/// Answers what the pools' segments hold, at any moment of one track.
#[derive(Default)]
pub struct SegmentIndex(Index<Pools>);

impl SegmentIndex {
    fn at(&mut self, moment: Moment) -> &mut Pools {
        self.0.at(moment, |pools, delta, alive| pools.fold(moment.track, delta, alive))
    }

    /// A pool's segments that have both blocks and idle memory, the idlest first. Each comes with
    /// the event that made its smallest block.
    pub fn partly_used(
        &mut self,
        moment: Moment,
        pool: Symbol,
    ) -> impl ExactSizeIterator<Item = (EventId, &Segment)> {
        let (segments, _) = self.at(moment).segments.entry(pool).or_default();
        segments.ranked(Segment::rank).map(|((_, born), _, segment)| (born, segment))
    }

    /// What `empty_cache` would give back: whole segments with no block in them, or idle pages.
    pub fn releasable(&mut self, moment: Moment, pool: Symbol) -> Bytes {
        let (_, sums) = self.at(moment).segments.entry(pool).or_default();
        sums.unused.beyond(sums.in_windows)
    }

    /// How many ranges the pools have reserved, and their size in all.
    pub fn windows(&mut self, moment: Moment) -> (usize, Bytes) {
        let pools = self.at(moment);
        (pools.window_count, pools.window_size)
    }
}

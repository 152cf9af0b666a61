//! The segments and windows of a lab's pools, with the blocks in them, kept up to date as the run
//! goes on. The lab has no private pools.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gpumem_core::model::{Bytes, FastMap, Kind, Ledger, Object, ObjectId, Symbol};
use gpumem_core::store::Track;

/// Puts the idlest first, and among equals the one whose smallest block is oldest.
type Rank = (Reverse<Bytes>, usize, ObjectId);

#[derive(Default)]
pub struct Home {
    object: Option<Object>,
    /// Each by its size and where it was made.
    pub blocks: BTreeSet<(Bytes, usize)>,
    pub used: Bytes,
}

impl Home {
    pub fn idle(&self) -> Bytes {
        self.object.map_or(Bytes::ZERO, |object| object.committed.beyond(self.used))
    }

    /// If its blocks keep idle memory from being given back.
    fn rank(&self) -> Option<Rank> {
        let &(_, born) = self.blocks.first().filter(|_| !self.idle().is_zero())?;
        Some((Reverse(self.idle()), born, self.object?.id))
    }

    /// What it has committed if it is an empty segment, and what is in it if it is a window.
    fn sizes(&self) -> (Bytes, Bytes) {
        match self.object {
            Some(Object { kind: Kind::Window, .. }) => (Bytes::ZERO, self.used),
            Some(segment) if self.blocks.is_empty() && segment.kind == Kind::Segment => {
                (segment.committed, Bytes::ZERO)
            }
            _ => (Bytes::ZERO, Bytes::ZERO),
        }
    }
}

#[derive(Default)]
struct OfPool {
    pinned: BTreeSet<Rank>,
    in_empty_segments: Bytes,
    in_windows: Bytes,
}

#[derive(Default)]
pub struct Homes {
    ledger: Ledger,
    homes: FastMap<ObjectId, Home>,
    pools: FastMap<Symbol, OfPool>,
    pub window_count: usize,
    pub window_size: Bytes,
}

impl Homes {
    /// The track must be the same each time, and never thinned.
    pub fn catch_up(&mut self, track: &Track) {
        for index in self.ledger.position()..track.len() {
            let replaced = self.ledger.fold(&track.events()[index]);
            let born = replaced.map_or(index, |versions| versions.first as usize);
            let (old, new) = track.versions(index);
            let is_pooled = |object: &&Object| object.pool != Symbol::default();
            if let Some(old) = old.filter(is_pooled) {
                self.remove(old, born);
            }
            if let Some(new) = new.filter(is_pooled) {
                self.add(new, born);
            }
        }
    }

    fn add(&mut self, object: &Object, born: usize) {
        if object.kind == Kind::Window {
            self.window_count += 1;
            self.window_size += object.size;
        }
        match (object.kind, object.parent) {
            (Kind::Block, Some(parent)) => self.edit(object.pool, parent, |home| {
                home.blocks.insert((object.size, born));
                home.used += object.size;
            }),
            (Kind::Window | Kind::Segment, _) => {
                self.edit(object.pool, object.id, |home| home.object = Some(*object));
            }
            _ => {}
        }
    }

    fn remove(&mut self, object: &Object, born: usize) {
        if object.kind == Kind::Window {
            self.window_count -= 1;
            self.window_size -= object.size;
        }
        match (object.kind, object.parent) {
            (Kind::Block, Some(parent)) => self.edit(object.pool, parent, |home| {
                home.blocks.remove(&(object.size, born));
                home.used -= object.size;
            }),
            (Kind::Window | Kind::Segment, _) => {
                self.edit(object.pool, object.id, |home| home.object = None);
            }
            _ => {}
        }
    }

    fn edit(&mut self, pool: Symbol, id: ObjectId, change: impl FnOnce(&mut Home)) {
        let pool = self.pools.entry(pool).or_default();
        let home = self.homes.entry(id).or_default();
        if let Some(rank) = home.rank() {
            pool.pinned.remove(&rank);
        }
        let (empty_before, inside_before) = home.sizes();
        change(home);
        let (empty, inside) = home.sizes();
        pool.pinned.extend(home.rank());
        pool.in_empty_segments = pool.in_empty_segments + empty - empty_before;
        pool.in_windows = pool.in_windows + inside - inside_before;
        if home.object.is_none() && home.blocks.is_empty() {
            self.homes.remove(&id);
        }
    }

    /// Those that have both blocks and idle memory, the idlest first.
    pub fn pinned(&self, pool: Symbol) -> impl ExactSizeIterator<Item = &Home> {
        let ranks = self.pools.get(&pool).map(|pool| pool.pinned.iter()).unwrap_or_default();
        ranks.map(|(_, _, id)| &self.homes[id])
    }

    /// What emptying PyTorch's cache would give back.
    pub fn releasable(&self, pool: Symbol) -> Bytes {
        let pool = self.pools.get(&pool);
        pool.map_or(Bytes::ZERO, |pool| pool.in_empty_segments.beyond(pool.in_windows))
    }
}

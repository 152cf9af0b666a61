//! What `holders` gives by site at the end of a growing track, at the cost of what has changed.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gpumem_core::model::{Bytes, FastMap, Kind, ObjectId, Symbol};
use gpumem_core::store::{Alive, Track};

use super::holders::Holder;
use super::owner::{Grouping, Key};
use super::site::Site;

/// Puts the largest first, and among equals the oldest: a size, and where a block was made.
type Rank = (Reverse<Bytes>, usize);

#[derive(Clone, Copy, PartialEq)]
struct Charge {
    shelf: Symbol,
    site: Key,
    rank: Rank,
}

#[derive(Default)]
struct Pile {
    size: Bytes,
    blocks: BTreeSet<Rank>,
}

impl Pile {
    fn rank(&self) -> Option<Rank> {
        Some((Reverse(self.size), self.blocks.first()?.1))
    }
}

/// The sites of one pool, or of all.
#[derive(Default)]
struct Shelf {
    piles: FastMap<Key, Pile>,
    order: BTreeSet<(Rank, Key)>,
    /// The same, for those that have more than one block.
    repeated: BTreeSet<(Rank, Key)>,
    size: Bytes,
}

impl Shelf {
    fn edit(&mut self, site: Key, change: impl FnOnce(&mut Pile)) {
        let pile = self.piles.entry(site).or_default();
        if let Some(rank) = pile.rank() {
            self.order.remove(&(rank, site));
            self.repeated.remove(&(rank, site));
        }
        self.size -= pile.size;
        change(pile);
        self.size += pile.size;
        let Some(rank) = pile.rank() else {
            self.piles.remove(&site);
            return;
        };
        self.order.insert((rank, site));
        if pile.blocks.len() > 1 {
            self.repeated.insert((rank, site));
        }
    }
}

/// The sites of a shelf, in order.
#[derive(Clone, Copy)]
pub struct Ranked<'a> {
    track: &'a Track,
    shelf: &'a Shelf,
}

impl<'a> Ranked<'a> {
    pub fn count(self) -> usize {
        self.shelf.order.len()
    }

    pub fn size(self) -> Bytes {
        self.shelf.size
    }

    pub fn all(self) -> impl Iterator<Item = Holder<'a, Site<'a>>> {
        self.shelf.order.iter().filter_map(move |entry| self.holder(entry))
    }

    /// Those that have more than one block.
    pub fn repeated(self) -> impl Iterator<Item = Holder<'a, Site<'a>>> {
        self.shelf.repeated.iter().filter_map(move |entry| self.holder(entry))
    }

    fn holder(self, &((Reverse(size), born), site): &(Rank, Key)) -> Option<Holder<'a, Site<'a>>> {
        let largest = self.track.latest().object(self.track.object_at(born)?.id)?;
        let key = Site::nearest_own(&self.track.names, largest.object);
        Some(Holder { key, size, count: self.shelf.piles.get(&site)?.blocks.len(), largest })
    }
}

/// The live objects of one kind.
pub struct Ranking {
    kind: Kind,
    is_by_pool: bool,
    /// How many events it has seen.
    position: usize,
    /// Objects that were made before this are left out.
    since: usize,
    charges: FastMap<ObjectId, Charge>,
    shelves: FastMap<Symbol, Shelf>,
}

impl Ranking {
    pub fn new(kind: Kind) -> Self {
        let (charges, shelves) = Default::default();
        Self { kind, is_by_pool: false, position: 0, since: 0, charges, shelves }
    }

    /// One that keeps each pool's sites apart.
    pub fn by_pool(kind: Kind) -> Self {
        Self { is_by_pool: true, ..Self::new(kind) }
    }

    fn shelf_for(&self, pool: Symbol) -> Symbol {
        if self.is_by_pool { pool } else { Symbol::default() }
    }

    fn charge(&self, track: &Track, Alive { object, born }: Alive) -> Option<Charge> {
        let size = Grouping::Site.charge(object);
        (object.kind == self.kind && born >= self.since && !size.is_zero()).then(|| Charge {
            shelf: self.shelf_for(object.pool),
            site: Key::of(Site::nearest_own(&track.names, object)),
            rank: (Reverse(size), born),
        })
    }

    /// Charges the object of the event at `index` as it stands at the track's end.
    fn restate(&mut self, track: &Track, index: usize) {
        let (old, new) = track.versions(index);
        let Some(id) = new.or(old).map(|object| object.id) else { return };
        let new = track.latest().object(id).and_then(|alive| self.charge(track, alive));
        let old = match new {
            Some(new) => self.charges.insert(id, new),
            None => self.charges.remove(&id),
        };
        if old == new {
            return;
        }
        if let Some(Charge { shelf, site, rank }) = old {
            self.shelves.entry(shelf).or_default().edit(site, |pile| {
                pile.size -= rank.0.0;
                pile.blocks.remove(&rank);
            });
        }
        if let Some(Charge { shelf, site, rank }) = new {
            self.shelves.entry(shelf).or_default().edit(site, |pile| {
                pile.size += rank.0.0;
                pile.blocks.insert(rank);
            });
        }
    }

    /// The sites of what was made from `since` on, which must never go back. `pool` counts only in
    /// a ranking by pool.
    pub fn at_end<'a>(&'a mut self, track: &'a Track, since: usize, pool: Symbol) -> Ranked<'a> {
        let left_out = std::mem::replace(&mut self.since, since)..since.min(self.position);
        let unseen = std::mem::replace(&mut self.position, track.len())..track.len();
        for index in left_out.chain(unseen) {
            self.restate(track, index);
        }
        let shelf = self.shelf_for(pool);
        Ranked { track, shelf: self.shelves.entry(shelf).or_default() }
    }
}

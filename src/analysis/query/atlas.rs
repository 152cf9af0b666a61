//! A process's addresses at one moment, cut into pieces that each hold one thing.

use std::cmp::Reverse;
use std::ops::Range;

use gpumem_core::model::{
    Address, Addresses, Bytes, EventId, Extent, FastMap, Kind, Object, ObjectId, State, Symbol,
    coalesce, holes,
};
use gpumem_core::store::{Alive, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// A block, or host memory that is resident.
    Used,
    /// A block that was freed, and waits for a stream.
    Pending,
    Idle,
    /// Committed, in a pool whose single blocks are not seen.
    Unseen,
    /// Addresses of the program's with no memory behind them.
    Reserved,
    /// Addresses of the process itself, its libraries or the driver.
    Range,
    Hole,
}

impl Content {
    pub fn is_committed(self) -> bool {
        matches!(self, Self::Used | Self::Pending | Self::Idle | Self::Unseen)
    }
}

/// An object, with the event that made it.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub object: Object,
    pub born: EventId,
}

impl Placed {
    pub fn alive(&self) -> Alive<'_> {
        Alive { object: &self.object, born: self.born }
    }
}

/// The allocation that a piece is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tenant {
    pub id: ObjectId,
    pub born: EventId,
    pub kind: Kind,
    /// The rest of the piece is rounding.
    pub asked: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    /// It starts at null if its source gives no addresses.
    pub extent: Extent,
    pub content: Content,
    pub block: Option<Tenant>,
    /// Its place among the atlas's roots. A hole has none.
    pub root: Option<usize>,
}

#[derive(Default)]
pub struct Atlas {
    /// What lies in nothing else, in order of address, and then what has no address.
    roots: Vec<Placed>,
    children: FastMap<ObjectId, Vec<Placed>>,
    pieces: Vec<Piece>,
    /// Where each root's pieces are.
    spans: FastMap<ObjectId, Range<usize>>,
}

/// The parts of a root that have memory behind them. A CUDA pool, which commits in `chunk`s,
/// reports only how much that is. So its place is inferred: under its blocks, then the lowest free
/// addresses.
pub(super) fn backed<'a>(
    root: &Object,
    inside: impl Iterator<Item = &'a Object>,
    chunk: Option<Bytes>,
) -> Vec<Extent> {
    let Some(chunk) = chunk.filter(|_| root.kind == Kind::Window) else {
        let own = Extent::new(root.address, root.committed.min(root.size));
        let runs = inside.filter(|child| !child.committed.is_zero()).map(Object::extent);
        return coalesce(runs.chain([own]));
    };
    let blocks = inside.filter(|child| child.kind == Kind::Block);
    let mut runs = coalesce(blocks.map(|block| block.extent().widened(chunk)));
    let mut rest = root.committed.beyond(runs.iter().map(|run| run.size).sum());
    for hole in holes(root.extent(), &runs.clone()) {
        runs.push(Extent::new(hole.start, hole.size.min(rest)));
        rest -= hole.size.min(rest);
    }
    coalesce(runs)
}

/// A plain block commits whole pages, which reach beyond its own size.
pub(super) fn footprint(object: &Object) -> Extent {
    Extent::new(object.address, object.size.max(object.committed))
}

fn block_piece(Placed { object, born }: &Placed, extent: Extent, root: usize) -> Piece {
    let asked = object.requested.min(extent.size);
    Piece {
        extent,
        content: if object.state == State::Pending { Content::Pending } else { Content::Used },
        block: Some(Tenant { id: object.id, born: *born, kind: object.kind, asked }),
        root: Some(root),
    }
}

/// The outermost object that a child of this one lies in, unless its parent is gone.
fn outermost(parent: ObjectId, moment: Moment) -> Option<ObjectId> {
    let parent = moment.object(parent)?.object;
    let grandparent = parent.parent.filter(|&id| moment.object(id).is_some());
    grandparent.or(Some(parent.id))
}

impl Atlas {
    pub fn of(moment: Moment) -> Self {
        let mut atlas = Self::default();
        moment.prepare_for_passes();
        let mut roots_of_parents = FastMap::default();
        for Alive { object, born } in moment.objects() {
            let placed = Placed { object: *object, born };
            let root = object.parent.and_then(|parent| {
                *roots_of_parents.entry(parent).or_insert_with(|| outermost(parent, moment))
            });
            match root {
                Some(root) => atlas.children.entry(root).or_default().push(placed),
                None => atlas.roots.push(placed),
            }
        }
        for children in atlas.children.values_mut() {
            children.sort_unstable_by_key(|child| (child.object.address, child.object.id));
        }
        atlas.roots.sort_unstable_by_key(|Placed { object, .. }| {
            (!object.has_address(), object.address, Reverse(object.size), object.id)
        });
        atlas.pieces = atlas.cut(moment);
        let mut start = 0;
        for alike in atlas.pieces.chunk_by(|a, b| a.root == b.root) {
            if let Some(root) = alike[0].root {
                atlas.spans.insert(atlas.roots[root].object.id, start..start + alike.len());
            }
            start += alike.len();
        }
        atlas
    }

    pub fn roots(&self) -> &[Placed] {
        &self.roots
    }

    /// In order of address.
    pub fn children(&self, root: ObjectId) -> &[Placed] {
        self.children.get(&root).map_or(&[], Vec::as_slice)
    }

    /// In the order of the roots. None is empty, and none overlaps another.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub fn hole_count(&self) -> usize {
        self.pieces.iter().filter(|piece| piece.content == Content::Hole).count()
    }

    /// What plain blocks take beyond their sizes. The totals count it as idle.
    pub fn rounding(&self) -> Bytes {
        let plain = self.roots.iter().map(|root| &root.object).filter(|it| it.kind == Kind::Block);
        plain.map(|block| block.committed.beyond(block.size)).sum()
    }

    pub fn root_of(&self, piece: &Piece) -> Option<&Placed> {
        self.roots.get(piece.root?)
    }

    /// The allocation that a piece is.
    pub fn block_of(&self, piece: &Piece) -> Option<&Object> {
        let id = piece.block?.id;
        let root = &self.root_of(piece)?.object;
        let children = self.children(root.id);
        // A piece starts where its block does, unless another overlaps that.
        let before = children.partition_point(|child| child.object.address <= piece.extent.start);
        let mut near = children[..before].iter().rev().map(|child| &child.object).chain([root]);
        near.find(|object| object.id == id)
    }

    /// Those of a root.
    pub fn pieces_of(&self, root: ObjectId) -> &[Piece] {
        self.spans.get(&root).map_or(&[], |span| &self.pieces[span.clone()])
    }

    /// The first piece that is this object, or lies in it.
    pub fn find(&self, id: ObjectId) -> Option<usize> {
        let is_it = |piece: &Piece| piece.block.is_some_and(|block| block.id == id);
        let of_root = self.spans.get(&id).map(|span| span.start);
        of_root.or_else(|| self.pieces.iter().position(is_it))
    }

    fn cut(&self, moment: Moment) -> Vec<Piece> {
        let info = &moment.track.info;
        // Only a measured map shows that the addresses between two objects are free.
        let knows_holes = info.covers.addresses == Addresses::Whole;
        let hole = |extent| Piece { extent, content: Content::Hole, block: None, root: None };
        let pools: FastMap<Symbol, _> = moment.pools().map(|pool| (pool.name, pool)).collect();
        let mut pieces = Vec::with_capacity(moment.object_count());
        let mut unplaced = Vec::new();
        let mut end = Address::NULL;
        for (number, root) in self.roots.iter().enumerate() {
            let object = &root.object;
            let pool = pools.get(&object.pool).filter(|_| object.pool != Symbol::default());
            // XLA maps its segments into a reservation that belongs to no pool.
            let inner = self.children(object.id).first().and_then(|it| pools.get(&it.object.pool));
            let is_polled = pool.or(inner).is_some_and(|pool| pool.is_polled());
            if !object.has_address() {
                unplaced.extend(unplaced_piece(root, number, is_polled));
                continue;
            }
            if knows_holes {
                pieces.push(hole(Extent::between(end, object.address)));
            }
            let room = Extent::between(end.max(object.address), footprint(object).end());
            end = end.max(room.end());
            let spare = if is_polled { Content::Unseen } else { Content::Idle };
            self.cut_root(number, room, pool.and_then(|pool| pool.chunk), spare, &mut pieces);
        }
        if let Some(space) = info.space.filter(|_| knows_holes && end != Address::NULL) {
            pieces.push(hole(Extent::between(end, Address::NULL + space)));
        }
        if info.covers.lacks_segments() {
            keep_only_the_idle_part(&mut unplaced, moment);
        }
        pieces.append(&mut unplaced);
        pieces.retain(|piece| !piece.extent.size.is_zero());
        pieces
    }

    /// `spare` is what its committed memory is where no block lies.
    fn cut_root(
        &self,
        number: usize,
        room: Extent,
        chunk: Option<Bytes>,
        spare: Content,
        pieces: &mut Vec<Piece>,
    ) {
        let root = &self.roots[number];
        let object = &root.object;
        let plain = |extent, content| Piece { extent, content, block: None, root: Some(number) };
        let is_pooled = object.pool != Symbol::default();
        match object.kind {
            Kind::Range => return pieces.push(plain(room, Content::Range)),
            Kind::Block | Kind::Staging => return pieces.push(block_piece(root, room, number)),
            Kind::Pinned if is_pooled => {}
            Kind::Host | Kind::Managed | Kind::Pinned => {
                let resident = room.overlap(Extent::new(object.address, object.committed));
                let rest = Extent::between(room.start + resident.size, room.end());
                return pieces
                    .extend([block_piece(root, resident, number), plain(rest, Content::Reserved)]);
            }
            Kind::Window | Kind::Segment => {}
            Kind::Stream | Kind::Graph | Kind::Other => return,
        }
        let children = self.children(object.id);
        let backed = backed(object, children.iter().map(|child| &child.object), chunk);
        let fill_gap = |gap: Extent, pieces: &mut Vec<Piece>| {
            let mut start = gap.start;
            for unbacked in holes(gap, &backed) {
                pieces.push(plain(Extent::between(start, unbacked.start), spare));
                pieces.push(plain(unbacked, Content::Reserved));
                start = unbacked.end();
            }
            pieces.push(plain(Extent::between(start, gap.end()), spare));
        };
        let mut end = room.start;
        for block in children.iter().filter(|child| child.object.kind.is_allocation()) {
            let extent = block.object.extent().overlap(Extent::between(end, room.end()));
            if extent.size.is_zero() {
                continue;
            }
            if extent.start > end {
                fill_gap(Extent::between(end, extent.start), pieces);
            }
            pieces.push(block_piece(block, extent, number));
            end = extent.end();
        }
        fill_gap(Extent::between(end, room.end()), pieces);
    }
}

/// One segment stands for all that is committed, and the blocks in it have pieces of their own.
fn keep_only_the_idle_part(unplaced: &mut [Piece], moment: Moment) {
    for piece in unplaced.iter_mut().filter(|piece| piece.content == Content::Unseen) {
        piece.extent.size = moment.totals().idle();
        piece.content = Content::Idle;
    }
}

/// A polled pool has one block that stands for all that is in use, somewhere in its segments.
fn unplaced_piece(root: &Placed, number: usize, is_polled: bool) -> Option<Piece> {
    let extent = root.object.extent();
    match root.object.kind {
        Kind::Segment => {
            Some(Piece { extent, content: Content::Unseen, block: None, root: Some(number) })
        }
        kind if kind.is_allocation() && !is_polled => Some(block_piece(root, extent, number)),
        _ => None,
    }
}

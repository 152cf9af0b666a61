//! The address map as table rows, for the whole virtual address space or the inside of one object.

use gpumem_analysis::query::atlas::{Atlas, Content, Piece};
use gpumem_analysis::query::expanse::{SMALLEST_HOLE, small_space};
use gpumem_core::model::{Address, Addresses, Bytes, Extent, Kind, Object, ObjectId, Share, State};
use gpumem_core::store::Moment;

/// An address range that the program did not allocate gets its own row from this size up.
const SMALL_RANGE: Bytes = Bytes::mib(64);

/// What the map's table has zoomed into: one object, or a group of address ranges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zoom {
    Object(ObjectId),
    Ranges(Extent),
}

/// What a row of the map's table stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowKind {
    Object(Object),
    /// Several address ranges merged into one row: the largest of them, their count and their span.
    Ranges(Object, usize, Extent),
    /// A part of the given object that holds no block: idle, only reserved, or not visible to us.
    Gap(Share, Object),
    /// Unmapped ranges of the address space, merged because nothing between them deserves a row.
    Holes {
        count: usize,
        largest: Bytes,
    },
}

/// One row of the address map's table, with the addresses that it covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub kind: RowKind,
    pub extent: Extent,
}

impl Row {
    fn of(object: &Object) -> Self {
        Self { kind: RowKind::Object(*object), extent: object.extent() }
    }

    fn of_hole(extent: Extent) -> Self {
        Self { kind: RowKind::Holes { count: 1, largest: extent.size }, extent }
    }

    pub(super) fn of_piece(atlas: &Atlas, piece: &Piece) -> Option<Self> {
        let extent = piece.extent;
        let Some(root) = atlas.root_of(piece) else { return Some(Self::of_hole(extent)) };
        let kind = match piece.content {
            Content::Used | Content::Pending => return Some(Self::of(atlas.block_of(piece)?)),
            Content::Range => RowKind::Ranges(root.object, 1, extent),
            Content::Idle => RowKind::Gap(Share::Idle, root.object),
            Content::Unseen => RowKind::Gap(Share::Unknown, root.object),
            Content::Reserved | Content::Hole => RowKind::Gap(Share::Reserved, root.object),
        };
        Some(Self { kind, extent })
    }

    pub fn object(&self) -> Option<&Object> {
        if let RowKind::Object(object) = &self.kind { Some(object) } else { None }
    }

    /// Returns the object that commands on this row apply to: its own, or the one that contains it.
    pub fn subject(&self) -> Option<&Object> {
        if let RowKind::Gap(_, whole) = &self.kind { Some(whole) } else { self.object() }
    }
}

/// The address map as a table: its rows, its zoom path and the selected row.
#[derive(Default)]
pub struct Table {
    pub zoom: Vec<Zoom>,
    pub rows: Vec<Row>,
    pub selected: usize,
    /// Whether to hide what the program did not allocate, as lessons do.
    pub(super) is_plain: bool,
}

impl Table {
    pub(super) fn chosen(&self) -> Option<&Row> {
        self.rows.get(self.selected)
    }

    pub(super) fn select(&mut self, row: usize) {
        self.selected = row.min(self.rows.len().saturating_sub(1));
    }

    pub(super) fn show_whole(&mut self) {
        self.zoom.clear();
        self.selected = 0;
    }

    /// Zooms to the level at which this object has a row.
    pub(super) fn zoom_to(&mut self, object: &Object) {
        let outside = if object.kind == Kind::Range {
            Some(Zoom::Ranges(object.extent()))
        } else {
            object.parent.map(Zoom::Object)
        };
        self.zoom = Vec::from_iter(outside);
    }

    pub(super) fn zoom_in(&mut self) {
        let zoom = match self.chosen().map(|row| row.kind) {
            Some(RowKind::Object(object)) => Zoom::Object(object.id),
            Some(RowKind::Ranges(.., span)) => Zoom::Ranges(span),
            _ => return,
        };
        if self.zoom.last() != Some(&zoom) {
            self.zoom.push(zoom);
            self.selected = 0;
        }
    }

    /// Zooms out one level, and returns the object that was zoomed into.
    pub(super) fn zoom_out(&mut self) -> Option<ObjectId> {
        if let Some(Zoom::Object(id)) = self.zoom.pop() { Some(id) } else { None }
    }

    /// Rebuilds the rows, and selects the first of `preferred` that has one, or else keeps the
    /// selection.
    pub(super) fn rebuild(&mut self, atlas: &Atlas, moment: Moment, wishes: &[ObjectId]) {
        let before = self.chosen().and_then(Row::object).map(|object| object.id);
        self.zoom.retain(|zoom| {
            if let Zoom::Object(id) = zoom { moment.object(*id).is_some() } else { true }
        });
        self.rows = match self.zoom.last() {
            Some(Zoom::Object(id)) => {
                moment.object(*id).map(|alive| inside(atlas, alive.object)).unwrap_or_default()
            }
            Some(Zoom::Ranges(span)) => {
                let roots = atlas.roots().iter().map(|root| &root.object);
                let within = roots.filter(|root| root.has_address() && span.covers(root.extent()));
                within.map(Row::of).collect()
            }
            None => whole_space(atlas, moment, self.is_plain),
        };
        let row_of = |&id| {
            self.rows.iter().position(|row| row.object().is_some_and(|object| object.id == id))
        };
        let row = wishes.iter().chain(&before).find_map(row_of);
        self.select(row.unwrap_or(self.selected));
    }
}

fn inside(atlas: &Atlas, whole: &Object) -> Vec<Row> {
    let rows = atlas.pieces_of(whole.id).iter().filter_map(|piece| Row::of_piece(atlas, piece));
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() { vec![Row::of(whole)] } else { rows }
}

/// Returns a row for each top-level object that has an address, and for each large hole. Adjacent
/// ranges that are small or alike share a row.
fn placed(atlas: &Atlas, moment: Moment) -> Vec<Row> {
    let info = &moment.track.info;
    let mut rows = Vec::<Row>::new();
    let mut end = Address::NULL;
    let hole_before = |rows: &mut Vec<Row>, end: Address, start: Address| {
        let hole = Extent::between(end, start);
        if info.covers.addresses == Addresses::Whole && hole.size >= SMALLEST_HOLE {
            rows.push(Row::of_hole(hole));
        }
    };
    for root in atlas.roots().iter().map(|root| &root.object).filter(|root| root.has_address()) {
        hole_before(&mut rows, end, root.address);
        end = end.max(root.extent().end());
        match rows.last_mut() {
            Some(Row { kind: RowKind::Ranges(largest, count, span), extent })
                if root.kind == Kind::Range
                    && (root.size.min(largest.size) < SMALL_RANGE
                        || (root.name, root.origin) == (largest.name, largest.origin)) =>
            {
                *count += 1;
                *span = Extent::between(span.start, end);
                extent.size += root.size;
                if root.size > largest.size {
                    *largest = *root;
                }
            }
            _ if root.kind == Kind::Range => rows.push(Row {
                kind: RowKind::Ranges(*root, 1, root.extent()),
                extent: root.extent(),
            }),
            _ => rows.push(Row::of(root)),
        }
    }
    hole_before(&mut rows, end, info.space.map_or(end, |space| Address::NULL + space));
    rows
}

/// Merges `later` into `earlier` if both are holes, and returns whether it did.
fn join_holes(later: &mut Row, earlier: &mut Row) -> bool {
    let (RowKind::Holes { count, largest }, RowKind::Holes { .. }) =
        (&mut earlier.kind, later.kind)
    else {
        return false;
    };
    *count += 1;
    *largest = later.extent.size.max(*largest);
    earlier.extent.size += later.extent.size;
    true
}

fn whole_space(atlas: &Atlas, moment: Moment, is_plain: bool) -> Vec<Row> {
    let roots = || atlas.roots().iter().map(|root| &root.object);
    let has_own = roots().any(|root| root.kind != Kind::Range && root.has_address());
    let mut rows = placed(atlas, moment);
    rows.retain(|row| match row.kind {
        RowKind::Ranges(..) if is_plain => !has_own && row.extent.size >= SMALL_RANGE,
        RowKind::Ranges(..) => {
            row.extent.size >= SMALL_RANGE || moment.track.info.covers.is_map_only() || !has_own
        }
        RowKind::Holes { .. } => small_space(moment.track).is_some() || !is_plain,
        RowKind::Object(_) | RowKind::Gap(..) => true,
    });
    rows.dedup_by(join_holes);
    let is_listed = |root: &&Object| {
        !root.has_address() && (root.state == State::Busy || root.kind != Kind::Stream || !is_plain)
    };
    rows.extend(roots().filter(is_listed).map(Row::of));
    rows
}

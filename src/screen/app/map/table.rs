//! The address map as table rows, for the whole virtual address space or the inside of one object.

use gpumem_analysis::query::address_layout::{AddressLayout, LayoutPiece, PieceKind};
use gpumem_analysis::query::reservation_bar::{SMALLEST_HOLE, small_space};
use gpumem_core::model::{
    Address, AddressCoverage, Bytes, Extent, Object, ObjectId, ObjectKind, ObjectState,
    UsageCategory,
};
use gpumem_core::store::Moment;

/// An address range that the program did not allocate gets its own row from this size up.
const SMALL_RANGE: Bytes = Bytes::mib(64);

/// What the map's table has zoomed into: one object, or a group of address ranges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableZoom {
    Object(ObjectId),
    Ranges(Extent),
}

/// What a row of the map's table stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MapRowKind {
    Object(Object),
    /// Several address ranges merged into one row: the largest of them, their count and their span.
    Ranges(Object, usize, Extent),
    /// A part of the given object that holds no block: idle, only reserved, or not visible to us.
    Gap(UsageCategory, Object),
    /// Unmapped ranges of the address space, merged because nothing between them deserves a row.
    Holes {
        count: usize,
        largest: Bytes,
    },
}

/// One row of the address map's table, with the addresses that it covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MapRow {
    pub kind: MapRowKind,
    pub extent: Extent,
}

impl MapRow {
    fn of(object: &Object) -> Self {
        Self { kind: MapRowKind::Object(*object), extent: object.extent() }
    }

    fn of_hole(extent: Extent) -> Self {
        Self { kind: MapRowKind::Holes { count: 1, largest: extent.size }, extent }
    }

    pub(super) fn of_piece(layout: &AddressLayout, piece: &LayoutPiece) -> Option<Self> {
        let extent = piece.extent;
        let Some(root) = layout.root_of(piece) else { return Some(Self::of_hole(extent)) };
        let gap = |category| MapRowKind::Gap(category, root.object);
        let kind = match piece.content {
            PieceKind::Used | PieceKind::Pending => return Some(Self::of(layout.block_of(piece)?)),
            PieceKind::Range => MapRowKind::Ranges(root.object, 1, extent),
            PieceKind::Idle => gap(UsageCategory::Idle),
            PieceKind::Unseen => gap(UsageCategory::Unknown),
            PieceKind::Reserved | PieceKind::Hole => gap(UsageCategory::Reserved),
        };
        Some(Self { kind, extent })
    }

    pub fn object(&self) -> Option<&Object> {
        if let MapRowKind::Object(object) = &self.kind { Some(object) } else { None }
    }

    /// Returns the object that commands on this row apply to: its own, or the one that contains it.
    pub fn subject(&self) -> Option<&Object> {
        if let MapRowKind::Gap(_, whole) = &self.kind { Some(whole) } else { self.object() }
    }
}

/// The address map as a table: its rows, its zoom path and the selected row.
#[derive(Default)]
pub struct MapTable {
    pub zoom: Vec<TableZoom>,
    pub rows: Vec<MapRow>,
    pub selected: usize,
    /// Whether to hide what the program did not allocate, as lessons do.
    pub(super) is_program_only: bool,
}

impl MapTable {
    pub(super) fn chosen(&self) -> Option<&MapRow> {
        self.rows.get(self.selected)
    }

    pub(super) fn select(&mut self, row: usize) {
        self.selected = row.min(self.rows.len().saturating_sub(1));
    }

    pub(super) fn reset_zoom(&mut self) {
        self.zoom.clear();
        self.selected = 0;
    }

    /// Zooms to the level at which this object has a row.
    pub(super) fn zoom_to(&mut self, object: &Object) {
        self.zoom = match object.kind {
            ObjectKind::Range => vec![TableZoom::Ranges(object.extent())],
            _ => Vec::from_iter(object.parent.map(TableZoom::Object)),
        };
    }

    pub(super) fn zoom_in(&mut self) {
        let zoom = match self.chosen().map(|row| row.kind) {
            Some(MapRowKind::Object(object)) => TableZoom::Object(object.id),
            Some(MapRowKind::Ranges(.., span)) => TableZoom::Ranges(span),
            _ => return,
        };
        if self.zoom.last() != Some(&zoom) {
            self.zoom.push(zoom);
            self.selected = 0;
        }
    }

    /// Zooms out one level, and returns the object that was zoomed into.
    pub(super) fn zoom_out(&mut self) -> Option<ObjectId> {
        if let Some(TableZoom::Object(id)) = self.zoom.pop() { Some(id) } else { None }
    }

    /// Rebuilds the rows, and selects the first of `wanted` that has one, or else keeps the
    /// selection.
    pub(super) fn rebuild(&mut self, layout: &AddressLayout, moment: Moment, wanted: &[ObjectId]) {
        let before = self.chosen().and_then(MapRow::object).map(|object| object.id);
        let is_gone = |id| moment.object(id).is_none();
        self.zoom.retain(|&zoom| !matches!(zoom, TableZoom::Object(id) if is_gone(id)));
        self.rows = match self.zoom.last() {
            Some(TableZoom::Object(id)) => {
                moment.object(*id).map(|alive| inside(layout, alive.object)).unwrap_or_default()
            }
            Some(TableZoom::Ranges(span)) => {
                let roots = layout.roots().iter().map(|root| &root.object);
                let within = roots.filter(|root| root.has_address() && span.covers(root.extent()));
                within.map(MapRow::of).collect()
            }
            None => whole_space(layout, moment, self.is_program_only),
        };
        let id_of = |row: &MapRow| row.object().map(|object| object.id);
        let row_of = |&id| self.rows.iter().position(|row| id_of(row) == Some(id));
        let row = wanted.iter().chain(&before).find_map(row_of);
        self.select(row.unwrap_or(self.selected));
    }
}

fn inside(layout: &AddressLayout, whole: &Object) -> Vec<MapRow> {
    let pieces = layout.pieces_of(whole.id).iter();
    let rows: Vec<_> = pieces.filter_map(|piece| MapRow::of_piece(layout, piece)).collect();
    if rows.is_empty() { vec![MapRow::of(whole)] } else { rows }
}

/// Returns a row for each top-level object that has an address, and for each large hole. Adjacent
/// ranges that are small or alike share a row.
fn addressed_rows(layout: &AddressLayout, moment: Moment) -> Vec<MapRow> {
    let info = &moment.track.info;
    let mut rows = Vec::<MapRow>::new();
    let mut end = Address::NULL;
    let hole_before = |rows: &mut Vec<MapRow>, end: Address, start: Address| {
        let hole = Extent::between(end, start);
        if info.covers.addresses == AddressCoverage::Whole && hole.size >= SMALLEST_HOLE {
            rows.push(MapRow::of_hole(hole));
        }
    };
    for root in layout.roots().iter().map(|root| &root.object).filter(|root| root.has_address()) {
        hole_before(&mut rows, end, root.address);
        end = end.max(root.extent().end());
        let extent = root.extent();
        let kind = MapRowKind::Ranges(*root, 1, extent);
        match rows.last_mut() {
            Some(MapRow { kind: MapRowKind::Ranges(largest, count, span), extent })
                if root.kind == ObjectKind::Range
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
            _ if root.kind == ObjectKind::Range => rows.push(MapRow { kind, extent }),
            _ => rows.push(MapRow::of(root)),
        }
    }
    hole_before(&mut rows, end, info.space.map_or(end, |space| Address::NULL + space));
    rows
}

/// Merges `later` into `earlier` if both are holes, and returns whether it did.
fn join_holes(later: &mut MapRow, earlier: &mut MapRow) -> bool {
    let MapRowKind::Holes { count, largest } = &mut earlier.kind else { return false };
    let MapRowKind::Holes { .. } = later.kind else { return false };
    *count += 1;
    *largest = later.extent.size.max(*largest);
    earlier.extent.size += later.extent.size;
    true
}

fn whole_space(layout: &AddressLayout, moment: Moment, is_plain: bool) -> Vec<MapRow> {
    let roots = || layout.roots().iter().map(|root| &root.object);
    let has_own = roots().any(|root| root.kind != ObjectKind::Range && root.has_address());
    let mut rows = addressed_rows(layout, moment);
    rows.retain(|row| match row.kind {
        MapRowKind::Ranges(..) if is_plain => !has_own && row.extent.size >= SMALL_RANGE,
        MapRowKind::Ranges(..) => {
            row.extent.size >= SMALL_RANGE || moment.track.info.covers.is_map_only() || !has_own
        }
        MapRowKind::Holes { .. } => small_space(moment.track).is_some() || !is_plain,
        MapRowKind::Object(_) | MapRowKind::Gap(..) => true,
    });
    rows.dedup_by(join_holes);
    let is_listed = |root: &&Object| {
        !root.has_address()
            && (root.state == ObjectState::Busy || root.kind != ObjectKind::Stream || !is_plain)
    };
    rows.extend(roots().filter(is_listed).map(MapRow::of));
    rows
}

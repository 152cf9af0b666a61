//! The scrolling, zoom and selection of the map's picture.

use gpumem_analysis::query::address_layout::{AddressLayout, LayoutPiece, PieceKind};
use gpumem_analysis::query::map_grid::{FINEST_CELL, GridSize, GridView, MapGrid, PieceOffset};
use gpumem_analysis::query::sections::MapScope;
use gpumem_core::model::{Bytes, ObjectId};
use gpumem_core::store::Moment;

/// A search result is magnified until it covers this many cells, enough to see it and label it.
const CELLS_TO_SEE: u64 = 8;
/// The panel's size on an 80×24 screen, assumed until the first frame is drawn.
const DEFAULT_FRAME: GridSize = GridSize { columns: 66, rows: 14 };

/// The visible part of the address map's picture, its zoom level and its selected byte.
pub struct Viewport {
    /// The number of magnification steps. A negative value selects a wider scope instead.
    level: i32,
    /// The available scopes, narrowest first.
    scopes: Vec<MapScope>,
    /// The only top-level object to show, if the view is restricted to one.
    only: Option<ObjectId>,
    spot: PieceOffset,
    /// The panel row that the selection is on, so that zooming can keep it there.
    anchor: u64,
    /// The panel's size in the last frame.
    pub frame: GridSize,
}

impl Default for Viewport {
    fn default() -> Self {
        Self {
            level: 0,
            scopes: vec![MapScope::Committed],
            only: None,
            spot: PieceOffset::default(),
            anchor: 0,
            frame: DEFAULT_FRAME,
        }
    }
}

impl Viewport {
    pub fn spot(&self) -> PieceOffset {
        self.spot
    }

    pub fn grid_view(&self) -> GridView {
        let wider = self.level.min(0).unsigned_abs() as usize;
        GridView {
            scope: self.scopes[wider.min(self.scopes.len() - 1)],
            magnification: self.level.max(0).unsigned_abs(),
            only: self.only,
        }
    }

    pub fn is_zoomed(&self) -> bool {
        self.level != 0 || self.only.is_some()
    }

    /// Returns the first visible row of the picture, for a panel with `rows` rows.
    pub fn first_row(&self, grid: &MapGrid, rows: usize) -> u64 {
        let cursor = grid.locate(self.spot).map_or(0, |(row, _)| row);
        let anchor = self.anchor.min(rows.saturating_sub(1) as u64);
        cursor.saturating_sub(anchor).min(grid.row_count().saturating_sub(rows as u64))
    }

    fn grid<'a>(&self, layout: &'a AddressLayout) -> MapGrid<'a> {
        MapGrid::new(layout, self.grid_view(), self.frame)
    }

    /// Selects a spot, and pans just far enough to keep it in view.
    fn go_to(&mut self, grid: &MapGrid, spot: Option<PieceOffset>) {
        let first = self.first_row(grid, self.frame.rows);
        self.spot = spot.unwrap_or(self.spot);
        let row = grid.locate(self.spot).map_or(0, |(row, _)| row);
        self.anchor = row.saturating_sub(first).min(self.frame.rows.saturating_sub(1) as u64);
    }

    /// Moves the selection by this many pieces.
    pub fn step(&mut self, layout: &AddressLayout, pieces: isize) {
        let grid = self.grid(layout);
        let piece = grid.neighbour(self.spot.piece, pieces);
        self.go_to(&grid, piece.map(|piece| PieceOffset { piece, offset: Bytes::ZERO }));
    }

    pub fn move_rows(&mut self, layout: &AddressLayout, rows: isize) {
        let grid = self.grid(layout);
        let (row, column) = grid.locate(self.spot).unwrap_or_default();
        let mut target = row.saturating_add_signed(rows as i64);
        if rows > 0 && grid.row(target).is_none() {
            target += 1;
        }
        let target = target.min(grid.row_count().saturating_sub(1));
        self.go_to(&grid, grid.piece_offset_at(target, column));
    }

    /// Selects what is drawn in a cell of the panel.
    pub fn select_cell(&mut self, layout: &AddressLayout, row: usize, column: usize) {
        let grid = self.grid(layout);
        let row = self.first_row(&grid, self.frame.rows) + row as u64;
        self.go_to(&grid, grid.piece_offset_at(row, column));
    }

    /// Drags the picture by its selection. If the whole picture is visible, only the selection
    /// moves.
    pub fn drag(&mut self, layout: &AddressLayout, row: usize, column: usize) {
        if self.grid(layout).row_count() > self.frame.rows as u64 {
            self.anchor = row as u64;
        } else {
            self.select_cell(layout, row, column);
        }
    }

    /// Changes the zoom, keeping the selection on the same panel row. If the selected piece is
    /// hidden at the new level, the nearest visible one is selected.
    fn set_level(&mut self, layout: &AddressLayout, level: i32) {
        self.go_to(&self.grid(layout), None);
        self.level = level;
        self.select_nearest_visible(layout);
    }

    fn select_nearest_visible(&mut self, layout: &AddressLayout) {
        let GridView { scope, only, .. } = self.grid_view();
        let is_shown = |piece: &LayoutPiece| {
            (scope.includes(piece.content) || piece.content == PieceKind::Reserved)
                && (only.is_none() || layout.root_of(piece).map(|root| root.object.id) == only)
        };
        let pieces = layout.pieces();
        if !pieces.get(self.spot.piece).is_some_and(is_shown) {
            let shown = (0..pieces.len()).filter(|&piece| is_shown(&pieces[piece]));
            let nearest = shown.min_by_key(|piece| piece.abs_diff(self.spot.piece));
            self.spot = PieceOffset { piece: nearest.unwrap_or(pieces.len()), offset: Bytes::ZERO };
        }
    }

    fn can_zoom_in(&self, layout: &AddressLayout) -> bool {
        self.level < 0 || self.grid(layout).cell > FINEST_CELL
    }

    pub fn zoom_in(&mut self, layout: &AddressLayout) {
        if self.can_zoom_in(layout) {
            self.set_level(layout, self.level + 1);
        }
    }

    pub fn zoom_out(&mut self, layout: &AddressLayout) {
        if self.level > 0 || self.only.take().is_none() {
            self.set_level(layout, (self.level - 1).max(1 - self.scopes.len() as i32));
        }
    }

    /// Magnifies until the selected piece covers `cells` cells, in the narrowest scope that
    /// includes it.
    fn magnify(&mut self, layout: &AddressLayout, cells: u64) {
        let Some(piece) = layout.pieces().get(self.spot.piece) else { return };
        let wider = self.scopes.iter().position(|scope| scope.includes(piece.content));
        self.level = -(wider.unwrap_or(0) as i32);
        self.only = None;
        self.spot.offset = Bytes::ZERO;
        while wider == Some(0)
            && self.can_zoom_in(layout)
            && self.grid(layout).cell * cells > piece.extent.size
        {
            self.level += 1;
        }
        self.anchor = self.frame.rows as u64 / 3;
    }

    pub(super) fn zoom_to_spot(&mut self, layout: &AddressLayout) {
        self.magnify(layout, self.frame.columns as u64);
    }

    pub(super) fn reveal(&mut self, layout: &AddressLayout, piece: usize) {
        self.spot.piece = piece;
        self.magnify(layout, CELLS_TO_SEE);
    }

    pub(super) fn reset_zoom(&mut self) {
        self.level = 0;
        self.only = None;
    }

    pub(super) fn show_only(&mut self, root: ObjectId) {
        self.level = 0;
        self.only = Some(root);
    }

    /// Adapts to a new layout. It selects the first of `preferred` that is drawn, else the same
    /// block as before, else the same address, else the largest block.
    pub(super) fn rebuild(
        &mut self,
        layout: &AddressLayout,
        moment: Moment,
        preferred: &[ObjectId],
        before: Option<LayoutPiece>,
    ) {
        self.scopes = MapScope::offered(layout, moment.track.info.covers.is_map_only());
        self.level = self.level.max(1 - self.scopes.len() as i32);
        self.only.take_if(|root| layout.pieces_of(*root).is_empty());
        let pieces = layout.pieces();
        let start_of = |piece| PieceOffset { piece, offset: Bytes::ZERO };
        let offset = self.spot.offset;
        let wished = preferred.iter().find_map(|&id| layout.find(id)).map(start_of);
        let same_block = || Some(PieceOffset { piece: layout.find(before?.block?.id)?, offset });
        let same_address = || {
            let address = before?.extent.start + offset;
            let piece = pieces.iter().position(|piece| piece.extent.contains(address))?;
            Some(PieceOffset { piece, offset: address - pieces[piece].extent.start })
        };
        let largest = || {
            let held = (0..pieces.len()).filter(|&piece| pieces[piece].root.is_some()).rev();
            let rank = |&piece: &usize| (pieces[piece].block.is_some(), pieces[piece].extent.size);
            held.max_by_key(rank).map(start_of)
        };
        self.spot =
            wished.or_else(same_block).or_else(same_address).or_else(largest).unwrap_or_default();
        self.select_nearest_visible(layout);
    }
}

//! The state of the address map at the cursor, which is shown as a picture or as a table.

mod table;
mod viewport;

use std::ops::Range;

use gpumem_analysis::query::address_layout::AddressLayout;
use gpumem_core::model::{EventId, Object, ObjectId, ObjectKind};
use gpumem_core::store::Moment;
pub use table::{MapRow, MapRowKind, TableZoom};

use self::table::MapTable;
use self::viewport::Viewport;

/// The state of the address map: the address layout at the cursor, and the zoom and selection of
/// both its picture and its table.
#[derive(Default)]
pub struct MapState {
    pub layout: AddressLayout,
    pub is_table: bool,
    pub table: MapTable,
    pub viewport: Viewport,
    /// The objects that the latest step changed, and their parents.
    pub changed: Vec<ObjectId>,
    /// Whether the selection jumps to what changes. It does so until the user moves it.
    follows_changes: bool,
    /// Whether the rows and the selection need a rebuild, although the cursor has not moved.
    pub(super) is_stale: bool,
    /// The object to select at the next rebuild.
    to_select: Option<ObjectId>,
}

impl MapState {
    /// Returns the selected table row, or the picture's selected piece as a row.
    pub fn chosen(&self) -> Option<MapRow> {
        if self.is_table {
            return self.table.chosen().copied();
        }
        MapRow::of_piece(&self.layout, self.layout.pieces().get(self.viewport.spot().piece)?)
    }

    /// Returns the selected object, or the object that contains the selected gap.
    pub(super) fn chosen_object(&self) -> Option<Object> {
        self.chosen()?.subject().copied()
    }

    /// Applies a user's move to the viewport, and stops the selection from following changes.
    pub(super) fn move_viewport(&mut self, change: impl FnOnce(&mut Viewport, &AddressLayout)) {
        change(&mut self.viewport, &self.layout);
        self.follows_changes = false;
    }

    pub(super) fn select_row(&mut self, row: usize) {
        self.table.select(row);
        self.follows_changes = false;
    }

    pub(super) fn select(&mut self, id: ObjectId) {
        self.to_select = Some(id);
        self.is_stale = true;
        self.follows_changes = false;
    }

    /// Switches between picture and table, keeping the selection if the other one can show it.
    pub(super) fn toggle_table(&mut self) {
        let chosen = self.chosen_object();
        self.is_table = !self.is_table;
        if let Some(object) = chosen {
            let listed = object.parent.filter(|_| self.is_table && self.table.zoom.is_empty());
            self.select(listed.unwrap_or(object.id));
        }
    }

    pub(super) fn follow_changes(&mut self) {
        self.follows_changes = true;
    }

    pub(super) fn reset_zoom(&mut self) {
        self.table.reset_zoom();
        self.viewport.reset_zoom();
        self.is_stale = true;
    }

    /// Resets the zoom, and sets whether the table hides what the program did not allocate.
    pub(super) fn set_program_only(&mut self, plain: bool) {
        self.table.is_program_only = plain;
        self.reset_zoom();
    }

    pub(super) fn show_inside(&mut self, id: ObjectId) {
        self.table.zoom = vec![TableZoom::Object(id)];
        self.viewport.show_only(id);
        self.is_stale = true;
    }

    /// Selects an object, and zooms until it is visible.
    pub(super) fn reveal(&mut self, object: &Object) {
        self.table.zoom_to(object);
        match self.layout.find(object.id) {
            Some(piece) => self.viewport.reveal(&self.layout, piece),
            // A stream, a graph or another process has no addresses to draw.
            None => self.is_table = true,
        }
        self.select(object.id);
    }

    pub(super) fn zoom_in(&mut self) {
        self.follows_changes = false;
        if self.is_table {
            self.table.zoom_in();
            self.is_stale = true;
        } else {
            self.viewport.zoom_in(&self.layout);
        }
    }

    /// Zooms until the selection fills much of the panel.
    pub(super) fn zoom_to_chosen(&mut self) {
        if self.is_table { self.zoom_in() } else { self.move_viewport(Viewport::zoom_to_spot) }
    }

    pub(super) fn zoom_out(&mut self) {
        if self.is_table {
            self.to_select = self.table.zoom_out();
            self.is_stale = true;
        } else {
            self.viewport.zoom_out(&self.layout);
        }
    }

    /// Zooms out: one level in the table, or all the way in the picture. Returns whether it was
    /// zoomed in.
    pub(super) fn go_back(&mut self) -> bool {
        if !self.is_table {
            let was_zoomed = self.viewport.is_zoomed();
            self.viewport.reset_zoom();
            return was_zoomed;
        }
        let was_zoomed = !self.table.zoom.is_empty();
        self.zoom_out();
        was_zoomed
    }

    pub(super) fn rebuild(&mut self, moment: Moment, changes: Range<EventId>) {
        let before = self.layout.pieces().get(self.viewport.spot().piece).copied();
        self.layout = AddressLayout::of(moment);
        self.is_stale = false;
        let touched = moment.track.ids(changes).filter_map(|id| {
            let (old, new) = moment.track.versions(id);
            new.or(old)
        });
        self.changed = touched
            .filter(|object| object.kind != ObjectKind::Range)
            .flat_map(|object| object.parent.into_iter().chain([object.id]))
            .collect();
        let changed = self.changed.iter().rev().copied().filter(|_| self.follows_changes);
        let wishes = self.to_select.take().into_iter().chain(changed);
        let wishes: Vec<_> = wishes.filter(|&id| moment.object(id).is_some()).collect();
        self.table.rebuild(&self.layout, moment, &wishes);
        self.viewport.rebuild(&self.layout, moment, &wishes, before);
    }
}

//! The address map at the cursor, as a picture or as a table, and what is chosen in it.

mod table;
mod viewport;

use std::ops::Range;

use gpumem_analysis::query::atlas::Atlas;
use gpumem_core::model::{EventId, Kind, Object, ObjectId};
use gpumem_core::store::Moment;
pub use table::{Row, RowKind, Zoom};

use self::table::Table;
use self::viewport::Viewport;

#[derive(Default)]
pub struct Map {
    pub atlas: Atlas,
    pub is_table: bool,
    pub table: Table,
    pub viewport: Viewport,
    /// What the latest step touched, with what holds it.
    pub changed: Vec<ObjectId>,
    /// The selection moves to what changes until the user moves it.
    follows_changes: bool,
    is_stale: bool,
    wanted: Option<ObjectId>,
}

impl Map {
    /// The table's row, or the picture's piece as a row.
    pub fn chosen(&self) -> Option<Row> {
        if self.is_table {
            return self.table.chosen().copied();
        }
        Row::of_piece(&self.atlas, self.atlas.pieces().get(self.viewport.spot().piece)?)
    }

    /// The object that the chosen row is, or lies in.
    pub(super) fn chosen_object(&self) -> Option<Object> {
        self.chosen()?.subject().copied()
    }

    pub(super) fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// For a move of the user's.
    pub(super) fn steer(&mut self, change: impl FnOnce(&mut Viewport, &Atlas)) {
        change(&mut self.viewport, &self.atlas);
        self.follows_changes = false;
    }

    pub(super) fn select_row(&mut self, row: usize) {
        self.table.select(row);
        self.follows_changes = false;
    }

    pub(super) fn select(&mut self, id: ObjectId) {
        self.wanted = Some(id);
        self.is_stale = true;
        self.follows_changes = false;
    }

    /// What was chosen stays so, if the other form has it.
    pub(super) fn switch_form(&mut self) {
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

    pub(super) fn show_whole(&mut self) {
        self.table.show_whole();
        self.viewport.show_whole();
        self.is_stale = true;
    }

    /// Shows the whole, with or without what is not the program's.
    pub(super) fn set_plain(&mut self, plain: bool) {
        self.table.is_plain = plain;
        self.show_whole();
    }

    pub(super) fn show_inside(&mut self, id: ObjectId) {
        self.table.zoom = vec![Zoom::Object(id)];
        self.viewport.show_only(id);
        self.is_stale = true;
    }

    /// Chooses it, and zooms until it can be seen.
    pub(super) fn reveal(&mut self, object: &Object) {
        self.table.zoom_to(object);
        match self.atlas.find(object.id) {
            Some(piece) => self.viewport.reveal(&self.atlas, piece),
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
            self.viewport.zoom_in(&self.atlas);
        }
    }

    /// Until what is chosen fills much of the panel.
    pub(super) fn zoom_to_chosen(&mut self) {
        if self.is_table { self.zoom_in() } else { self.steer(Viewport::zoom_to_spot) }
    }

    pub(super) fn zoom_out(&mut self) {
        if self.is_table {
            self.wanted = self.table.zoom_out();
            self.is_stale = true;
        } else {
            self.viewport.zoom_out(&self.atlas);
        }
    }

    /// One level in the table, and all the way in the picture. Says whether there was any to undo.
    pub(super) fn go_back(&mut self) -> bool {
        let was_zoomed =
            if self.is_table { !self.table.zoom.is_empty() } else { self.viewport.is_zoomed() };
        if self.is_table {
            self.zoom_out()
        } else {
            self.viewport.show_whole()
        }
        was_zoomed
    }

    pub(super) fn rebuild(&mut self, moment: Moment, changes: Range<EventId>) {
        let before = self.atlas.pieces().get(self.viewport.spot().piece).copied();
        self.atlas = Atlas::of(moment);
        self.is_stale = false;
        let touched = moment.track.ids(changes).filter_map(|id| {
            let (old, new) = moment.track.versions(id);
            new.or(old)
        });
        self.changed = touched
            .filter(|object| object.kind != Kind::Range)
            .flat_map(|object| object.parent.into_iter().chain([object.id]))
            .collect();
        let changed = self.changed.iter().rev().copied().filter(|_| self.follows_changes);
        let wishes = self.wanted.take().into_iter().chain(changed);
        let wishes: Vec<_> = wishes.filter(|&id| moment.object(id).is_some()).collect();
        self.table.rebuild(&self.atlas, moment, &wishes);
        self.viewport.rebuild(&self.atlas, moment, &wishes, before);
    }
}

//! Zooming, panning and selection in the map, the timeline and the GPU monitor.

use crate::app::action::{Gesture, MouseInput};
use crate::app::message::DrawMetrics;
use crate::app::overlay::Overlay;
use crate::app::state::App;
use crate::app::view::View;

impl App {
    fn is_timeline_in_focus(&self) -> bool {
        self.view == View::Timeline || (self.view == View::Overview && self.timeline.has_focus)
    }

    pub(super) fn zoom(&mut self, is_inwards: bool) {
        if self.view == View::Processes {
            self.monitor.zoom(is_inwards);
        } else if self.is_timeline_in_focus() {
            self.timeline.zoom(self.timeline_extent(), is_inwards, None);
        } else if is_inwards {
            self.map.zoom_in();
        } else {
            self.map.zoom_out();
        }
    }

    /// Undoes the focused panel's zoom. Returns whether it was zoomed in.
    pub(super) fn undo_zoom(&mut self) -> bool {
        if self.is_timeline_in_focus() {
            let was_zoomed = self.timeline.is_zoomed();
            self.timeline.reset_zoom();
            was_zoomed
        } else {
            self.view.has_map() && self.map.go_back()
        }
    }

    pub(super) fn toggle_display(&mut self) {
        if self.is_timeline_in_focus() {
            self.timeline.shows_placement = !self.timeline.shows_placement;
        } else {
            self.map.toggle_table();
        }
    }

    /// Handles Up and Down in the map. In the overview, where Left and Right move in time, they
    /// move from piece to piece.
    pub(super) fn move_in_map(&mut self, by: isize) {
        if self.map.is_table {
            self.map.select_row(self.map.table.selected.saturating_add_signed(by));
        } else if self.view == View::Map {
            self.map.move_viewport(|view, layout| view.move_rows(layout, by));
        } else {
            self.map.move_viewport(|view, layout| view.step(layout, by));
        }
    }

    pub(super) fn gesture(&mut self, gesture: Gesture) {
        match gesture {
            Gesture::ZoomTimeline { place, is_inwards } => {
                self.timeline.zoom(self.timeline_extent(), is_inwards, Some(place));
            }
            Gesture::PanTimeline(share) => self.timeline.pan(self.timeline_extent(), share),
            Gesture::Map { row, column, input: MouseInput::Drag } => {
                self.map.move_viewport(|view, layout| view.drag(layout, row, column));
            }
            Gesture::Map { row, column, input } => {
                self.map.move_viewport(|view, layout| view.select_cell(layout, row, column));
                match input {
                    MouseInput::Zoom { is_inwards: true } => self.map.zoom_in(),
                    MouseInput::Zoom { is_inwards: false } => self.map.zoom_out(),
                    MouseInput::Click | MouseInput::Drag => {}
                }
            }
        }
    }

    /// Clamps the scroll offsets and records the map's size after a frame is drawn. Nothing that
    /// the frame showed changes.
    pub fn apply_draw_metrics(&mut self, metrics: DrawMetrics) {
        if let Some(hidden) = metrics.page_hidden {
            self.row = self.row.min(hidden);
        }
        if let Some(Overlay::Help(top) | Overlay::Block(top)) = &mut self.overlay {
            *top = metrics.overlay_hidden.min(*top);
        }
        if let Some(frame) = metrics.map {
            self.map.viewport.frame = frame;
        }
    }
}

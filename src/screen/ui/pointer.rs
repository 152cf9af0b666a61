//! Translates mouse clicks, drags and the wheel into actions, according to what is under the
//! pointer.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Position, Rect};

use crate::app::{Action, Deed, Gesture};
use gpumem_core::model::EventId;

/// What an area of the screen does in response to the mouse.
#[derive(Clone)]
pub enum Target {
    Button(Action),
    /// Ignores the mouse, and hides any target beneath it.
    Nothing,
    Map,
    /// The timeline's chart, with the moment that each column stands for.
    Timeline(Vec<EventId>),
    /// The labels under the timeline, which pan it when dragged.
    TimeAxis,
    /// A GPU's chart in the Processes view, which the wheel zooms.
    Monitor,
}

/// Turns mouse events into actions. It holds the last frame's targets and any drag in progress.
#[derive(Default)]
pub struct Pointer {
    /// The targets of the last frame. Later ones lie on top.
    targets: Vec<(Rect, Target)>,
    /// Where the button went down, and the column that the drag has reached.
    held: Option<(Position, u16)>,
}

/// The row and column in an area that are nearest to a place, which a drag can take outside it.
fn nearest(area: Rect, at: Position) -> (usize, usize) {
    let within = |at: u16, start: u16, length: u16| at.saturating_sub(start).min(length - 1).into();
    (within(at.y, area.y, area.height), within(at.x, area.x, area.width))
}

impl Pointer {
    pub fn set_targets(&mut self, targets: Vec<(Rect, Target)>) {
        self.targets = targets;
    }

    fn under(&self, at: Position) -> Option<&(Rect, Target)> {
        self.targets.iter().rfind(|(area, _)| area.contains(at))
    }

    fn wheel(&self, at: Position, is_inwards: bool) -> Action {
        match self.under(at) {
            Some(&(area, Target::Map)) => {
                let (row, column) = nearest(area, at);
                Action::Mouse(Gesture::Map { row, column, deed: Deed::Zoom { is_inwards } })
            }
            Some((area, Target::Timeline(_) | Target::TimeAxis)) => {
                let place = (f64::from(at.x - area.x) + 0.5) / f64::from(area.width);
                Action::Mouse(Gesture::ZoomTimeline { place, is_inwards })
            }
            Some((_, Target::Monitor)) if is_inwards => Action::ZoomIn,
            Some((_, Target::Monitor)) => Action::ZoomOut,
            _ => Action::Select(if is_inwards { -1 } else { 1 }),
        }
    }

    fn press_or_drag(&mut self, at: Position, deed: Deed) -> Option<Action> {
        let (start, last_column) = self.held?;
        self.held = Some((start, at.x));
        let (area, target) = self.under(start)?;
        let (row, column) = nearest(*area, at);
        match (target, deed) {
            (Target::Button(action), Deed::Click) => Some(*action),
            (Target::Map, _) => Some(Action::Mouse(Gesture::Map { row, column, deed })),
            (Target::Timeline(positions), _) => positions.get(column).copied().map(Action::Seek),
            (Target::TimeAxis, Deed::Drag) => {
                let share = (f64::from(last_column) - f64::from(at.x)) / f64::from(area.width);
                Some(Action::Mouse(Gesture::PanTimeline(share)))
            }
            _ => None,
        }
    }

    pub fn action(&mut self, event: MouseEvent) -> Option<Action> {
        let at = Position::new(event.column, event.row);
        match event.kind {
            MouseEventKind::ScrollUp => Some(self.wheel(at, true)),
            MouseEventKind::ScrollDown => Some(self.wheel(at, false)),
            MouseEventKind::Down(MouseButton::Left) => {
                self.held = Some((at, at.x));
                self.press_or_drag(at, Deed::Click)
            }
            MouseEventKind::Drag(MouseButton::Left) => self.press_or_drag(at, Deed::Drag),
            _ => {
                self.held = None;
                None
            }
        }
    }
}

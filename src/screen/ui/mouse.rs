//! Translates mouse clicks, drags and the wheel into actions, according to what is under the
//! pointer.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Position, Rect};

use crate::app::{Gesture, MouseInput, UserAction};
use gpumem_core::model::EventId;

/// What an area of the screen does in response to the mouse.
#[derive(Clone)]
pub enum MouseTarget {
    Button(UserAction),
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
pub struct MouseState {
    /// The targets of the last frame. Later ones lie on top.
    pub targets: Vec<(Rect, MouseTarget)>,
    /// Where the button went down, and the column that the drag has reached.
    held: Option<(Position, u16)>,
}

/// The row and column in an area that are nearest to a place, which a drag can take outside it.
fn nearest(area: Rect, at: Position) -> (usize, usize) {
    let within = |at: u16, start: u16, length: u16| at.saturating_sub(start).min(length - 1).into();
    (within(at.y, area.y, area.height), within(at.x, area.x, area.width))
}

impl MouseState {
    fn under(&self, at: Position) -> Option<&(Rect, MouseTarget)> {
        self.targets.iter().rfind(|(area, _)| area.contains(at))
    }

    fn wheel(&self, at: Position, is_inwards: bool) -> UserAction {
        match self.under(at) {
            Some(&(area, MouseTarget::Map)) => {
                let (row, column) = nearest(area, at);
                let input = MouseInput::Zoom { is_inwards };
                UserAction::Mouse(Gesture::Map { row, column, input })
            }
            Some((area, MouseTarget::Timeline(_) | MouseTarget::TimeAxis)) => {
                let place = (f64::from(at.x - area.x) + 0.5) / f64::from(area.width);
                UserAction::Mouse(Gesture::ZoomTimeline { place, is_inwards })
            }
            Some((_, MouseTarget::Monitor)) if is_inwards => UserAction::ZoomIn,
            Some((_, MouseTarget::Monitor)) => UserAction::ZoomOut,
            _ => UserAction::Select(if is_inwards { -1 } else { 1 }),
        }
    }

    fn press_or_drag(&mut self, at: Position, input: MouseInput) -> Option<UserAction> {
        let (start, last_column) = self.held?;
        self.held = Some((start, at.x));
        let (area, target) = self.under(start)?;
        let (row, column) = nearest(*area, at);
        match (target, input) {
            (MouseTarget::Button(action), MouseInput::Click) => Some(*action),
            (MouseTarget::Map, _) => Some(UserAction::Mouse(Gesture::Map { row, column, input })),
            (MouseTarget::Timeline(moments), _) => Some(UserAction::Seek(*moments.get(column)?)),
            (MouseTarget::TimeAxis, MouseInput::Drag) => {
                let share = (f64::from(last_column) - f64::from(at.x)) / f64::from(area.width);
                Some(UserAction::Mouse(Gesture::PanTimeline(share)))
            }
            _ => None,
        }
    }

    pub fn action(&mut self, event: MouseEvent) -> Option<UserAction> {
        let at = Position::new(event.column, event.row);
        match event.kind {
            MouseEventKind::ScrollUp => Some(self.wheel(at, true)),
            MouseEventKind::ScrollDown => Some(self.wheel(at, false)),
            MouseEventKind::Down(MouseButton::Left) => {
                self.held = Some((at, at.x));
                self.press_or_drag(at, MouseInput::Click)
            }
            MouseEventKind::Drag(MouseButton::Left) => self.press_or_drag(at, MouseInput::Drag),
            _ => {
                self.held = None;
                None
            }
        }
    }
}

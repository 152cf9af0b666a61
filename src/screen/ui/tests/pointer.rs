use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use gpumem_formats::testing::fixture_history;

use crate::app::{AppMessage, Overlay, View};
use crate::testing::{TRUE_COLOUR, drawn, opened, press_in, screen_text};
use crate::ui::*;

const PRESS: MouseEventKind = MouseEventKind::Down(MouseButton::Left);
const DRAG: MouseEventKind = MouseEventKind::Drag(MouseButton::Left);

/// An app, and the loop that stands between it and a terminal of 120×40.
struct Desk {
    app: App,
    pointer: MouseState,
}

impl Desk {
    fn new(keys: &str) -> Self {
        let mut app = opened(fixture_history("traces/train.rec.gz"));
        press_in(&mut app, keys);
        Self { app, pointer: MouseState::default() }
    }

    fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) {
        let (_, frame) = drawn(&self.app, &TRUE_COLOUR, 120, 40);
        self.pointer.targets = frame.targets;
        self.app.apply_draw_metrics(frame.metrics);
        let event = MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE };
        if let Some(action) = self.pointer.action(event) {
            self.app.update(AppMessage::Act(action));
        }
    }

    /// The column and the row at which these words start.
    fn find(&self, words: &str) -> (u16, u16) {
        let screen = screen_text(&self.app, 120, 40);
        let found = screen.lines().enumerate().find_map(|(row, line)| {
            Some((line.split_once(words)?.0.chars().count() as u16, row as u16))
        });
        found.unwrap_or_else(|| panic!("no `{words}` in\n{screen}"))
    }

    fn in_view(&self) -> std::ops::Range<u64> {
        self.app.timeline.in_view(self.app.timeline_extent())
    }
}

#[test]
fn a_drag_scrubs_the_timeline_even_past_its_end() {
    let mut desk = Desk::new("3");
    desk.mouse(PRESS, 30, 8);
    let mut positions = vec![desk.app.position()];
    for column in [50, 70, 119] {
        desk.mouse(DRAG, column, 39);
        positions.push(desk.app.position());
    }
    assert!(positions.is_sorted_by(|a, b| a < b), "{positions:?}");
    assert!(positions[3].0 > desk.app.track().unwrap().end().0 * 98 / 100);
}

#[test]
fn the_wheel_zooms_about_the_pointer_and_the_labels_pan() {
    let mut desk = Desk::new("3");
    desk.mouse(PRESS, 75, 8);
    let pointed = desk.app.position().0;
    let whole = desk.in_view();
    for _ in 0..3 {
        desk.mouse(MouseEventKind::ScrollUp, 75, 8);
    }
    let zoomed = desk.in_view();
    assert!(zoomed.end - zoomed.start == whole.end / 8 && zoomed.contains(&pointed));
    let (_, row) = desk.find(" 0▔");
    desk.mouse(PRESS, 20, row);
    desk.mouse(DRAG, 63, row);
    let half = (zoomed.end - zoomed.start) / 2;
    assert!((zoomed.start - desk.in_view().start).abs_diff(half) < half / 10);
}

#[test]
fn the_wheel_zooms_the_map_about_what_it_is_on_and_a_drag_pans() {
    let mut desk = Desk::new("2");
    desk.mouse(PRESS, 60, 20);
    let chosen = desk.app.map.chosen();
    desk.mouse(MouseEventKind::ScrollUp, 60, 20);
    let (column, row) = desk.find("rows ");
    assert_eq!(desk.app.map.chosen(), chosen);
    let first_row = |desk: &Desk| -> u64 {
        let screen = screen_text(&desk.app, 120, 40);
        let caption: String =
            screen.lines().nth(row.into()).unwrap().chars().skip(usize::from(column) + 5).collect();
        caption.split('-').next().unwrap().parse().unwrap()
    };
    let before = first_row(&desk);
    desk.mouse(PRESS, 60, 20);
    desk.mouse(DRAG, 60, 25);
    assert_eq!(first_row(&desk), before - 5);
}

#[test]
fn the_footers_keys_and_the_tabs_can_be_pressed() {
    let mut desk = Desk::new("j");
    let position = desk.app.position();
    let (column, row) = desk.find("[ ] step");
    desk.mouse(PRESS, column, row);
    assert_eq!(desk.app.position(), position - 1);
    desk.mouse(PRESS, column + 2, row);
    assert_eq!(desk.app.position(), position);
    let (column, row) = desk.find("2 Map");
    desk.mouse(PRESS, column, row);
    assert_eq!(desk.app.view, View::Map);
    let (column, row) = desk.find("help");
    desk.mouse(PRESS, column, row);
    assert!(matches!(desk.app.overlay, Some(Overlay::Help(_))));
}

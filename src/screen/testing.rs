//! Presses keys and reads frames back, for tests.

use crossterm::event::KeyCode;
use gpumem_core::store::History;
use gpumem_sandbox::testing::simulator;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::app::{App, AppMessage, AppMode, Effect, HeadlessApp, UserAction, View};
use crate::ui::{self, ColourDepth, DrawResult, Theme};

pub const TRUE_COLOUR: Theme = Theme { depth: ColourDepth::True, light: false, ascii: false };

pub fn drawn(app: &App, theme: &Theme, width: u16, height: u16) -> (Buffer, DrawResult) {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    let drawn = ui::draw(&mut buffer, app, theme);
    (buffer, drawn)
}

/// Draws it as the event loop does, which tells the app how the frame came out.
pub fn show(app: &mut App, width: u16, height: u16) -> String {
    let measures = drawn(app, &TRUE_COLOUR, width, height).1.metrics;
    app.apply_draw_metrics(measures);
    screen_text(app, width, height)
}

pub fn screen_text(app: &App, width: u16, height: u16) -> String {
    text_of(&drawn(app, &TRUE_COLOUR, width, height).0)
}

pub fn text_of(buffer: &Buffer) -> String {
    let row = |cells: &[ratatui::buffer::Cell]| {
        cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
    };
    buffer.content.chunks(buffer.area.width.into()).map(row).collect()
}

pub fn opened(history: History) -> App {
    let mut app = App::new(AppMode::Replay);
    app.update(AppMessage::Loaded(Box::new(history)));
    app
}

/// Runs the jobs among the effects. Returns the effects that follow from their results.
pub fn run_jobs(app: &mut App, effects: Vec<Effect>) -> Vec<Effect> {
    let mut later = Vec::new();
    for effect in effects {
        if let Effect::Job(job) = effect {
            job();
            later.extend(app.update(AppMessage::JobEnded));
        }
    }
    later
}

/// Runs jobs until there are no more.
pub fn finish_jobs(app: &mut App, mut effects: Vec<Effect>) {
    while !effects.is_empty() {
        effects = run_jobs(app, effects);
    }
}

pub fn draw_every_view(history: History) {
    let mut app = opened(history);
    for (_, view, _) in View::ALL {
        for action in [
            UserAction::View(view),
            UserAction::ToggleClock,
            UserAction::ZoomIn,
            UserAction::Regroup,
        ] {
            app.update(AppMessage::Act(action));
        }
        assert!(screen_text(&app, 120, 24).starts_with(" gpumem-tui"));
        if matches!(view, View::Map | View::Timeline) {
            app.update(AppMessage::Act(UserAction::ToggleDisplay));
            assert!(screen_text(&app, 120, 24).starts_with(" gpumem-tui"));
        }
    }
}

/// The explorer on the simulator.
pub fn explorer(prepare: impl FnOnce(&mut App)) -> HeadlessApp {
    HeadlessApp::new(simulator("h100"), None, false, prepare)
}

fn key(c: char) -> AppMessage {
    let code = match c {
        '\n' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '\x1b' => KeyCode::Esc,
        '\x08' => KeyCode::Backspace,
        '↑' => KeyCode::Up,
        '←' => KeyCode::Left,
        '→' => KeyCode::Right,
        c => KeyCode::Char(c),
    };
    AppMessage::Key(code.into())
}

/// Presses each character's key. Returns the effects other than commands.
pub fn press(headless: &mut HeadlessApp, keys: &str) -> Vec<Effect> {
    keys.chars().flat_map(|c| headless.send(key(c))).collect()
}

/// Presses each character's key in an app that has no sandbox.
pub fn press_in(app: &mut App, keys: &str) -> Vec<Effect> {
    keys.chars().flat_map(|c| app.update(key(c))).collect()
}

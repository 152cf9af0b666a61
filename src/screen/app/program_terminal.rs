//! A traced program's terminal, shown in a pane.

use std::num::NonZeroU16;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use gpumem_core::model::ProcessExit;

use super::message::Effect;

/// Lines of output that can be scrolled back to.
const SCROLLBACK: usize = 2000;
/// The least number of rows and columns. The emulator needs room for a wide character and for
/// scrolling.
const SMALLEST: NonZeroU16 = NonZeroU16::new(4).expect("4 is not 0");
/// A terminal sends Ctrl and a letter as the letter's low five bits.
const CONTROL_BITS: u8 = 0x1f;

/// The emulated terminal of a traced program, with the program's exit status and whether it has the
/// keyboard.
pub struct ProgramTerminal {
    pub terminal: vt100::Parser,
    /// The program's exit status, once it has ended.
    pub status: Option<ProcessExit>,
    /// We have attached to the program, so its terminal is not ours and it outlives the screen.
    pub is_attached: bool,
    has_keyboard: bool,
}

fn side(cells: u16) -> NonZeroU16 {
    NonZeroU16::new(cells).map_or(SMALLEST, |cells| cells.max(SMALLEST))
}

impl ProgramTerminal {
    pub fn new(rows: u16, columns: u16) -> Self {
        let terminal = vt100::Parser::new(side(rows), side(columns), SCROLLBACK);
        Self { terminal, status: None, is_attached: false, has_keyboard: false }
    }

    /// Its status then says only that the trace has ended.
    pub fn attached() -> Self {
        Self { is_attached: true, ..Self::new(0, 0) }
    }

    pub fn is_running(&self) -> bool {
        self.status.is_none()
    }

    /// Whether keys go to the program rather than to the screen.
    pub fn has_keyboard(&self) -> bool {
        self.has_keyboard && self.is_running()
    }

    pub(super) fn take_keyboard(&mut self) {
        self.has_keyboard = true;
    }

    /// Forwards a key to the program, except Ctrl-], which returns the keyboard to the screen.
    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Effect> {
        // Terminals send Ctrl-] as Ctrl-5.
        let with_control = key.modifiers.contains(KeyModifiers::CONTROL);
        self.has_keyboard = !(with_control && matches!(key.code, KeyCode::Char(']' | '5')));
        self.has_keyboard.then(|| Effect::WriteToProgram(bytes_for(key)))
    }

    pub(super) fn resize(&mut self, rows: u16, columns: u16) -> Effect {
        self.terminal.set_size(side(rows), side(columns));
        Effect::ResizeOutput(side(rows).get(), side(columns).get())
    }

    /// Scrolls the output. A positive count goes back to older lines.
    pub(super) fn scroll(&mut self, rows: isize) {
        let screen = self.terminal.screen_mut();
        screen.set_scrollback(screen.scrollback().saturating_add_signed(rows));
    }
}

/// Returns the bytes that a terminal would send for a key.
fn bytes_for(key: KeyEvent) -> Vec<u8> {
    let sequence = match key.code {
        KeyCode::Char(c) if key.modifiers.contains(KeyModifiers::CONTROL) && c.is_ascii() => {
            return vec![c as u8 & CONTROL_BITS];
        }
        KeyCode::Char(c) => return c.to_string().into_bytes(),
        KeyCode::Enter => "\r",
        KeyCode::Tab => "\t",
        KeyCode::Backspace => "\x7f",
        KeyCode::Esc => "\x1b",
        KeyCode::Up => "\x1b[A",
        KeyCode::Down => "\x1b[B",
        KeyCode::Right => "\x1b[C",
        KeyCode::Left => "\x1b[D",
        KeyCode::Home => "\x1b[H",
        KeyCode::End => "\x1b[F",
        KeyCode::Delete => "\x1b[3~",
        _ => "",
    };
    sequence.into()
}

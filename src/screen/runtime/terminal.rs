//! Puts the terminal in full-screen raw mode, and restores it on exit, error, panic and suspension.

use std::io::{self, BufWriter, Stdout};

use crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute, style};
use ratatui::backend::CrosstermBackend;

use crate::platform::ENABLE_MOUSE;

/// What Rust itself exits with after a panic.
const PANIC_EXIT_CODE: i32 = 101;
/// The size of the output buffer. A typical frame fits, so the terminal gets it in one write and
/// does not flicker.
const FRAME_BUFFER: usize = 1 << 16;

/// The ratatui terminal that draws to buffered standard output.
pub type BufferedTerminal = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// Restores the terminal's normal state. Every step is tried, even if an earlier one fails.
pub fn restore() {
    let _ = execute!(io::stdout(), DisableMouseCapture);
    let _ = execute!(io::stdout(), DisableBracketedPaste);
    let _ = execute!(io::stdout(), style::ResetColor, LeaveAlternateScreen, cursor::Show);
    let _ = disable_raw_mode();
}

/// Keeps the terminal in full-screen raw mode, and restores it when dropped.
pub struct TerminalGuard(());

impl TerminalGuard {
    pub fn enter() -> io::Result<(Self, BufferedTerminal)> {
        static HOOK: std::sync::Once = std::sync::Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            // A panic on any thread ends the program, since the screen cannot work properly without
            // that thread.
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
                std::process::exit(PANIC_EXIT_CODE);
            }));
        });
        // The theme has already decided about NO_COLOR.
        style::force_color_output(true);
        enable_raw_mode()?;
        let guard = Self(());
        execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All), cursor::Hide)?;
        let _ = execute!(io::stdout(), EnableBracketedPaste);
        execute!(io::stdout(), ENABLE_MOUSE)?;
        let writer = BufWriter::with_capacity(FRAME_BUFFER, io::stdout());
        Ok((guard, ratatui::Terminal::new(CrosstermBackend::new(writer))?))
    }
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        restore();
    }
}

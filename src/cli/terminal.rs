//! Takes the terminal over, and gives it back on exit, error, panic and suspension.

use std::io::{self, BufWriter, IsTerminal, Stdout};

use clap::ColorChoice;
use crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute, style};
use gpumem_screen::ui::{Depth, Theme};
use ratatui::backend::CrosstermBackend;

use super::args::{Background, Options};
use super::output::{wants_ascii, wants_colour};

/// What Rust itself exits with after a panic.
const PANIC_EXIT_CODE: i32 = 101;
/// Room for a usual frame, so that the terminal gets it in one write and does not flicker.
const FRAME_BUFFER: usize = 1 << 16;

pub type Terminal = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// Whether a screen can be shown and was not declined.
pub fn is_wanted(options: &Options) -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    io::stdout().is_terminal() && !is_dumb && !options.json && !options.once
}

pub fn theme(options: &Options) -> Theme {
    let support = supports_color::on(supports_color::Stream::Stdout);
    let depth = match support.map(|level| (level.has_16m, level.has_256)) {
        _ if !wants_colour(options, true) => Depth::None,
        Some((true, _)) => Depth::True,
        Some((_, true)) => Depth::Palette,
        None if options.color != ColorChoice::Always => Depth::None,
        _ => Depth::Sixteen,
    };
    // COLORFGBG ends with the background's number; 7 and 15 are white.
    let says_light = std::env::var("COLORFGBG")
        .is_ok_and(|colours| matches!(colours.rsplit(';').next(), Some("7" | "15")));
    let light =
        options.theme == Background::Light || (options.theme == Background::Auto && says_light);
    Theme { depth, light, ascii: wants_ascii(options) }
}

/// Tries every step, whatever became of the one before.
pub fn restore() {
    let _ = execute!(io::stdout(), DisableMouseCapture);
    let _ = execute!(io::stdout(), DisableBracketedPaste);
    let _ = execute!(io::stdout(), style::ResetColor, LeaveAlternateScreen, cursor::Show);
    let _ = disable_raw_mode();
}

pub struct Guard(());

impl Guard {
    pub fn enter() -> io::Result<(Self, Terminal)> {
        static HOOK: std::sync::Once = std::sync::Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            // A panic on any thread ends the program, since the screen would be left without a
            // part of itself.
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
        execute!(
            io::stdout(),
            EnterAlternateScreen,
            crossterm::terminal::Clear(crossterm::terminal::ClearType::All),
            cursor::Hide
        )?;
        let _ = execute!(io::stdout(), EnableBracketedPaste);
        // Clicks, drags and the wheel only: reports of every movement would keep a slow link busy.
        #[cfg(unix)]
        execute!(io::stdout(), style::Print("\x1b[?1000h\x1b[?1002h\x1b[?1006h"))?;
        #[cfg(windows)]
        execute!(io::stdout(), crossterm::event::EnableMouseCapture)?;
        let writer = BufWriter::with_capacity(FRAME_BUFFER, io::stdout());
        Ok((guard, ratatui::Terminal::new(CrosstermBackend::new(writer))?))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        restore();
    }
}

//! Captures the screen as coloured cells, for SVG files and terminal casts.

use gpumem_formats::screenshot::{Screenshot, ScreenshotCell};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

use crate::app::App;
use crate::ui::{self, ColourDepth, Theme};

/// Draws the app at the given size, always in true colour, whatever the terminal supports.
pub fn screenshot(app: &App, theme: &Theme, (width, height): (u16, u16)) -> Screenshot {
    let theme = Theme { depth: ColourDepth::True, ..*theme };
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    ui::draw(&mut buffer, app, &theme);
    let (text, background) = theme.screenshot_colours();
    let rgb = |colour, default| {
        if let Color::Rgb(red, green, blue) = colour { [red, green, blue] } else { default }
    };
    let row = |cells: &[ratatui::buffer::Cell]| {
        let is_covered = |column: usize| column > 0 && cells[column - 1].symbol().width() > 1;
        let cell = |(column, cell): (usize, &ratatui::buffer::Cell)| {
            let (mut colour, mut background) = (rgb(cell.fg, text), rgb(cell.bg, background));
            if cell.modifier.contains(Modifier::REVERSED) {
                std::mem::swap(&mut colour, &mut background);
            }
            let text = if is_covered(column) { String::new() } else { cell.symbol().into() };
            let bold = cell.modifier.contains(Modifier::BOLD);
            ScreenshotCell { text, colour, background, bold }
        };
        cells.iter().enumerate().map(cell).collect()
    };
    Screenshot { rows: buffer.content.chunks(width.max(1).into()).map(row).collect(), background }
}

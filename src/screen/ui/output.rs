//! Draws the pane with a traced program's terminal output.

use gpumem_core::model::{ProcessExit, text};
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};

use super::canvas::{Canvas, MARGIN, styled};
use super::theme::{ColourDepth, TextStyle};

/// The rows and columns that a program has in a terminal of this size.
pub fn pane_size(columns: u16, rows: u16) -> (u16, u16) {
    let header_rule_and_footer = 3;
    (rows.saturating_sub(header_rule_and_footer), columns.saturating_sub(2 * MARGIN))
}

fn colour(colour: vt100::Color) -> Color {
    match colour {
        vt100::Color::Default => Color::Reset,
        vt100::Color::Idx(index) => Color::Indexed(index),
        vt100::Color::Rgb(red, green, blue) => Color::Rgb(red, green, blue),
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let Some(program) = &canvas.app.program else { return };
    let remark = match program.status {
        None if canvas.app.debugger.stop().is_some() => "stopped".into(),
        None => "running".into(),
        Some(ProcessExit::Code(code)) => format!("exited with {code}; q leaves"),
        Some(ProcessExit::Signal { number, .. }) => format!("killed by signal {number}; q leaves"),
    };
    let text_style = if program.has_keyboard() { TextStyle::Accent } else { TextStyle::Strong };
    let inside = canvas.title_bar(area, &[styled(text_style, "Output")], &remark);
    let screen = program.terminal.screen();
    // A short pane shows the rows that end with the last one written.
    let is_written = |&row: &u16| {
        (0..inside.width)
            .any(|column| screen.cell(row, column).is_some_and(vt100::Cell::has_contents))
    };
    let first = (0..screen.size().0.get())
        .rfind(is_written)
        .map_or(0, |last| (last + 1).saturating_sub(inside.height));
    for position in inside.positions() {
        let cell = screen.cell(first + position.y - inside.y, position.x - inside.x);
        let Some(cell) = cell.filter(|cell| cell.has_contents()) else { continue };
        let mut style = Style::reset();
        if canvas.theme.depth != ColourDepth::None {
            style = style.fg(colour(cell.fgcolor())).bg(colour(cell.bgcolor()));
        }
        style.add_modifier.set(Modifier::BOLD, cell.bold());
        style.add_modifier.set(Modifier::REVERSED, cell.inverse());
        style.sub_modifier -= style.add_modifier;
        let room = usize::from(inside.right() - position.x);
        canvas.buffer.set_stringn(
            position.x,
            position.y,
            text::clean(cell.contents()),
            room,
            style,
        );
    }
}

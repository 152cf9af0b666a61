//! Draws an `App`. Each panel has its own file.

mod bar;
mod block;
mod canvas;
mod detail;
mod fit;
mod fit_chart;
mod frame;
mod gauge;
mod glossary;
mod layout;
mod legend;
mod lesson;
mod map;
mod monitor;
mod news;
mod output;
mod overlay;
mod paint;
mod pointer;
mod pools;
mod processes;
mod prose;
mod ranks;
mod reservations;
mod runs;
mod shortage;
mod sites;
mod sizes;
mod stack;
mod steps;
mod streams;
mod theme;
mod timeline;
mod transfers;
mod two_runs;
mod what_if;
mod why;

use std::time::Duration;

use gpumem_core::model::{Fit, text};
pub use output::pane_size;
pub use pointer::Pointer;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
pub use theme::{Depth, Theme};

use self::canvas::{Canvas, MARGIN};
use self::pointer::Target;
use self::theme::Ink;
use crate::app::{App, Measures, Mode};

/// The smallest screen on which the header, one panel and the footer, or a form, are readable.
const LEAST_WIDTH: u16 = 40;
const LEAST_HEIGHT: u16 = 10;

/// What drawing a frame reports back to the event loop: the mouse targets and the measured sizes.
pub struct Drawn {
    /// The areas that respond to the mouse.
    pub targets: Vec<(Rect, Target)>,
    pub measures: Measures,
}

pub fn draw(buffer: &mut Buffer, app: &App, theme: &Theme) -> Drawn {
    let area = buffer.area;
    let mut canvas = Canvas::new(buffer, app, theme);
    if area.width < LEAST_WIDTH || area.height < LEAST_HEIGHT {
        let lines = canvas::wrap(
            Ink::Plain,
            "",
            "This window is too small: 80×24 shows everything. q quits.",
            area.width.into(),
        );
        canvas.lines(area, &lines);
    } else {
        let body = area.inner(Margin::new(MARGIN, 1));
        frame::header(&mut canvas, Rect { height: 1, ..area });
        layout::body(&mut canvas, body);
        frame::footer(&mut canvas, Rect { y: area.bottom() - 1, height: 1, ..area });
        overlay::draw(&mut canvas, area);
    }
    let drawn = Drawn { targets: canvas.targets, measures: canvas.measures };
    keep_to_ascii_if_asked(buffer, theme);
    drawn
}

/// Draws the busy indicator over the last frame.
pub fn draw_waiting(buffer: &mut Buffer, theme: &Theme, waited: Duration, is_long: bool) {
    let area = buffer.area;
    let footer = Rect { y: area.bottom().saturating_sub(1), height: area.height.min(1), ..area };
    let app = App::new(Mode::Replay);
    frame::waiting(&mut Canvas::new(buffer, &app, theme), footer, waited, is_long);
}

/// Draws the `fit` chart alone, for printing.
pub fn fit_chart(answer: &Fit, theme: &Theme, (width, height): (u16, u16)) -> Buffer {
    let area = Rect::new(0, 0, width, height);
    let mut buffer = Buffer::empty(area);
    let app = App::new(Mode::Replay);
    fit_chart::draw(&mut Canvas::new(&mut buffer, &app, theme), area, answer, None);
    keep_to_ascii_if_asked(&mut buffer, theme);
    buffer
}

fn keep_to_ascii_if_asked(buffer: &mut Buffer, theme: &Theme) {
    if theme.ascii {
        for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
            cell.set_char(cell.symbol().chars().next().map_or(' ', text::ascii));
        }
    }
}

#[cfg(test)]
mod tests;

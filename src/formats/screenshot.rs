//! Renders a terminal screen as an SVG picture, and a series of screens as an asciinema cast.

use std::fmt::Write;
use std::time::Duration;

use gpumem_core::model::text;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

/// A colour as red, green and blue.
pub type Rgb = [u8; 3];

/// One character cell of a screenshot, with its resolved colours.
#[derive(Clone, Debug, PartialEq)]
pub struct ScreenshotCell {
    /// The cell's glyph. It is empty in the second column of a wide character.
    pub text: String,
    pub colour: Rgb,
    pub background: Rgb,
    pub bold: bool,
}

/// A captured terminal screen, as a grid of coloured cells.
#[derive(Clone, Debug, PartialEq)]
pub struct Screenshot {
    pub rows: Vec<Vec<ScreenshotCell>>,
    pub background: Rgb,
}

// The size of a cell, in pixels. The paths in `stroke` are drawn for this size.
const WIDTH: f32 = 9.0;
const HEIGHT: f32 = 18.0;
const MARGIN: f32 = 12.0;
/// The distance in pixels from a cell's top to the text baseline.
const BASELINE: f32 = 14.0;

fn hex([red, green, blue]: Rgb) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// A Unicode block character, measured in fractions of a cell. It is drawn as a rectangle, since
/// fonts leave seams.
#[derive(Clone, Copy)]
struct BlockGlyph {
    width: f32,
    height: f32,
    opacity: f32,
}

impl BlockGlyph {
    const FULL: Self = Self { width: 1.0, height: 1.0, opacity: 1.0 };

    fn of(glyph: &str) -> Option<Self> {
        // Unicode has the partial blocks in order, an eighth of a cell apart.
        let eighths = |from: char, to: char| (to as u32 - from as u32 + 1) as f32 / 8.0;
        match glyph.chars().next()? {
            '▓' => Some(Self { opacity: 0.85, ..Self::FULL }),
            '▒' => Some(Self { opacity: 0.5, ..Self::FULL }),
            '░' => Some(Self { opacity: 0.3, ..Self::FULL }),
            c @ '▁'..='█' => Some(Self { height: eighths('▁', c), ..Self::FULL }),
            c @ '▉'..='▏' => Some(Self { width: eighths(c, '▏'), ..Self::FULL }),
            _ => None,
        }
    }
}

/// Returns the SVG path of a box-drawing character, relative to its cell's top left corner.
fn stroke(glyph: &str) -> Option<&'static str> {
    Some(match glyph {
        "─" => "m0 9.5h9",
        "━" => "m0 8.5h9m0 1h-9m0 1h9",
        "▔" => "m0 1h9m0 1h-9",
        "│" => "m4.5 0v18",
        "┤" => "m4.5 0v18m0-8.5h-4.5",
        "└" => "m4.5 0v9.5h4.5",
        "┘" => "m4.5 0v9.5h-4.5",
        "╭" => "m9 9.5q-4.5 0-4.5 4.5v4",
        "╮" => "m0 9.5q4.5 0 4.5 4.5v4",
        "╰" => "m4.5 0v5q0 4.5 4.5 4.5",
        "╯" => "m4.5 0v5q0 4.5-4.5 4.5",
        _ => return None,
    })
}

impl Screenshot {
    fn columns(&self) -> usize {
        self.rows.first().map_or(0, Vec::len)
    }

    pub fn svg(&self) -> String {
        let mut layers = SvgLayers::default();
        for (number, row) in self.rows.iter().enumerate() {
            let top = MARGIN + number as f32 * HEIGHT;
            let mut left = MARGIN;
            for cells in row.chunk_by(|a, b| a == b) {
                let run = CellRun { cell: &cells[0], count: cells.len(), left, top };
                layers.draw(&run, self.background);
                left += run.width();
            }
        }
        let SvgLayers { shapes, letters } = layers;
        let width = self.columns() as f32 * WIDTH + 2.0 * MARGIN;
        let height = self.rows.len() as f32 * HEIGHT + 2.0 * MARGIN;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" \
             font-family=\"DejaVu Sans Mono,Menlo,Consolas,monospace\" font-size=\"14.5\" \
             text-anchor=\"middle\">\n\
             <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"{}\"/>\n\
             <g shape-rendering=\"crispEdges\">\n{shapes}</g>\n{letters}</svg>\n",
            hex(self.background)
        )
    }

    /// Returns the escape sequences that redraw the rows which differ from `before`.
    fn terminal_codes(&self, before: Option<&Self>) -> String {
        let mut codes = String::new();
        for (number, row) in self.rows.iter().enumerate() {
            if before.is_some_and(|before| before.rows.get(number) == Some(row)) {
                continue;
            }
            let _ = write!(codes, "\x1b[{};1H", number + 1);
            for run in row.chunk_by(ScreenshotCell::has_style_of) {
                codes += &run[0].style_code();
                codes.extend(run.iter().map(|cell| text::clean(&cell.text)));
            }
        }
        codes
    }
}

impl ScreenshotCell {
    fn has_style_of(&self, other: &Self) -> bool {
        (self.colour, self.background, self.bold) == (other.colour, other.background, other.bold)
    }

    /// Resets the terminal's style, and then sets the weight and both colours.
    fn style_code(&self) -> String {
        let channels = |[red, green, blue]: Rgb| format!("{red};{green};{blue}");
        let bold = if self.bold { ";1" } else { "" };
        format!("\x1b[0{bold};38;2;{};48;2;{}m", channels(self.colour), channels(self.background))
    }
}

/// A horizontal run of identical cells, and its location in the SVG in pixels.
#[derive(Clone, Copy)]
struct CellRun<'a> {
    cell: &'a ScreenshotCell,
    count: usize,
    left: f32,
    top: f32,
}

impl CellRun<'_> {
    fn width(&self) -> f32 {
        self.count as f32 * WIDTH
    }

    /// Returns each cell's left edge.
    fn lefts(&self) -> impl Iterator<Item = f32> {
        (0..self.count).map(|column| self.left + column as f32 * WIDTH)
    }
}

/// The SVG elements of a screenshot, in two layers. Letters are drawn over shapes.
#[derive(Default)]
struct SvgLayers {
    shapes: String,
    letters: String,
}

impl SvgLayers {
    fn draw(&mut self, run: &CellRun, page: Rgb) {
        let cell = run.cell;
        if cell.background != page {
            self.rectangle(run, BlockGlyph::FULL, cell.background);
        }
        if cell.colour == cell.background {
            return;
        }
        if let Some(block) = BlockGlyph::of(&cell.text) {
            if block.width == BlockGlyph::FULL.width {
                self.rectangle(run, block, cell.colour);
            } else {
                for left in run.lefts() {
                    self.rectangle(&CellRun { left, count: 1, ..*run }, block, cell.colour);
                }
            }
        } else if let Some(path) = stroke(&cell.text) {
            self.strokes(run, path);
        } else if !cell.text.trim().is_empty() {
            self.glyphs(run);
        }
    }

    fn rectangle(&mut self, run: &CellRun, block: BlockGlyph, fill: Rgb) {
        let top = run.top + HEIGHT * (1.0 - block.height);
        let width = run.width() * block.width;
        let height = HEIGHT * block.height;
        let (left, fill, opacity) = (run.left, hex(fill), block.opacity);
        let _ = writeln!(
            self.shapes,
            "<rect x=\"{left}\" y=\"{top}\" width=\"{width}\" height=\"{height}\" fill=\"{fill}\" \
             opacity=\"{opacity}\"/>"
        );
    }

    fn strokes(&mut self, run: &CellRun, path: &str) {
        let colour = hex(run.cell.colour);
        let paths: String = run.lefts().map(|left| format!("M{left} {}{path}", run.top)).collect();
        let _ = writeln!(self.letters, "<path d=\"{paths}\" stroke=\"{colour}\" fill=\"none\"/>");
    }

    /// Each glyph is placed by itself, so that columns line up in any font.
    fn glyphs(&mut self, run: &CellRun) {
        let cell = run.cell;
        let colour = hex(cell.colour);
        let middle = WIDTH * cell.text.width().max(1) as f32 / 2.0;
        let glyph =
            text::clean(&cell.text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let weight = if cell.bold { " font-weight=\"bold\"" } else { "" };
        let y = run.top + BASELINE;
        for x in run.lefts().map(|left| left + middle) {
            let _ = write!(
                self.letters,
                "<text x=\"{x}\" y=\"{y}\" fill=\"{colour}\"{weight}>{glyph}</text>"
            );
        }
    }
}

/// Renders an asciicast (version 2) that shows each screenshot for its duration.
pub fn cast(title: &str, frames: &[(Screenshot, Duration)]) -> String {
    const HIDE_CURSOR_AND_CLEAR: &str = "\x1b[?25l\x1b[2J";
    const RESET_AND_SHOW_CURSOR: &str = "\x1b[0m\x1b[?25h";
    let (width, height) =
        frames.first().map_or((0, 0), |(screen, _)| (screen.columns(), screen.rows.len()));
    let mut lines = vec![
        json!({"version": 2, "width": width, "height": height, "title": text::clean(title)}),
        json!([0.0, "o", HIDE_CURSOR_AND_CLEAR]),
    ];
    let mut time = Duration::ZERO;
    let mut before = None;
    for (screen, stays) in frames {
        lines.push(json!([time.as_secs_f64(), "o", screen.terminal_codes(before)]));
        before = Some(screen);
        time += *stays;
    }
    lines.push(json!([time.as_secs_f64(), "o", RESET_AND_SHOW_CURSOR]));
    lines.iter().map(|line| format!("{line}\n")).collect()
}

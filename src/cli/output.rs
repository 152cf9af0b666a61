//! Plain output. Everything printed passes through here, so no escape sequence from outside gets
//! out.

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::ColorChoice;
use gpumem_core::model::text;
pub use gpumem_formats::document::Tone;
use gpumem_formats::document::{Block, Paragraph};
use ratatui::backend::IntoCrossterm;
use ratatui::buffer::{Buffer, Cell};
use serde::Serialize;

use super::args::Options;

/// Longer lines of prose are hard to read.
const WIDEST: usize = 100;
/// A terminal that claims fewer columns is taken not to know its size, as a fresh pty does not.
const NARROWEST: usize = 40;

pub struct Output {
    writer: BufWriter<Box<dyn Write>>,
    ascii: bool,
    colour: bool,
    pub width: usize,
}

pub fn wants_ascii(options: &Options) -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    let is_utf8 =
        locale.is_some_and(|locale| locale.to_lowercase().replace('-', "").contains("utf8"));
    options.ascii || (cfg!(unix) && !is_utf8)
}

pub fn wants_colour(options: &Options, is_terminal: bool) -> bool {
    let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    options.color == ColorChoice::Always
        || (options.color == ColorChoice::Auto && is_terminal && !is_declined)
}

impl Output {
    pub fn new(options: &Options) -> Self {
        Self::to(Box::new(io::stdout()), io::stdout().is_terminal(), options)
    }

    pub fn to(writer: Box<dyn Write>, is_terminal: bool, options: &Options) -> Self {
        let columns = is_terminal
            .then(crossterm::terminal::size)
            .and_then(Result::ok)
            .map(|(columns, _)| usize::from(columns));
        let width = columns
            .filter(|&columns| columns >= NARROWEST)
            .map_or(WIDEST, |columns| columns.min(WIDEST));
        Self {
            writer: BufWriter::new(writer),
            ascii: wants_ascii(options),
            colour: wants_colour(options, is_terminal),
            width,
        }
    }

    fn safe(&self, line: &str) -> String {
        text::clean(line).chars().map(|c| if self.ascii { text::ascii(c) } else { c }).collect()
    }

    pub fn toned(&mut self, tone: Tone, line: &str) -> io::Result<()> {
        let code = match tone {
            Tone::Plain => "",
            Tone::Strong => "1",
            Tone::Bad => "1;31",
            Tone::Good => "32",
            Tone::Warning => "33",
            Tone::Faint => "2",
        };
        let line = self.safe(line.trim_end());
        if self.colour && !code.is_empty() {
            writeln!(self.writer, "\x1b[{code}m{line}\x1b[0m")
        } else {
            writeln!(self.writer, "{line}")
        }
    }

    pub fn line(&mut self, line: &str) -> io::Result<()> {
        self.toned(Tone::Plain, line)
    }

    /// Wrapped, with `lead` before the first line and its width of space before the rest.
    pub fn paragraph(&mut self, tone: Tone, lead: &str, words: &str) -> io::Result<()> {
        self.document(&[Block::Paragraph(Paragraph::new(tone, lead, words))])
    }

    pub fn document(&mut self, blocks: &[Block]) -> io::Result<()> {
        self.indented(0, blocks)
    }

    pub fn indented(&mut self, indent: usize, blocks: &[Block]) -> io::Result<()> {
        let width = self.width - indent;
        for (tone, line) in blocks.iter().flat_map(|block| block.lines(width)) {
            self.toned(tone, &format!("{:indent$}{line}", ""))?;
        }
        Ok(())
    }

    /// Cells that the screen's own code has drawn, and so are safe.
    pub fn picture(&mut self, picture: &Buffer) -> io::Result<()> {
        for row in picture.content.chunks(picture.area.width.max(1).into()) {
            let mut line = String::new();
            for cells in row.chunk_by(|a, b| a.style() == b.style()) {
                let text: String = cells.iter().map(Cell::symbol).collect();
                line += &match self.colour {
                    true => cells[0].style().into_crossterm().apply(text).to_string(),
                    false => text,
                };
            }
            writeln!(self.writer, "{}", line.trim_end())?;
        }
        Ok(())
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        writeln!(self.writer, "{}", text::clean(&serde_json::to_string(value)?))
    }

    /// For text of our own making, which must come out exactly as it is.
    pub fn trusted(&mut self, text: &[u8]) -> io::Result<()> {
        self.writer.write_all(text)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    /// A message, to standard error.
    pub fn remark(&self, message: &str) {
        let _ = writeln!(io::stderr(), "gpumem-tui: {}", self.safe(message));
    }
}

//! Prints plain-text and JSON output. Everything printed passes through here, so that escape
//! sequences in untrusted text never reach the terminal.

use std::io::{self, BufWriter, IsTerminal, Write};

use gpumem_analysis::{diagnose, whatif};
use gpumem_core::model::text;
use gpumem_core::store::History;
pub use gpumem_formats::document::Tone;
use gpumem_formats::document::{self, DocBlock, DocParagraph};
use ratatui::backend::IntoCrossterm;
use ratatui::buffer::{Buffer, Cell};
use serde::Serialize;

use super::flags::PrintFlags;

/// Longer lines of prose are hard to read.
const MAX_WIDTH: usize = 100;
/// A terminal that claims fewer columns is taken not to know its size, as a fresh pty does not.
const MIN_WIDTH: usize = 40;

/// A stream that answers are printed to, in the style that the flags and the terminal ask for.
pub struct Output {
    writer: BufWriter<Box<dyn Write>>,
    ascii: bool,
    colour: bool,
    /// Whether `--json` was given.
    pub is_json: bool,
    pub width: usize,
}

impl Output {
    pub fn new(flags: PrintFlags) -> Self {
        Self::to(Box::new(io::stdout()), io::stdout().is_terminal(), flags)
    }

    pub fn to(writer: Box<dyn Write>, is_terminal: bool, flags: PrintFlags) -> Self {
        let size = is_terminal.then(crossterm::terminal::size).and_then(Result::ok);
        let columns = size.map_or(0, |(columns, _)| usize::from(columns));
        let width = if columns < MIN_WIDTH { MAX_WIDTH } else { columns.min(MAX_WIDTH) };
        Self {
            writer: BufWriter::new(writer),
            ascii: flags.style.wants_ascii(),
            colour: flags.style.wants_colour(is_terminal),
            is_json: flags.json,
            width,
        }
    }

    fn sanitize(&self, line: &str) -> String {
        let line = text::clean(line);
        if self.ascii { line.chars().map(text::ascii).collect() } else { line.into() }
    }

    pub fn styled_line(&mut self, tone: Tone, line: &str) -> io::Result<()> {
        let code = match tone {
            Tone::Plain => "",
            Tone::Strong => "1",
            Tone::Bad => "1;31",
            Tone::Good => "32",
            Tone::Warning => "33",
            Tone::Faint => "2",
        };
        let line = self.sanitize(line.trim_end());
        if self.colour && !code.is_empty() {
            writeln!(self.writer, "\x1b[{code}m{line}\x1b[0m")
        } else {
            writeln!(self.writer, "{line}")
        }
    }

    pub fn line(&mut self, line: &str) -> io::Result<()> {
        self.styled_line(Tone::Plain, line)
    }

    /// Prints a wrapped paragraph, with `lead` before the first line and a matching indent on the
    /// rest.
    pub fn paragraph(&mut self, tone: Tone, lead: &str, words: &str) -> io::Result<()> {
        self.document(&[DocBlock::Paragraph(DocParagraph::new(tone, lead, words))])
    }

    /// Prints each text as a paragraph of its own, after the same `lead`.
    pub fn paragraphs(&mut self, tone: Tone, lead: &str, texts: &[String]) -> io::Result<()> {
        texts.iter().try_for_each(|text| self.paragraph(tone, lead, text))
    }

    pub fn document(&mut self, blocks: &[DocBlock]) -> io::Result<()> {
        self.indented(0, blocks)
    }

    pub fn indented(&mut self, indent: usize, blocks: &[DocBlock]) -> io::Result<()> {
        let width = self.width - indent;
        for (tone, line) in blocks.iter().flat_map(|block| block.lines(width)) {
            self.styled_line(tone, &format!("{:indent$}{line}", ""))?;
        }
        Ok(())
    }

    /// Diagnoses a history and prints the report, as JSON or as text.
    pub fn report(&mut self, history: &History) -> io::Result<()> {
        let report = diagnose::report(history);
        if self.is_json {
            return self.json(&report);
        }
        self.document(&document::of_report(&report, whatif::saving(history).as_deref()))
    }

    /// Prints a ratatui buffer. Our drawing code has already sanitized its cells.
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

    /// Writes bytes without sanitizing them. Use it only for text that we generated.
    pub fn write_raw(&mut self, text: &[u8]) -> io::Result<()> {
        self.writer.write_all(text)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    /// Prints a message to standard error, after the program's name.
    pub fn print_stderr(&self, message: &str) {
        let _ = writeln!(io::stderr(), "gpumem-tui: {}", self.sanitize(message));
    }
}

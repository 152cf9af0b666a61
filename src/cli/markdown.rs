//! Prints a page of the manual for a terminal: no markup, no pictures, and tables in columns.

use std::io;

use comfy_table::{ContentArrangement, Table, presets};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::output::{Output, Tone};

/// The state of printing a Markdown page to the terminal, between parser events.
#[derive(Default)]
struct MarkdownPrinter {
    /// The text of the current paragraph, heading, list item, table cell or code block.
    text: String,
    cells: Vec<String>,
    rows: Vec<Vec<String>>,
    /// The next item's number, in an ordered list.
    number: Option<u64>,
    /// The offset in `text` at which the current link or image starts.
    link_start: usize,
    link: String,
}

fn print_table(rows: Vec<Vec<String>>, output: &mut Output) -> io::Result<()> {
    let mut rows = rows.into_iter();
    let mut table = Table::new();
    table.load_style(presets::ASCII_HORIZONTAL_ONLY);
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(output.width as u16);
    table.set_header(rows.next().unwrap_or_default()).add_rows(rows);
    for line in table.lines() {
        let is_rule = line.chars().all(|c| "-=".contains(c));
        output.styled_line(if is_rule { Tone::Faint } else { Tone::Plain }, &line)?;
    }
    Ok(())
}

impl MarkdownPrinter {
    /// A link to another page becomes the command that prints it.
    fn end_link(&mut self) {
        let file = self.link.split('#').next().unwrap_or_default();
        if let Some(topic) = file.strip_suffix(".md") {
            self.text += &format!(" (manual {topic})");
        }
    }

    fn end(&mut self, tag: TagEnd, output: &mut Output) -> io::Result<()> {
        match tag {
            TagEnd::Link => self.end_link(),
            TagEnd::Image => self.text.truncate(self.link_start),
            TagEnd::TableCell => self.cells.push(std::mem::take(&mut self.text)),
            TagEnd::TableHead | TagEnd::TableRow => self.rows.push(std::mem::take(&mut self.cells)),
            TagEnd::Item => {
                let lead = self.number.map_or("- ".into(), |number| format!("{number}. "));
                self.number = self.number.map(|number| number + 1);
                output.paragraph(Tone::Plain, &lead, &std::mem::take(&mut self.text))?;
            }
            _ => self.end_block(tag, output)?,
        }
        Ok(())
    }

    fn end_block(&mut self, tag: TagEnd, output: &mut Output) -> io::Result<()> {
        let text = &self.text;
        match tag {
            TagEnd::Paragraph if !text.is_empty() => output.paragraph(Tone::Plain, "", text)?,
            TagEnd::Heading(_) => output.styled_line(Tone::Strong, text)?,
            TagEnd::Table => print_table(std::mem::take(&mut self.rows), output)?,
            TagEnd::CodeBlock | TagEnd::List(_) => {
                for line in text.lines() {
                    output.styled_line(Tone::Good, &format!("    {line}"))?;
                }
            }
            _ => return Ok(()),
        }
        self.text.clear();
        output.line("")
    }
}

pub fn print(markdown: &str, output: &mut Output) -> io::Result<()> {
    let mut page = MarkdownPrinter::default();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Text(text) | Event::Code(text) => page.text += &text,
            Event::SoftBreak | Event::HardBreak => page.text.push(' '),
            Event::Start(Tag::List(first)) => page.number = first,
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                page.link_start = page.text.len();
                page.link = dest_url.into_string();
            }
            Event::End(tag) => page.end(tag, output)?,
            _ => {}
        }
    }
    Ok(())
}

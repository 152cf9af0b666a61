//! Renders a document as lines of plain text, each with a tone.

use gpumem_core::model::{OomGauge, UsagePart, apportion, text};

use super::block::{DocBlock, DocParagraph};
use super::tone::Tone;

/// The columns beside a gauge's bar: its title before, and its size after.
const BESIDE_BAR: usize = 26;

fn gauge_lines(gauge: &OomGauge, width: usize) -> Vec<(Tone, String)> {
    let width = width.saturating_sub(BESIDE_BAR).max(gauge.parts.len());
    let mut bar = String::new();
    for (part, cells) in gauge.parts.iter().zip(apportion(&gauge.sizes(), gauge.scale(), width)) {
        bar.extend(std::iter::repeat_n(part.category.glyph(), cells));
    }
    let (total, asked) = gauge.total.format_distinct(gauge.request.unwrap_or_default());
    let mut lines =
        vec![(Tone::Plain, format!("  {:<9} {bar:<width$} {total:>10}", gauge.capacity))];
    if let Some(request) = gauge.request {
        let bar = "✕".repeat(apportion(&[request], gauge.scale(), width)[0]);
        lines.push((Tone::Bad, format!("  request   {bar:<width$} {asked:>10}")));
    }
    // The legend is wrapped by hand, so that no entry is split between lines.
    let legend = |entries: &str| (Tone::Faint, format!("{:12}{}", "", entries.trim_end()));
    let mut entries = String::new();
    for UsagePart { category, label, size, .. } in &gauge.parts {
        let entry = format!("{} {label} {size}", category.glyph());
        if entries.chars().count() + entry.chars().count() > width + BESIDE_BAR / 2 {
            lines.push(legend(&std::mem::take(&mut entries)));
        }
        entries += &format!("{entry}   ");
    }
    lines.push(legend(&entries));
    lines
}

impl DocParagraph {
    /// Wraps the paragraph. A word that is too long for a line stays whole, so that a path or a
    /// setting can be copied.
    fn lines(&self, width: usize) -> Vec<(Tone, String)> {
        let indent = " ".repeat(self.lead.chars().count());
        let layout = textwrap::Options::new(width)
            .initial_indent(&self.lead)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let text = text::clean(&self.text);
        textwrap::wrap(&text, layout).into_iter().map(|line| (self.tone, line.into())).collect()
    }
}

impl DocBlock<'_> {
    /// Renders the block as plain text. Prose and pictures fit in `width`; tables may exceed it.
    /// The caller must strip control characters before printing.
    pub fn lines(&self, width: usize) -> Vec<(Tone, String)> {
        match self {
            Self::Headline { title, summary: DocParagraph { tone, lead, text } } => {
                DocParagraph::new(*tone, lead, &format!("{title}: {text}")).lines(width)
            }
            Self::Paragraph(paragraph) => paragraph.lines(width),
            Self::List { items, .. } => items.iter().flat_map(|item| item.lines(width)).collect(),
            Self::Table(table) => table.lines(),
            Self::Shortage { gauge, .. } => gauge.map_or(Vec::new(), |it| gauge_lines(it, width)),
            Self::Break => vec![(Tone::Plain, String::new())],
        }
    }
}

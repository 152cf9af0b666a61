//! The blocks that make up a document. Their text may be untrusted, so every renderer escapes all
//! of it.

use gpumem_core::model::{Gaps, Gauge};

use super::table::Table;
use super::tone::Tone;

/// A paragraph of prose, wrapped to the available width.
pub struct Paragraph {
    pub tone: Tone,
    /// A prefix for the first line, such as "Note: ". Later lines are indented by its width.
    pub lead: String,
    pub text: String,
}

impl Paragraph {
    pub fn new(tone: Tone, lead: &str, text: &str) -> Self {
        Self { tone, lead: lead.into(), text: text.into() }
    }
}

/// One part of a document: a headline, paragraph, list, table or picture.
pub enum Block<'a> {
    /// The document's title, and the sentence that sums it up.
    Headline {
        title: String,
        summary: Paragraph,
    },
    Paragraph(Paragraph),
    /// A list of items. Markdown prints the heading; plain text saves a row by relying on each
    /// item's `lead`.
    List {
        heading: &'static str,
        items: Vec<Paragraph>,
    },
    Table(Table),
    /// A picture of the memory that a failed allocation had to fit in. Only the screen draws
    /// `gaps`; their sizes also appear in the evidence list.
    Shortage {
        gauge: Option<&'a Gauge>,
        gaps: Option<&'a Gaps>,
    },
    /// An empty line in plain text. The other renderings set every block apart.
    Break,
}

impl Block<'_> {
    pub fn paragraph(tone: Tone, text: &str) -> Self {
        Self::Paragraph(Paragraph::new(tone, "", text))
    }
}

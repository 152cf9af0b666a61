//! The blocks that make up a document. Their text may be untrusted, so every renderer escapes all
//! of it.

use gpumem_core::model::{FreeFragments, OomGauge};

use super::table::DocTable;
use super::tone::Tone;

/// A paragraph of prose, wrapped to the available width.
pub struct DocParagraph {
    pub tone: Tone,
    /// A prefix for the first line, such as "Note: ". Later lines are indented by its width.
    pub lead: String,
    pub text: String,
}

impl DocParagraph {
    pub fn new(tone: Tone, lead: &str, text: &str) -> Self {
        Self { tone, lead: lead.into(), text: text.into() }
    }
}

/// One part of a report or a comparison, before rendering: a headline, paragraph, list, table, or
/// the bar that explains an OOM.
pub enum DocBlock<'a> {
    /// The document's title, and the sentence that sums it up.
    Headline {
        title: String,
        summary: DocParagraph,
    },
    Paragraph(DocParagraph),
    /// A list of items. Markdown prints the heading; plain text saves a row by relying on each
    /// item's `lead`.
    List {
        heading: &'static str,
        items: Vec<DocParagraph>,
    },
    Table(DocTable),
    /// A picture of the memory that a failed allocation had to fit in. Only the screen draws
    /// `gaps`; their sizes also appear in the evidence list.
    Shortage {
        gauge: Option<&'a OomGauge>,
        gaps: Option<&'a FreeFragments>,
    },
    /// An empty line in plain text. The other renderings set every block apart.
    Break,
}

impl DocBlock<'_> {
    pub(crate) fn paragraph(tone: Tone, text: &str) -> Self {
        Self::Paragraph(DocParagraph::new(tone, "", text))
    }
}

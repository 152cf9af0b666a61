//! The parts that a document is a sequence of. Their text may come from outside, so each rendering
//! escapes all of it.

use gpumem_core::model::{Gaps, Gauge};

use super::table::Table;
use super::tone::Tone;

/// Prose that is wrapped to the width at hand.
pub struct Paragraph {
    pub tone: Tone,
    /// This goes before the first line, as "Note: " does, and as much space before the others.
    pub lead: String,
    pub text: String,
}

impl Paragraph {
    pub fn new(tone: Tone, lead: &str, text: &str) -> Self {
        Self { tone, lead: lead.into(), text: text.into() }
    }
}

/// One part of a document.
pub enum Block<'a> {
    /// The document's title, and the sentence that sums it up.
    Headline {
        title: String,
        summary: Paragraph,
    },
    Paragraph(Paragraph),
    /// Markdown has the heading above the items. Where rows are scarce, their leads stand for it.
    List {
        heading: &'static str,
        items: Vec<Paragraph>,
    },
    Table(Table),
    /// A picture of the memory that a failed request had to fit in. Only the screen draws the gaps,
    /// whose figures are in the evidence too.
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

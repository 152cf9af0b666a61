//! Parses a lesson's text into paragraphs and list items, with emphasis and code marked.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

/// The style of a span of a lesson's text: plain, strong or code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emphasis {
    None,
    Strong,
    Code,
}

/// One paragraph, list item or line of code in a lesson's text, as styled spans.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LessonParagraph {
    /// A list item's bullet or number, with a space after it.
    pub marker: String,
    pub spans: Vec<(Emphasis, String)>,
    /// Whether this is a line of a code block. If so, `marker` holds its indentation.
    pub is_listing: bool,
}

impl LessonParagraph {
    /// Returns the text without styles. Code keeps its backticks.
    pub fn plain(&self) -> String {
        let span = |(emphasis, words): &(Emphasis, String)| match emphasis {
            Emphasis::Code => format!("`{words}`"),
            _ => words.clone(),
        };
        self.spans.iter().map(span).collect()
    }
}

/// Format 1 has paragraphs and backticks, and every other character stands for itself.
fn without_markup(text: &str) -> Vec<LessonParagraph> {
    let paragraph = |words: &str| {
        let styles = [Emphasis::None, Emphasis::Code].into_iter().cycle();
        let words = words.trim_matches('\n').replace('\n', " ");
        let spans = styles.zip(words.split('`').map(String::from)).collect();
        LessonParagraph { spans, ..LessonParagraph::default() }
    };
    text.split("\n\n").filter(|words| !words.trim().is_empty()).map(paragraph).collect()
}

fn code_line(line: &str) -> LessonParagraph {
    let code = line.trim_start();
    let marker = format!("  {}", &line[..line.len() - code.len()]);
    LessonParagraph { marker, spans: vec![(Emphasis::None, code.into())], is_listing: true }
}

fn from_markdown(text: &str) -> Vec<LessonParagraph> {
    let mut paragraphs = Vec::new();
    let mut current = LessonParagraph::default();
    let mut next_number = None;
    let mut depth = 0;
    let mut is_in_listing = false;
    for event in Parser::new(text) {
        let emphasis = if depth > 0 { Emphasis::Strong } else { Emphasis::None };
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_in_listing = true,
            Event::End(TagEnd::CodeBlock) => is_in_listing = false,
            Event::Text(code) if is_in_listing => paragraphs.extend(code.lines().map(code_line)),
            Event::Text(words) | Event::InlineHtml(words) | Event::Html(words) => {
                current.spans.push((emphasis, words.replace('\n', " ")));
            }
            Event::Code(code) => current.spans.push((Emphasis::Code, code.into_string())),
            Event::SoftBreak | Event::HardBreak => current.spans.push((emphasis, " ".into())),
            Event::Start(Tag::Emphasis | Tag::Strong) => depth += 1,
            Event::End(TagEnd::Emphasis | TagEnd::Strong) => depth -= 1,
            Event::Start(Tag::List(first)) => next_number = first,
            Event::Start(Tag::Item) => {
                current.marker = next_number.map_or("• ".into(), |number| format!("{number}. "));
                next_number = next_number.map(|number| number + 1);
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {}
            Event::End(_) if !current.spans.is_empty() => {
                paragraphs.push(std::mem::take(&mut current));
            }
            _ => {}
        }
    }
    paragraphs
}

pub fn paragraphs(text: &str, format: u32) -> Vec<LessonParagraph> {
    if format < 2 { without_markup(text) } else { from_markdown(text) }
}

//! Renders a document as Markdown, for a bug tracker or a pull request.

use gpumem_core::model::text;
use itertools::Itertools;

use super::block::{DocBlock, DocParagraph};
use super::table::{DocTable, TableHeader};
use super::tone::Tone;

/// A code block of this width fits in a comment without scrolling.
const PICTURE_WIDTH: usize = 90;

/// Escapes untrusted text so that it cannot create markup, a link, a mention or a table cell.
fn escape(outside: &str) -> String {
    let mut safe = String::new();
    for c in text::clean(outside).chars() {
        match c {
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '&' => safe.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '!' | '~' | '$' => {
                safe.extend(['\\', c])
            }
            // Bug trackers detect mentions after unescaping, so only a word joiner (U+2060)
            // prevents one.
            '@' => safe.push_str("@\u{2060}"),
            c => safe.push(c),
        }
    }
    safe.replace("://", ":\u{2060}//").replace("www.", "www\u{2060}.")
}

fn table(table: &DocTable) -> String {
    let others = (0..table.columns.len()).filter(|&place| place != table.name_column);
    let order = [table.name_column].into_iter().chain(others).collect_vec();
    let line = |cell: &dyn Fn(usize) -> String| {
        format!("| {} |", order.iter().map(|&place| cell(place)).join(" | "))
    };
    let mut lines = Vec::new();
    if let TableHeader::Titled(title) = &table.header {
        lines.push(format!("### {}\n", escape(title)));
    }
    lines.push(line(&|place| escape(&table.columns[place].heading)));
    lines.push(line(&|place| table.columns[place].figure_width.map_or("---", |_| "--:").into()));
    for row in &table.rows {
        let indent = |place| if row.is_part && place == table.name_column { "&emsp;" } else { "" };
        lines.push(line(&|place| format!("{}{}", indent(place), escape(&row.cells[place]))));
    }
    lines.join("\n")
}

/// Renders one block, or returns `None` if it has nothing to show.
fn block(block: &DocBlock) -> Option<String> {
    Some(match block {
        DocBlock::Headline { title, summary } => {
            format!("## GPU memory: {}\n\n{}", escape(title), escape(&summary.text))
        }
        DocBlock::Paragraph(DocParagraph { tone, lead, text }) => {
            let words = escape(format!("{lead}{text}").trim());
            if matches!(tone, Tone::Good | Tone::Bad) { format!("**{words}**") } else { words }
        }
        DocBlock::List { items, .. } if items.is_empty() => return None,
        DocBlock::List { heading, items } => {
            let items = items.iter().map(|item| format!("- {}", escape(&item.text))).join("\n");
            format!("### {heading}\n\n{items}")
        }
        DocBlock::Table(it) => table(it),
        DocBlock::Shortage { gauge: Some(_), .. } => {
            let lines = block.lines(PICTURE_WIDTH);
            format!("```\n{}\n```", lines.iter().map(|(_, line)| text::clean(line)).join("\n"))
        }
        DocBlock::Shortage { gauge: None, .. } | DocBlock::Break => return None,
    })
}

pub fn markdown(document: &[DocBlock]) -> String {
    document.iter().filter_map(block).join("\n\n") + "\n"
}

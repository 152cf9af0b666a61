//! Renders a document as Markdown, for a bug tracker or a pull request.

use gpumem_core::model::text;
use itertools::Itertools;

use super::block::{Block, Paragraph};
use super::table::{Header, Table};
use super::tone::Tone;

/// A code block of this width fits in a comment without scrolling.
const PICTURE_WIDTH: usize = 90;

/// Escapes untrusted text so that it cannot create markup, a link, a mention or a table cell.
fn literal(outside: &str) -> String {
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

fn table(table: &Table) -> String {
    let others = (0..table.columns.len()).filter(|&place| place != table.names);
    let order = [table.names].into_iter().chain(others).collect_vec();
    let line = |cell: &dyn Fn(usize) -> String| {
        format!("| {} |", order.iter().map(|&place| cell(place)).join(" | "))
    };
    let mut lines = Vec::new();
    if let Header::Titled(title) = &table.header {
        lines.push(format!("### {}\n", literal(title)));
    }
    lines.push(line(&|place| literal(&table.columns[place].heading)));
    lines.push(line(&|place| table.columns[place].figure_width.map_or("---", |_| "--:").into()));
    for row in &table.rows {
        let indent = |place| if row.is_part && place == table.names { "&emsp;" } else { "" };
        lines.push(line(&|place| format!("{}{}", indent(place), literal(&row.cells[place]))));
    }
    lines.join("\n")
}

/// Renders one block, or returns `None` if it has nothing to show.
fn block(block: &Block) -> Option<String> {
    Some(match block {
        Block::Headline { title, summary } => {
            format!("## GPU memory: {}\n\n{}", literal(title), literal(&summary.text))
        }
        Block::Paragraph(Paragraph { tone, lead, text }) => {
            let words = literal(format!("{lead}{text}").trim());
            if matches!(tone, Tone::Good | Tone::Bad) { format!("**{words}**") } else { words }
        }
        Block::List { items, .. } if items.is_empty() => return None,
        Block::List { heading, items } => {
            let items = items.iter().map(|item| format!("- {}", literal(&item.text))).join("\n");
            format!("### {heading}\n\n{items}")
        }
        Block::Table(it) => table(it),
        Block::Shortage { gauge: Some(_), .. } => {
            let lines = block.lines(PICTURE_WIDTH);
            format!("```\n{}\n```", lines.iter().map(|(_, line)| text::clean(line)).join("\n"))
        }
        Block::Shortage { gauge: None, .. } | Block::Break => return None,
    })
}

pub fn markdown(document: &[Block]) -> String {
    document.iter().filter_map(block).join("\n\n") + "\n"
}

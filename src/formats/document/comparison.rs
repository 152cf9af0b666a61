//! Lays out the comparison of two runs as a document.

use gpumem_analysis::query::compare::Comparison;

use super::block::{Block, Paragraph};
use super::table::{Row, Table};
use super::tone::Tone;

/// How many changes are listed under each grouping. The JSON and the screen show all of them.
const MOST_CHANGES: usize = 8;

pub fn of_comparison(comparison: &Comparison) -> Vec<Block<'static>> {
    let Comparison { old, new, gate, notes, .. } = comparison;
    let mut blocks = vec![Block::paragraph(Tone::Strong, &comparison.headline())];
    if let Some(gate) = gate {
        let tone = if gate.passes { Tone::Good } else { Tone::Bad };
        blocks.push(Block::paragraph(tone, &gate.summary));
    }
    blocks.extend(notes.iter().map(|note| Block::paragraph(Tone::Warning, note)));
    for (lead, side) in [("old: ", old), ("new: ", new)] {
        let peak =
            side.stage.map(|stage| format!(", with its peak in {stage}")).unwrap_or_default();
        let words = format!("{}{peak}", side.name);
        blocks.push(Block::Paragraph(Paragraph::new(Tone::Faint, lead, &words)));
    }
    for (title, lines) in comparison.tables(MOST_CHANGES) {
        let row =
            |[name, old, new, change]: [_; 4]| Row::new(Tone::Plain, [old, new, change, name]);
        let rows = lines.into_iter().map(row).collect();
        let table = Table::of_figures(["old", "new", "change", &title], rows);
        blocks.extend([Block::Break, Block::Table(table)]);
    }
    blocks
}

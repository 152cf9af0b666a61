//! Lays out the comparison of two runs as a document.

use gpumem_analysis::query::compare::PeakComparison;

use super::block::{DocBlock, DocParagraph};
use super::table::{DocRow, DocTable};
use super::tone::Tone;

/// How many changes are listed under each grouping. The JSON and the screen show all of them.
const MAX_CHANGES: usize = 8;

pub fn of_comparison(comparison: &PeakComparison) -> Vec<DocBlock<'static>> {
    let PeakComparison { old, new, gate, notes, .. } = comparison;
    let mut blocks = vec![DocBlock::paragraph(Tone::Strong, &comparison.headline())];
    if let Some(gate) = gate {
        let tone = if gate.passes { Tone::Good } else { Tone::Bad };
        blocks.push(DocBlock::paragraph(tone, &gate.summary));
    }
    blocks.extend(notes.iter().map(|note| DocBlock::paragraph(Tone::Warning, note)));
    for (lead, side) in [("old: ", old), ("new: ", new)] {
        let peak =
            side.stage.map(|stage| format!(", with its peak in {stage}")).unwrap_or_default();
        let words = format!("{}{peak}", side.name);
        blocks.push(DocBlock::Paragraph(DocParagraph::new(Tone::Faint, lead, &words)));
    }
    for (title, lines) in comparison.tables(MAX_CHANGES) {
        let row =
            |[name, old, new, change]: [_; 4]| DocRow::new(Tone::Plain, [old, new, change, name]);
        let rows = lines.into_iter().map(row).collect();
        let table = DocTable::of_figures(["old", "new", "change", &title], rows);
        blocks.extend([DocBlock::Break, DocBlock::Table(table)]);
    }
    blocks
}

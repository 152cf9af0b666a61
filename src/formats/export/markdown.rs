//! A report to paste into a bug tracker, and a comparison for a pull request.

use std::io::{self, Write};

use gpumem_analysis::query::compare::Comparison;
use gpumem_core::model::{Bytes, Figures, RankColumn, Ranks, Report, Table, text};
use gpumem_core::store::History;
use itertools::Itertools;

/// Leaves no way to make markup, a link, a mention or a table cell.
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
            // Trackers find mentions after escapes are undone, so only a joiner between stops them.
            '@' => safe.push_str("@\u{2060}"),
            c => safe.push(c),
        }
    }
    safe.replace("://", ":\u{2060}//").replace("www.", "www\u{2060}.")
}

fn write_list<'a>(
    title: &str,
    items: impl IntoIterator<Item = &'a str>,
    output: &mut impl Write,
) -> io::Result<()> {
    for (index, item) in items.into_iter().enumerate() {
        if index == 0 {
            writeln!(output, "\n### {title}\n")?;
        }
        writeln!(output, "- {}", literal(item))?;
    }
    Ok(())
}

fn write_table(table: &Table, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "\n| {} | Size | |\n|---|--:|---|", literal(&table.title))?;
    for row in &table.rows {
        let indent = if row.is_part { "&emsp;" } else { "" };
        let label = literal(&row.label);
        writeln!(
            output,
            "| {indent}{label} | {} | {} |",
            Bytes::or_unknown(row.size),
            literal(&row.remark)
        )?;
    }
    Ok(())
}

fn write_ranks(ranks: &Ranks, output: &mut impl Write) -> io::Result<()> {
    write_list(&ranks.title(), ranks.summary.iter().map(String::as_str), output)?;
    let columns = ranks.columns();
    let line = |cell: &dyn Fn(&RankColumn) -> String| columns.iter().map(cell).join(" | ");
    writeln!(output, "\n| {} |", line(&|column| column.heading.into()))?;
    writeln!(output, "| {} |", line(&|it| if it.is_figure { "--:" } else { "---" }.into()))?;
    for row in 0..ranks.rows.len() {
        writeln!(output, "| {} |", line(&|column| literal(&column.cells[row])))?;
    }
    Ok(())
}

fn write_figures(figures: &Figures, output: &mut impl Write) -> io::Result<()> {
    let sizes = [
        figures.peak_requested,
        figures.peak_committed,
        figures.final_used,
        figures.final_committed,
    ];
    let sizes = sizes.map(Bytes::or_unknown).join(" | ");
    let allocations =
        figures.allocations.map_or_else(|| "unknown".into(), |count| count.to_string());
    writeln!(output, "\n### {}\n", figures.title())?;
    writeln!(
        output,
        "| Allocations | Peak requested | Peak committed | Final used | Final committed |"
    )?;
    writeln!(output, "|--:|--:|--:|--:|--:|\n| {allocations} | {sizes} |")
}

pub fn write(history: &History, report: &Report, output: &mut impl Write) -> io::Result<()> {
    let verdict = &report.verdict;
    writeln!(output, "## GPU memory: {}\n\n{}", verdict.heading(), literal(&verdict.summary))?;
    if let Some(ranks) = &report.ranks {
        write_ranks(ranks, output)?;
    }
    for table in &report.tables {
        write_table(table, output)?;
    }
    write_list("Evidence", report.evidence(), output)?;
    write_list("Still possible", verdict.still_possible().as_deref(), output)?;
    write_list("Findings", report.findings.iter().map(|finding| &*finding.summary), output)?;
    write_list("What to try", verdict.advice.iter().map(String::as_str), output)?;
    write_list("Beware", verdict.warnings.iter().map(String::as_str), output)?;
    write_list("Limits of the source", report.notes.iter().map(String::as_str), output)?;
    if report.figures.final_used.is_some() {
        write_figures(&report.figures, output)?;
    }
    let info = history.tracks.first().map(|track| track.info.clone()).unwrap_or_default();
    let origin = format!("{} {}", info.provenance, info.source);
    writeln!(
        output,
        "\nFrom a {origin}, by gpumem-tui {}. {}",
        env!("CARGO_PKG_VERSION"),
        literal(&info.device_name)
    )
}

/// With the `most` largest changes under each grouping.
pub fn write_comparison(
    comparison: &Comparison,
    most: usize,
    output: &mut impl Write,
) -> io::Result<()> {
    let Comparison { old, new, gate, notes, .. } = comparison;
    writeln!(output, "## GPU memory\n\n{}", comparison.headline())?;
    if let Some(gate) = gate {
        writeln!(output, "\n**{}**", gate.summary)?;
    }
    for (title, lines) in comparison.tables(most) {
        writeln!(output, "\n| {title} | Old | New | Change |\n|---|--:|--:|--:|")?;
        for [name, old, new, change] in lines {
            writeln!(output, "| {} | {old} | {new} | {change} |", literal(&name))?;
        }
    }
    write_list("Notes", notes.iter().map(String::as_str), output)?;
    let version = env!("CARGO_PKG_VERSION");
    writeln!(
        output,
        "\nFrom {} and {}, by gpumem-tui {version}.",
        literal(&old.name),
        literal(&new.name)
    )
}

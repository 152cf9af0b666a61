//! Tables, and their layout in columns of characters.

use gpumem_core::model::{self, Bytes, RankSummary, RankTable};

use super::tone::Tone;

/// The columns that a size such as "1023.9 MiB" takes.
const SIZE_WIDTH: usize = 10;
const GAP: &str = "  ";

/// A column's heading and alignment.
pub(super) struct TableColumn {
    pub heading: String,
    /// The minimum width of a right-aligned numeric column, or `None` for a text column.
    pub figure_width: Option<usize>,
}

impl TableColumn {
    fn new(heading: &str, figure_width: Option<usize>) -> Self {
        Self { heading: heading.into(), figure_width }
    }
}

/// One row of a table in a report, a comparison or the output of `fit`: its style, and one text
/// cell per column.
pub struct DocRow {
    pub(super) tone: Tone,
    pub(super) cells: Vec<String>,
    /// The row is a part of the one above, and is indented under it.
    pub(super) is_part: bool,
}

impl DocRow {
    pub fn new(tone: Tone, cells: impl Into<Vec<String>>) -> Self {
        Self { tone, cells: cells.into(), is_part: false }
    }
}

/// What plain text prints above a table's rows.
pub(super) enum TableHeader {
    /// Every column's heading.
    Headings,
    /// Only the heading of the name column, because the other columns explain themselves.
    NamesHeading,
    /// This title, followed by every column's heading.
    Titled(String),
}

/// A table in a report, a comparison or the output of `fit`, whether it is then rendered as text,
/// as Markdown or on the screen.
pub struct DocTable {
    pub(super) header: TableHeader,
    pub(super) columns: Vec<TableColumn>,
    /// The index of the column that names each row. Markdown puts it first. Plain text puts it
    /// after the numbers, where a long name cannot push them out of sight.
    pub(super) name_column: usize,
    pub(super) rows: Vec<DocRow>,
}

impl DocTable {
    /// Creates a table with three numeric columns followed by a name column.
    pub fn of_figures([first, second, third, name]: [&str; 4], rows: Vec<DocRow>) -> Self {
        let columns = vec![
            TableColumn::new(first, Some(SIZE_WIDTH)),
            // These may have a sign.
            TableColumn::new(second, Some(SIZE_WIDTH + 1)),
            TableColumn::new(third, Some(SIZE_WIDTH + 1)),
            TableColumn::new(name, None),
        ];
        Self { header: TableHeader::Headings, columns, name_column: 3, rows }
    }

    pub(super) fn of_holdings(table: &model::ReportTable) -> Self {
        let row = |row: &model::ReportRow| DocRow {
            tone: if row.is_part { Tone::Faint } else { Tone::Plain },
            cells: vec![Bytes::or_unknown(row.size), row.label.clone(), row.remark.clone()],
            is_part: row.is_part,
        };
        let columns = vec![
            TableColumn::new("Size", Some(SIZE_WIDTH)),
            TableColumn::new(&table.title, None),
            TableColumn::new("", None),
        ];
        let rows = table.rows.iter().map(row).collect();
        Self { header: TableHeader::NamesHeading, columns, name_column: 1, rows }
    }

    pub(super) fn of_ranks(ranks: &RankTable) -> Self {
        let columns = ranks.columns();
        let row = |(place, rank): (usize, &RankSummary)| {
            let tone = match rank {
                RankSummary { failure: Some(_), .. } => Tone::Bad,
                RankSummary { stands_out: true, .. } => Tone::Warning,
                _ => Tone::Plain,
            };
            DocRow::new(tone, Vec::from_iter(columns.iter().map(|it| it.cells[place].clone())))
        };
        let rows = ranks.rows.iter().enumerate().map(row).collect();
        let columns = columns
            .iter()
            .map(|it| TableColumn::new(it.heading, it.is_numeric.then_some(0)))
            .collect();
        Self { header: TableHeader::Titled(ranks.title()), columns, name_column: 0, rows }
    }

    /// Renders the header and rows as aligned plain text.
    pub(super) fn lines(&self) -> Vec<(Tone, String)> {
        let headings = Vec::from_iter(self.columns.iter().map(|column| column.heading.clone()));
        let (title, headings) = match &self.header {
            TableHeader::Headings => (None, Some(DocRow::new(Tone::Strong, headings))),
            TableHeader::NamesHeading => (Some(&self.columns[self.name_column].heading), None),
            TableHeader::Titled(title) => (Some(title), Some(DocRow::new(Tone::Faint, headings))),
        };
        let rows = || headings.iter().chain(&self.rows);
        let width = |(place, column): (usize, &TableColumn)| {
            // The last text cell of a row needs no padding, so it does not widen its column.
            let is_padded = |row: &&DocRow| {
                column.figure_width.is_some()
                    || row.cells[place + 1..].iter().any(|it| !it.is_empty())
            };
            let widths = rows().filter(is_padded).map(|row| row.cells[place].chars().count());
            widths.fold(column.figure_width.unwrap_or(0), Ord::max)
        };
        let widths: Vec<_> = self.columns.iter().enumerate().map(width).collect();
        let line = |row: &DocRow| {
            let mut line = " ".repeat(if row.is_part { GAP.len() + SIZE_WIDTH } else { 0 });
            for ((cell, column), &width) in row.cells.iter().zip(&self.columns).zip(&widths) {
                line += &match column.figure_width {
                    Some(_) => format!("{GAP}{cell:>width$}"),
                    None => format!("{GAP}{cell:<width$}"),
                };
            }
            (row.tone, line.trim_end().to_owned())
        };
        let title = title.map(|title| (Tone::Strong, title.clone()));
        title.into_iter().chain(rows().map(line)).collect()
    }
}

//! The table of a job's ranks. Each row shows the roles at the rank's peak, its memory over the
//! job's time, and its OOM.

use gpumem_analysis::query::{OwnerBand, stacked_roles};
use gpumem_core::model::{Bytes, RankColumn, RankSummary, RankTable, format_duration};
use itertools::Itertools;
use ratatui::layout::Rect;

use super::bar::CellScale;
use super::canvas::{
    Canvas, StyledLine, accent, faint, fit_ends, fit_width, join_caption, part_shown, plain,
    split_top, styled, visible_rows, warning, wrap,
};
use super::legend::{flow_entries, word_entry};
use super::paint::{CellRow, FillKind, Rasterizer, Shade};
use super::theme::TextStyle;
use crate::app::{App, UserAction};

const GAP: &str = "  ";
/// The width of the markers for the selected row and the marked one.
const MARKS_WIDTH: usize = 2;
/// A label or host name is shortened in the middle to at most the width divided by this.
const NAME_PART: usize = 6;
const FAILURE_PART: usize = 3;
/// If two charts of this width fit, the second shows memory over time.
const LEAST_PICTURE: usize = 16;
const LEVELS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
/// The rows taken by the title, the headings and the legend.
const OTHER_ROWS: usize = 3;

fn summary(ranks: &RankTable, width: usize) -> Vec<StyledLine> {
    ranks.summary.iter().flat_map(|sentence| wrap(TextStyle::Strong, "", sentence, width)).collect()
}

/// Returns how many rows it takes to show every rank.
pub fn rows(ranks: &RankTable, width: usize) -> usize {
    summary(ranks, width).len() + OTHER_ROWS + ranks.rows.len()
}

/// Returns a bar of a rank's peak, divided by role if roles are known.
fn peak_bar(row: &RankSummary, highest: Bytes, width: usize, shade: Shade) -> StyledLine {
    let cell_scale = CellScale::new(highest, width);
    let mut rasterizer = Rasterizer::row(width);
    let mut start = Bytes::ZERO;
    for role in stacked_roles() {
        let size = row.roles.as_ref().and_then(|roles| roles.get(&role)).copied();
        let end = start + size.unwrap_or_default();
        let kind = FillKind::Band(OwnerBand::of_role(role));
        rasterizer.add(cell_scale.range(start..end), kind.shaded(shade));
        start = end;
    }
    let rest = if row.roles.is_some() { FillKind::Rounding } else { FillKind::TotalOnly };
    let end = row.peak_used.unwrap_or_default().max(start);
    rasterizer.add(cell_scale.range(start..end), rest.shaded(shade));
    CellRow::new(rasterizer.take()).line()
}

fn over_time(ranks: &RankTable, row: &RankSummary, highest: Bytes, width: usize) -> StyledLine {
    let failure = row.failure.as_ref().and_then(|failure| failure.time()).zip(ranks.period);
    let share = failure.map(|(time, period)| time.as_secs_f64() / period.as_secs_f64());
    let failed_at = share.map(|share| ((share * width as f64) as usize).min(width - 1));
    let cell = |column: usize| {
        let edge = |column: usize| column * row.used_over_time.len() / width;
        let end = edge(column + 1).max(edge(column) + 1);
        match row.used_over_time.iter().take(end).skip(edge(column)).flatten().max() {
            _ if failed_at == Some(column) => styled(TextStyle::Bad, "✕"),
            Some(level) => {
                let step = (level.fraction_of(highest) * LEVELS.len() as f64).ceil() as usize;
                let glyph = LEVELS[step.clamp(1, LEVELS.len()) - 1];
                styled(TextStyle::ColourOf(FillKind::TotalOnly), glyph)
            }
            None => plain(" "),
        }
    };
    (0..width).map(cell).collect()
}

fn legend(ranks: &RankTable) -> Vec<StyledLine> {
    let holds = |role| ranks.rows.iter().flat_map(|row| &row.roles).any(|it| it.contains_key(role));
    let roles = stacked_roles();
    let entry = |&role| word_entry(FillKind::Band(OwnerBand::of_role(role)), &role.to_string());
    let mut entries = roles.iter().filter(|role| holds(role)).map(entry).collect_vec();
    if ranks.rows.iter().any(|row| row.roles.is_none() && row.peak_used.is_some()) {
        entries.push(word_entry(FillKind::TotalOnly, "used, roles not known"));
    }
    entries
}

/// The columns of the table of ranks, with their widths.
struct RankTableColumns {
    leading: Vec<(RankColumn, usize)>,
    failure: RankColumn,
    bar: usize,
    time: usize,
}

impl RankTableColumns {
    fn new(ranks: &RankTable, width: usize) -> Self {
        let sized = |column: RankColumn| {
            let own = column.width().min(if column.is_numeric { width } else { width / NAME_PART });
            (column, own)
        };
        let leading = ranks.leading_columns().into_iter().map(sized).collect_vec();
        let failure = ranks.failure_column();
        let words: usize = leading.iter().map(|(_, own)| own + GAP.len()).sum();
        let taken = MARKS_WIDTH + words + failure.width().min(width / FAILURE_PART) + GAP.len();
        let has_peaks = ranks.rows.iter().any(|row| row.peak_used.is_some());
        let room = if has_peaks { width.saturating_sub(taken) } else { 0 };
        let has_time = ranks.period.is_some() && room >= 2 * LEAST_PICTURE + GAP.len();
        let time = if has_time { (room - GAP.len()) / 2 } else { 0 };
        Self { leading, failure, bar: room - if has_time { time + GAP.len() } else { 0 }, time }
    }

    /// Returns the text columns before the charts: a row's cells, or the headings for `None`.
    fn words(&self, row: Option<usize>) -> String {
        let cell = |(column, width): &(RankColumn, usize)| {
            let words = row.map_or(column.heading, |row| &column.cells[row]);
            if column.is_numeric {
                format!("{words:>width$}{GAP}")
            } else {
                fit_ends(words, *width) + GAP
            }
        };
        self.leading.iter().map(cell).collect()
    }

    fn headings(&self, ranks: &RankTable, highest: Bytes) -> String {
        let mut line = " ".repeat(MARKS_WIDTH) + &self.words(None);
        if self.bar > 0 {
            line += &(fit_width(&format!("0 to {highest}"), self.bar) + GAP);
        }
        if let Some(period) = ranks.period.filter(|_| self.time > 0) {
            line +=
                &(fit_width(&format!("used over {}", format_duration(period)), self.time) + GAP);
        }
        line + self.failure.heading
    }

    fn line(&self, app: &App, ranks: &RankTable, place: usize, highest: Bytes) -> StyledLine {
        let row = &ranks.rows[place];
        let is_chosen = row.track_number == app.cursor.track_number();
        let is_marked = app.cursor.mark().is_some_and(|mark| mark.track == row.track_number);
        let style = match (is_chosen, row.stands_out) {
            (true, _) => TextStyle::Strong,
            (false, true) => TextStyle::Warning,
            (false, false) => TextStyle::Plain,
        };
        let mut line = vec![
            accent(if is_chosen { "▸" } else { " " }),
            warning(if is_marked { "◆" } else { " " }),
            styled(style, self.words(Some(place))),
        ];
        if self.bar > 0 {
            line.extend(peak_bar(row, highest, self.bar, Shade::alternating(place)));
            line.push(plain(GAP));
        }
        if self.time > 0 {
            line.extend(over_time(ranks, row, highest, self.time));
            line.push(plain(GAP));
        }
        let style = if row.failure.is_some() { TextStyle::Bad } else { TextStyle::Faint };
        line.push(styled(style, &self.failure.cells[place]));
        line
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, ranks: &RankTable) {
    let app = canvas.app;
    let width = usize::from(area.width);
    let mut summary = summary(ranks, width);
    summary.truncate(usize::from(area.height) / 3);
    canvas.lines(area, &summary);
    let area = split_top(area, summary.len()).1;

    let room = usize::from(area.height).saturating_sub(OTHER_ROWS);
    let chosen = ranks.rows.iter().position(|row| row.track_number == app.cursor.track_number());
    let shown = visible_rows(ranks.rows.len(), chosen.unwrap_or(0), room);
    let has_outliers = ranks.rows.iter().any(|row| row.stands_out);
    let key = if has_outliers { "▲ stands out" } else { "" };
    let remarks = [part_shown(&shown, ranks.rows.len()), key.into()];
    let inside = canvas.panel(area, &ranks.title(), &join_caption(remarks));
    let columns = RankTableColumns::new(ranks, width);
    let highest = ranks.rows.iter().filter_map(|row| row.peak_used).max().unwrap_or_default();
    canvas.line(inside, 0, &[faint(columns.headings(ranks, highest))]);
    let (table, below) = split_top(split_top(inside, 1).1, shown.len());
    for (row, place) in shown.enumerate() {
        canvas.line(table, row, &columns.line(app, ranks, place, highest));
        canvas.target(table, row, UserAction::SelectRow(ranks.rows[place].track_number));
    }
    canvas.lines(below, &flow_entries(legend(ranks), width, 1));
}

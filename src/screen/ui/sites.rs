//! Draws the live blocks as a tree of owners and call sites. With a mark, it shows what has changed
//! since then.

use std::cmp::Reverse;

use gpumem_analysis::query::SliceOwner;
use gpumem_analysis::query::tree::{FrameOrder, RowState, TreeOrder, TreeRow};
use gpumem_core::model::{Bytes, format_duration, text};
use gpumem_core::store::Moment;
use ratatui::layout::{Constraint, Layout, Rect};
use unicode_width::UnicodeWidthStr;

use super::block::{self, StackDetail};
use super::canvas::{
    Canvas, StyledLine, accent, faint, fit_site, fit_width, join_caption, part_shown, plain,
    strong, styled, visible_rows,
};
use super::paint::{FillKind, Shade};
use super::theme::TextStyle;
use super::{bar, legend};
use crate::app::{App, BlockRef, TreeState, UserAction};

const SIZE_WIDTH: usize = 12;
const COUNT_WIDTH: usize = 8;
const AGE_WIDTH: usize = 8;
/// The bars take a sixth of the width, and more where the labels are short.
const BAR_PART: usize = 6;
/// Labels keep this much room, so that the bars hold still as short ones come and go.
const LEAST_LABEL_WIDTH: usize = 36;
/// Deeper rows are indented no further, so that their labels stay readable.
const MOST_INDENTED: usize = 12;
/// An owner with less than this share of the largest has a bar that can hardly be seen.
const LEAST_NOTABLE_SHARE: f64 = 0.01;
/// Below this width the age column is dropped, because the labels need the room more.
const WIDTH_FOR_AGE: usize = 70;
/// From this width, the selected block's details are beside the tree instead of beneath it.
pub const WIDE: u16 = 170;

/// The column widths and the bar scale of the allocation tree.
struct TreeColumns {
    label: usize,
    bar: usize,
    /// The size that a full bar stands for.
    scale: Bytes,
    has_age: bool,
    /// Shortens a label that is too long, keeping its most useful part.
    shorten: fn(&str, usize) -> String,
}

impl TreeColumns {
    fn new(app: &App, tree: &TreeState, shown: &[&TreeRow], width: usize) -> Self {
        let has_times = app.track().is_some_and(|track| track.info.has_real_times());
        let has_age = width >= WIDTH_FOR_AGE && !is_between_tracks(app) && has_times;
        let figures = 2 + SIZE_WIDTH + COUNT_WIDTH + if has_age { AGE_WIDTH } else { 0 };
        let room = width.saturating_sub(figures);
        let longest = shown.iter().map(|row| indent(row) + 2 + row.label.width()).max();
        let label = longest.unwrap_or(0).max(LEAST_LABEL_WIDTH).min(room - room / BAR_PART);
        let scale = tree.rows().iter().map(TreeRow::amount).max().unwrap_or_default();
        let shorten =
            if tree.layout().frames == FrameOrder::CalleeFirst { fit_width } else { fit_site };
        Self { label, bar: room - label, scale, has_age, shorten }
    }

    fn heading(&self, app: &App) -> StyledLine {
        let order = app.tree.layout().order;
        let word = |of: TreeOrder, word: &str, width: usize| {
            let (style, mark) =
                if of == order { (TextStyle::Plain, "↓ ") } else { (TextStyle::Faint, "") };
            styled(style, format!("{:>width$}", format!("{mark}{word}")))
        };
        let has_mark = app.cursor.mark().is_some();
        let mut line = vec![
            word(TreeOrder::Name, "name", 7),
            plain(" ".repeat((self.label + self.bar).saturating_sub(5))),
            word(TreeOrder::Size, if has_mark { "change" } else { "size" }, SIZE_WIDTH),
            word(TreeOrder::Count, "count", COUNT_WIDTH),
        ];
        if self.has_age {
            line.push(word(TreeOrder::Age, "age", AGE_WIDTH));
        }
        line
    }
}

fn is_between_tracks(app: &App) -> bool {
    app.cursor.mark_in_other_track().is_some()
}

fn indent(row: &TreeRow) -> usize {
    row.depth.min(MOST_INDENTED)
}

fn row_fill(app: &App, row: &TreeRow) -> FillKind {
    let Some(id) = row.largest else {
        return row
            .other_process
            .map_or(FillKind::Others, |it| SliceOwner::OtherProcess(it).into());
    };
    match app.block(id.track, id.born) {
        // What has shrunk since the mark is muted, so that what has grown stands out.
        Some(block) if row.now > row.before && id.track == app.cursor.track_number() => {
            FillKind::of_object(block.alive.object.kind, block.alive.born, app.bands())
        }
        _ => FillKind::Unknown,
    }
}

fn row_line(app: &App, row: &TreeRow, is_chosen: bool, columns: &TreeColumns) -> StyledLine {
    let kind = row_fill(app, row);
    let fold = match row.state {
        RowState::Open => "▾",
        RowState::Closed => "▸",
        RowState::Leaf => "·",
    };
    let label_style = match row.depth {
        _ if is_chosen => TextStyle::Chosen,
        0 => TextStyle::Strong,
        _ => TextStyle::Plain,
    };
    let has_mark = app.cursor.mark().is_some();
    let size = if has_mark { row.now.format_change(row.before) } else { row.now.to_string() };
    let room = columns.label.saturating_sub(indent(row) + 2);
    let label = (columns.shorten)(&row.label, room);
    let count = if row.blocks > 0 { format!("{}×", row.blocks) } else { String::new() };
    let mut line = vec![
        accent(if is_chosen { "›" } else { " " }),
        styled(TextStyle::ColourOf(kind), format!("{}{fold} ", " ".repeat(indent(row)))),
        styled(label_style, label),
        plain(" "),
    ];
    let shade = if row.depth == 0 { Shade::Normal } else { Shade::Alternate };
    line.extend(bar::simple(row.amount(), columns.scale, columns.bar, kind.shaded(shade)));
    line.push(strong(format!("{size:>SIZE_WIDTH$}")));
    line.push(faint(format!("{count:>COUNT_WIDTH$}")));
    if let Some(age) = row.age.filter(|_| columns.has_age) {
        line.push(faint(format!("{:>AGE_WIDTH$}", format_duration(age))));
    }
    line
}

fn title(app: &App, tree: &TreeState) -> String {
    let layout = tree.layout();
    let what = match app.cursor.mark() {
        Some(_) if is_between_tracks(app) => "Changed from ◆ to ▼",
        Some(_) => "Changed since the mark",
        None => "Alive",
    };
    let mut title = format!("{what}, {}", legend::grouping(app));
    if tree.is_rebuilding() {
        title += ", being added up…";
    }
    if !layout.search.is_empty() {
        title += &format!(", with `{}`", text::excerpt(&layout.search, 24));
    }
    title
}

fn say_why_empty(canvas: &mut Canvas, area: Rect, tree: &TreeState) {
    let app = canvas.app;
    let has_search = !tree.layout().search.is_empty();
    let words = if tree.is_rebuilding() {
        "There are many blocks to add up. The keys work meanwhile."
    } else if has_search && app.cursor.mark().is_some() {
        "No block with that text has changed since the mark. Esc shows all."
    } else if has_search {
        "No block has that text in its owner, name or stack. Esc shows all."
    } else if app.cursor.mark().is_some() {
        "Nothing differs. Move the cursor."
    } else if app.track().is_some_and(|track| !track.info.covers.blocks) {
        "Unknown: its calls are not traced."
    } else {
        "Nothing is alive at this moment."
    };
    canvas.note(area, words);
}

/// Returns at most `room` rows in their original order, preferring notable owners and then the
/// largest rows.
fn largest(rows: &[TreeRow], room: usize) -> Vec<&TreeRow> {
    let most = rows.iter().map(TreeRow::amount).max().unwrap_or_default();
    let matters =
        |row: &TreeRow| row.depth == 0 && row.amount().fraction_of(most) >= LEAST_NOTABLE_SHARE;
    let mut ranked: Vec<_> = rows.iter().enumerate().collect();
    ranked.sort_by_key(|(_, row)| Reverse((matters(row), row.amount())));
    ranked.truncate(room);
    ranked.sort_by_key(|&(index, _)| index);
    ranked.into_iter().map(|(_, row)| row).collect()
}

/// Draws the overview's compact tree, as one panel among others.
pub fn draw(canvas: &mut Canvas, area: Rect) {
    let app = canvas.app;
    let rows = app.overview_tree.rows();
    let shown = largest(rows, usize::from(area.height).saturating_sub(1));
    let is_owner = |row: &&TreeRow| row.depth == 0;
    let hidden =
        rows.iter().filter(is_owner).count() - shown.iter().copied().filter(is_owner).count();
    let more = (hidden > 0).then(|| format!("{hidden} more"));
    let hint =
        join_caption(more.into_iter().chain((!app.is_guided()).then(|| "7: the tree".into())));
    let inside = canvas.panel(area, &title(app, &app.overview_tree), &hint);
    if shown.is_empty() {
        say_why_empty(canvas, inside, &app.overview_tree);
    }
    let columns = TreeColumns::new(app, &app.overview_tree, &shown, inside.width.into());
    for (place, &row) in shown.iter().enumerate() {
        // A row looks closed if none of its children fit.
        let shows_child = shown.get(place + 1).is_some_and(|next| next.depth > row.depth);
        let fold =
            if row.state == RowState::Open && !shows_child { RowState::Closed } else { row.state };
        let row = TreeRow { state: fold, ..row.clone() };
        canvas.line(inside, place, &row_line(app, &row, false, &columns));
    }
}

fn tree(canvas: &mut Canvas, area: Rect) {
    let app = canvas.app;
    let tree = &app.tree;
    // The rule and the heading take a row each.
    let room = usize::from(area.height).saturating_sub(2);
    let visible = visible_rows(tree.rows().len(), tree.selected(), room);
    let part = part_shown(&visible, tree.rows().len());
    let caption = join_caption([part, legend::stage(app), tree.layout().frames.to_string()]);
    let inside = canvas.panel(area, &title(app, tree), &caption);
    if tree.rows().is_empty() {
        return say_why_empty(canvas, inside, tree);
    }
    let shown: Vec<_> = tree.rows()[visible.clone()].iter().collect();
    let columns = TreeColumns::new(app, tree, &shown, inside.width.into());
    canvas.line(inside, 0, &columns.heading(app));
    for (place, (index, row)) in (1..).zip(visible.clone().zip(shown)) {
        canvas.line(inside, place, &row_line(app, row, index == tree.selected(), &columns));
        canvas.target(inside, place, UserAction::SelectRow(index));
    }
}

fn is_at_cursor(app: &App, block: BlockRef) -> bool {
    let is_alive = |moment: Moment| moment.object(block.alive.object.id).is_some();
    block.track_number == app.cursor.track_number() && app.moment().is_some_and(is_alive)
}

/// Draws the selected row's largest block. A row may stand for many blocks, so the title says which
/// one this is.
fn chosen_block(canvas: &mut Canvas, area: Rect) {
    let app = canvas.app;
    let (mut title, hint) = match app.tree.chosen().map(|row| (row.blocks, row.state)) {
        Some((blocks @ 2.., _)) => (format!("The largest of its {blocks} blocks"), ""),
        Some((1, RowState::Leaf)) => ("Block".into(), "Enter: whole stack"),
        _ => ("Block".into(), ""),
    };
    if app.chosen_block().is_some_and(|block| !is_at_cursor(app, block)) {
        title += ", alive only at the mark";
    }
    let inside = canvas.panel(area, &title, hint);
    if let Some(block) = app.chosen_block() {
        canvas.lines(inside, &block::lines(app, block, StackDetail::Relevant, area.width.into()));
    } else if app.tree.chosen().is_some() {
        canvas.note(inside, "Another process's blocks cannot be seen from here.");
    }
}

/// Draws the tree under two timelines, where the selected block fits only beside it.
pub fn draw_differences(canvas: &mut Canvas, area: Rect) {
    if area.width >= WIDE { draw_with_block(canvas, area) } else { tree(canvas, area) }
}

/// Draws the tree and the selected block's details.
pub fn draw_with_block(canvas: &mut Canvas, area: Rect) {
    let shares = [Constraint::Fill(1), Constraint::Percentage(38)];
    let [main, beside] = if area.width >= WIDE {
        Layout::horizontal(shares).spacing(2).areas(area)
    } else {
        Layout::vertical(shares).areas(area)
    };
    tree(canvas, main);
    chosen_block(canvas, beside);
}

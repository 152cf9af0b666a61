//! The drawing operations that panels use. All of them clip to their area and filter out control
//! characters.

use gpumem_core::model::text;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::widgets::{Block, BorderType, Clear, Widget};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::mouse::MouseTarget;
use super::theme::{TextStyle, Theme};
use crate::app::{App, DrawMetrics, UserAction};

/// The columns left clear on each side of the panels.
pub const MARGIN: u16 = 1;

/// From this height, a blank row separates the panels.
pub const HEIGHT_FOR_GAPS: u16 = 34;

/// A run of text in one style.
pub type StyledText = (TextStyle, String);
/// One row of the screen, as runs of styled text.
pub type StyledLine = Vec<StyledText>;

/// The separator between the parts of a panel's caption. Parts that do not fit are dropped from the
/// end.
pub const CAPTION_SEPARATOR: &str = " · ";
/// The columns that a dialog's box takes: a border and a space on each side.
pub const BOX_COLUMNS: u16 = 4;
pub const BOX_ROWS: u16 = 2;

/// The columns inside a box of this width.
pub fn inner_width(width: u16) -> usize {
    width.saturating_sub(BOX_COLUMNS).into()
}

/// The rows inside a box of this height.
pub fn inner_height(height: u16) -> usize {
    height.saturating_sub(BOX_ROWS).into()
}

pub fn styled(style: TextStyle, text: impl Into<String>) -> StyledText {
    (style, text.into())
}

pub fn plain(text: impl Into<String>) -> StyledText {
    (TextStyle::Plain, text.into())
}

pub fn faint(text: impl Into<String>) -> StyledText {
    (TextStyle::Faint, text.into())
}

pub fn strong(text: impl Into<String>) -> StyledText {
    (TextStyle::Strong, text.into())
}

pub fn accent(text: impl Into<String>) -> StyledText {
    (TextStyle::Accent, text.into())
}

pub fn warning(text: impl Into<String>) -> StyledText {
    (TextStyle::Warning, text.into())
}

pub fn width(line: &[StyledText]) -> usize {
    line.iter().map(|(_, text)| text.width()).sum()
}

/// Pads or truncates text to exactly `columns` columns.
pub fn fit_width(text: &str, columns: usize) -> String {
    let text = text::clean(text);
    let mut fitted = String::new();
    let mut used = 0;
    let room = if text.width() > columns { columns.saturating_sub(1) } else { columns };
    for c in text.chars() {
        if used + c.width().unwrap_or(0) > room {
            if columns > 0 {
                fitted.push('…');
            }
            used += 1;
            break;
        }
        used += c.width().unwrap_or(0);
        fitted.push(c);
    }
    fitted + &" ".repeat(columns.saturating_sub(used))
}

/// Fits text to `columns` by cutting out its middle, since the two ends of a call site say most.
pub fn fit_ends(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return fit_width(text, columns);
    }
    let mut room = columns * 3 / 5;
    let fits = |c: &char| {
        room = room.saturating_sub(c.width().unwrap_or(0));
        room > 0
    };
    let mut end: Vec<char> = text.chars().rev().take_while(fits).collect();
    end.reverse();
    let end = text::clean(&String::from_iter(end)).into_owned();
    fit_width(text, columns.saturating_sub(end.width())) + &end
}

/// Fits text to `columns`. A call site keeps its line numbers, and first loses its function names
/// and repeated file names.
pub fn fit_site(text: &str, columns: usize) -> String {
    let sites = text.split(" → ");
    let places: Option<Vec<_>> = sites.map(|it| it.split(' ').next()?.rsplit_once(':')).collect();
    let Some(places) = places.filter(|_| text.width() > columns) else {
        return fit_width(text, columns);
    };
    let mut last_file = "";
    let mut words = Vec::new();
    for (file, line) in places {
        words.push(format!("{}:{line}", if file == last_file { "" } else { file }));
        last_file = file;
    }
    fit_ends(&words.join("→"), columns)
}

/// Wraps a paragraph, with `lead` before its first line and an equal indent before the others.
pub fn wrap(style: TextStyle, lead: &str, words: &str, columns: usize) -> Vec<StyledLine> {
    let layout = textwrap::Options::new(columns.saturating_sub(lead.width()).max(1))
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let words = text::clean(words);
    let indent = " ".repeat(lead.width());
    let leads = std::iter::once(lead).chain(std::iter::repeat(indent.as_str()));
    let lines = textwrap::wrap(&words, layout).into_iter().zip(leads);
    lines.map(|(line, lead)| vec![styled(style, lead), styled(style, line)]).collect()
}

/// Returns the range of a list's rows to show, with the selected one in the middle where possible.
pub fn visible_rows(count: usize, chosen: usize, rows: usize) -> std::ops::Range<usize> {
    let first = chosen.saturating_sub(rows / 2).min(count.saturating_sub(rows));
    first..(first + rows).min(count)
}

/// The frame being drawn, with the app and theme to draw from. It also collects mouse targets and
/// sizes for the event loop.
pub struct Canvas<'a> {
    pub app: &'a App,
    pub theme: &'a Theme,
    pub buffer: &'a mut Buffer,
    pub targets: Vec<(Rect, MouseTarget)>,
    pub metrics: DrawMetrics,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, app: &'a App, theme: &'a Theme) -> Self {
        Self { app, theme, buffer, targets: Vec::new(), metrics: DrawMetrics::default() }
    }

    pub fn line(&mut self, area: Rect, row: usize, line: &[StyledText]) {
        let area = area.intersection(self.buffer.area);
        if row >= area.height.into() {
            return;
        }
        let mut x = area.x;
        let y = area.y + row as u16;
        for (text_style, words) in line {
            let room = usize::from(area.right().saturating_sub(x));
            if let TextStyle::Paint(patch) = text_style {
                let (glyph, style) = self.theme.cell(*patch);
                for _ in 0..words.len().min(room) {
                    self.buffer[(x, y)].set_char(glyph).set_style(style);
                    x += 1;
                }
                continue;
            }
            let words = text::clean(words);
            let style = self.theme.style(*text_style);
            if words.trim_end().width() > room {
                let start = if room == 0 { x.saturating_sub(1).max(area.x) } else { x };
                let cut = fit_width(&format!("{words} "), room.max(1));
                self.buffer.set_stringn(start, y, cut, usize::from(area.right() - start), style);
                return;
            }
            (x, _) = self.buffer.set_stringn(x, y, words, room, style);
        }
    }

    pub fn lines(&mut self, area: Rect, lines: &[StyledLine]) {
        for (row, line) in lines.iter().enumerate() {
            self.line(area, row, line);
        }
    }

    pub fn right_aligned(&mut self, area: Rect, row: usize, line: &[StyledText]) {
        let columns = width(line).min(area.width.into()) as u16;
        self.line(Rect { x: area.right() - columns, width: columns, ..area }, row, line);
    }

    /// Draws lines as a page, scrolled to `App::row`. Returns how many lines do not fit.
    pub fn page(&mut self, area: Rect, lines: &[StyledLine]) -> usize {
        let hidden = lines.len().saturating_sub(area.height.into());
        self.lines(area, &lines[self.app.row.min(hidden)..]);
        self.metrics.page_hidden = Some(hidden);
        hidden
    }

    /// Draws a dialog's box with its keys on the lower edge, and returns its inside.
    pub fn boxed(&mut self, area: Rect, title: &str, keys: &str) -> Rect {
        let area = area.intersection(self.buffer.area);
        Clear.render(area, self.buffer);
        Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(self.theme.style(TextStyle::Accent))
            .render(area, self.buffer);
        let edge = area.inner(Margin::new(1, 0));
        self.line(edge, 0, &[accent(format!(" {title} "))]);
        let last_row = usize::from(area.height).saturating_sub(1);
        self.line(edge, last_row, &[faint(format!(" {keys} "))]);
        area.inner(Margin::new(2, 1))
    }

    /// Draws a horizontal rule with a title, and as many of the caption's parts as fit. Returns the
    /// area below it.
    pub fn title_bar(&mut self, area: Rect, title: &[StyledText], remark: &str) -> Rect {
        /// The least width of the rule: one cell with a space on each side.
        const LEAST_RULE: usize = 3;
        let room = usize::from(area.width).saturating_sub(width(title));
        let mut remark = remark;
        while !remark.is_empty() && remark.width() + LEAST_RULE > room {
            remark = remark.rsplit_once(CAPTION_SEPARATOR).map_or("", |(kept, _)| kept);
        }
        let remark = if remark.is_empty() { String::new() } else { format!(" {remark}") };
        let rule = "─".repeat(room.saturating_sub(remark.width() + 1));
        let rest = [styled(TextStyle::Border, format!(" {rule}")), faint(remark)];
        self.line(area, 0, &[title, &rest].concat());
        split_top(area, 1).1
    }

    pub fn panel(&mut self, area: Rect, title: &str, remark: &str) -> Rect {
        self.title_bar(area, &[strong(title)], remark)
    }

    /// Draws a faint paragraph, such as the reason that a panel is empty.
    pub fn note(&mut self, area: Rect, words: &str) {
        self.lines(area, &wrap(TextStyle::Faint, "", words, area.width.into()));
    }

    /// Returns the number of blank rows between panels, which only a tall screen has.
    pub fn gap(&self) -> usize {
        usize::from(self.buffer.area.height >= HEIGHT_FOR_GAPS)
    }

    /// Draws a panel that only says why it has nothing to show.
    pub fn empty_panel(&mut self, area: Rect, title: &str, reason: &str) {
        let inside = self.panel(area, title, "");
        self.note(inside, reason);
    }

    /// Draws the lines over whatever lies at the bottom of the area.
    pub fn cover_bottom(&mut self, area: Rect, lines: &[StyledLine]) {
        let place = split_top(area, usize::from(area.height).saturating_sub(lines.len())).1;
        Clear.render(place, self.buffer);
        self.lines(place, lines);
    }

    /// Sets a row apart as the current one, without changing its letters or its charts.
    pub fn shade_row(&mut self, area: Rect, row: usize) {
        let place = split_top(split_top(area, row).1, 1).0.intersection(self.buffer.area);
        for position in place.positions() {
            self.theme.shade(&mut self.buffer[position]);
        }
    }

    /// Makes a row clickable.
    pub fn target(&mut self, area: Rect, row: usize, action: UserAction) {
        let place = Rect { y: area.y + row as u16, height: 1, ..area };
        self.targets.push((place, MouseTarget::Button(action)));
    }
}

/// Splits an area into its first `rows` rows, or all if it has fewer, and the rest.
pub fn split_top(area: Rect, rows: usize) -> (Rect, Rect) {
    let height = rows.min(area.height.into()) as u16;
    (Rect { height, ..area }, Rect { y: area.y + height, height: area.height - height, ..area })
}

/// Splits an area into its first `columns` columns, or all if it has fewer, and the rest.
pub fn split_left(area: Rect, columns: usize) -> (Rect, Rect) {
    let width = columns.min(area.width.into()) as u16;
    (Rect { width, ..area }, Rect { x: area.x + width, width: area.width - width, ..area })
}

/// Describes a list's visible rows, as in "3-9 of 20". The text is empty if all are visible.
pub fn part_shown(shown: &std::ops::Range<usize>, all: usize) -> String {
    let part = (shown.len() < all).then(|| format!("{}-{} of {all}", shown.start + 1, shown.end));
    part.unwrap_or_default()
}

/// Joins the non-empty parts into a panel's caption.
pub fn join_caption(parts: impl IntoIterator<Item: AsRef<str>>) -> String {
    let parts: Vec<_> = parts.into_iter().collect();
    let parts = parts.iter().map(AsRef::as_ref).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(CAPTION_SEPARATOR)
}

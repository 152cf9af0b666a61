//! Draws the map's picture: memory in address order, wrapped into rows of cells that each stand for
//! the same number of bytes.

use std::collections::BTreeSet;
use std::ops::Range;

use gpumem_analysis::query::Grouping;
use gpumem_analysis::query::atlas::{Content, Piece, Placed};
use gpumem_analysis::query::field::{FOLD_CELLS, Field, Frame, Row};
use gpumem_analysis::query::sections::{Scope, Subject};
use gpumem_core::model::{Addresses, Kind, Refusals, Symbol};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;

use super::{Fills, family_name, is_lit, paint};
use crate::app::{App, View};
use crate::ui::canvas::{Canvas, Piece as Words, fit, piece, remark, split_left, split_top};
use crate::ui::paint::{Blend, Ribbon, Shade, Stuff};
use crate::ui::pointer::Target;
use crate::ui::theme::{Ink, Tone};
use crate::ui::{detail, legend};

/// The least width of the left margin that holds a section's name.
const LEAST_NAME_GUTTER: usize = 11;
/// The width of a left margin that holds addresses.
const ADDRESS_GUTTER: usize = 17;
/// From this screen width, the Map view has addresses in its margin.
const WIDTH_FOR_ADDRESSES: u16 = 100;
/// A piece with fewer cells has no room for a label, so none is computed.
const SHORTEST_LABELLED: f64 = 2.0;
/// In a row with more pieces than this, small ones get no label beside them, since it would hide
/// the others.
const MOST_POINTED_AT: usize = 12;

/// Draws the rows of the map's picture, and remembers which pieces it has already labelled.
struct Painter<'a> {
    app: &'a App,
    moment: Moment<'a>,
    columns: usize,
    /// The pieces that have been labelled.
    labelled: BTreeSet<usize>,
    /// The pieces whose rounding has been labelled.
    rounding_labelled: BTreeSet<usize>,
    /// The piece to highlight: the map's selection, or the block selected in the tree.
    chosen: Option<usize>,
}

impl Painter<'_> {
    fn is_lit(&self, piece: &Piece) -> bool {
        let block = self.app.map.atlas.block_of(piece);
        block.is_some_and(|block| is_lit(self.app, block, self.moment))
    }

    /// Returns the possible labels for a piece, longest first.
    fn wordings(&self, piece: &Piece) -> Vec<String> {
        let app = self.app;
        let size = piece.block.map_or(piece.extent.size, |block| block.asked);
        let with_size = |word: &str| vec![format!("{word} {size}"), word.into()];
        let Some(block) = piece.block.and_then(|block| self.moment.object(block.id)) else {
            return match piece.content {
                Content::Idle => with_size("idle"),
                Content::Reserved => with_size("reserved only"),
                Content::Hole => with_size("hole"),
                Content::Unseen => vec![
                    format!("{size} committed: where its blocks lie is not seen"),
                    "blocks not seen".into(),
                ],
                _ => {
                    let root = app.map.atlas.root_of(piece);
                    with_size(&root.map(|root| app.name(root.alive())).unwrap_or_default())
                }
            };
        };
        let name = app.name(block);
        if piece.content == Content::Pending {
            return [vec![format!("{name} {size}, free pending")], with_size(&name)].concat();
        }
        let bands = app.bands().filter(|_| block.object.kind == Kind::Block);
        let Some(bands) = bands.filter(|_| block.object.name == Symbol::default()) else {
            return with_size(&name);
        };
        let owner = bands.label(bands.of_block(block.born));
        let mut wordings = vec![format!("{size} {owner} · {name}"), format!("{size} {owner}")];
        if matches!(bands.grouping, Grouping::Site | Grouping::Name) {
            wordings = vec![format!("{size} {name}")];
        }
        if app.map.viewport.is_zoomed() {
            wordings.push(size.to_string());
        }
        wordings
    }

    fn tone(&self, piece: &Piece) -> Tone {
        match piece.content {
            _ if self.is_lit(piece) => Tone::Lit,
            Content::Used | Content::Pending => Tone::Strong,
            Content::Reserved | Content::Hole => Tone::Faint,
            _ => Tone::Plain,
        }
    }

    /// Labels a block that is too small for its name on the unused cells after or before it.
    /// Returns whether there was room.
    fn point_at(&self, ribbon: &mut Ribbon, piece: &Piece, cells: &Range<f64>) -> bool {
        let Some(words) = self.wordings(piece).into_iter().rev().nth(1) else { return false };
        let tone = if self.is_lit(piece) { Tone::Lit } else { Tone::Plain };
        let is_quiet = |ribbon: &Ribbon, column: usize| {
            ribbon.plain_at(column).is_some_and(|fill| !fill.stuff.is_used())
        };
        let after = cells.end.ceil() as usize;
        let before = (cells.start as usize).checked_sub(words.chars().count() + 2);
        (is_quiet(ribbon, after) && ribbon.write(after, tone, &format!("◂ {words} ")))
            || before.is_some_and(|at| {
                is_quiet(ribbon, at) && ribbon.write(at, tone, &format!("{words} ▸"))
            })
    }

    fn label_rounding(&mut self, ribbon: &mut Ribbon, index: usize, cells: Range<f64>) {
        let piece = &self.app.map.atlas.pieces()[index];
        if let Some(block) = piece.block.filter(|_| cells.end - cells.start >= SHORTEST_LABELLED)
            && !self.rounding_labelled.contains(&index)
            && ribbon
                .label(
                    cells,
                    Tone::Plain,
                    &[format!("rounding {}", piece.extent.size - block.asked)],
                )
                .is_some()
        {
            self.rounding_labelled.insert(index);
        }
    }

    fn ribbon(&mut self, row: &Row, cursor: Option<usize>) -> Ribbon {
        let pieces = self.app.map.atlas.pieces();
        let mut blend = Blend::row(self.columns);
        let fills = Fills::new(self.app);
        let is_sparse = row.pieces.len() <= MOST_POINTED_AT;
        let mut painted = Vec::new();
        for (index, cells) in row.pieces.iter().cloned() {
            let mut fill = fills.of(index, &cells);
            if self.chosen == Some(index) {
                fill.shade = Shade::Lit;
            }
            let may_have_label = is_sparse || cells.end - cells.start >= SHORTEST_LABELLED;
            let parts = paint(&mut blend, &pieces[index], cells, fill);
            if may_have_label {
                painted.push((index, parts));
            }
        }
        if let Some(start) = row.fold {
            let start = start as f64;
            blend.add(start..start + FOLD_CELLS as f64, Stuff::Reserved);
        }
        let mut ribbon = Ribbon::new(blend.take());
        if let Some(column) = cursor {
            mark_cursor(&mut ribbon, column);
        }
        if let Some(start) = row.fold {
            let folded = row.section.folded;
            let wordings = [format!("╱╱ {folded} reserved ╱╱"), format!("╱ {folded} ╱")];
            ribbon.label(start as f64..(start as u64 + FOLD_CELLS) as f64, Tone::Faint, &wordings);
        }
        // Blocks are labelled first, so that the labels of idle memory move aside for them.
        painted.sort_by_key(|(index, _)| pieces[*index].block.is_none());
        for (index, [cells, rounding]) in painted {
            let piece = &pieces[index];
            self.label_rounding(&mut ribbon, index, rounding);
            let length = cells.end - cells.start;
            let may_point =
                is_sparse && piece.block.is_some() && length < self.columns as f64 / 4.0;
            if self.labelled.contains(&index) || (length < SHORTEST_LABELLED && !may_point) {
                continue;
            }
            let mut wordings = self.wordings(piece);
            // Where the piece goes on in the next row, its whole label may fit there.
            if cells.end > (self.columns + self.columns / 2) as f64 && cells.start > 0.0 {
                wordings.truncate(1);
            }
            let is_named = ribbon.label(cells.clone(), self.tone(piece), &wordings).is_some()
                || (may_point && self.point_at(&mut ribbon, piece, &cells));
            if is_named {
                self.labelled.insert(index);
            }
        }
        ribbon
    }

    fn root_of(&self, row: &Row) -> Option<&Placed> {
        match row.section.subject {
            Subject::Run(root, _) => Some(&self.app.map.atlas.roots()[root]),
            _ => None,
        }
    }

    fn section_name(&self, row: &Row) -> Option<String> {
        match row.section.subject {
            Subject::Family(family) => Some(family_name(self.app, self.moment, family)),
            _ => self.root_of(row).map(|root| self.app.name(root.alive())),
        }
    }

    /// Writes a short section's name after it, if nothing in it is labelled. This is used when
    /// there is no margin for names.
    fn name_short_section(&self, ribbon: &mut Ribbon, row: &Row) {
        let is_unlabelled = row.pieces.iter().all(|(index, _)| !self.labelled.contains(index));
        if let Some((_, cells)) = row.pieces.last().filter(|_| row.place == 0 && is_unlabelled)
            && let Some(name) = self.section_name(row)
        {
            let words = format!("◂ {name} {}", row.section.size);
            ribbon.write(cells.end.ceil() as usize, Tone::Plain, &words);
        }
    }

    /// This row's part of the section's name, which is wrapped if the section has the rows for it.
    fn part_of_name(&self, row: &Row, width: usize) -> Option<String> {
        let name = self.section_name(row)?;
        let lines = textwrap::wrap(&name, textwrap::Options::new(width).break_words(false));
        if lines.len() <= row.of {
            lines.get(row.place).map(|line| line.to_string())
        } else {
            (row.place == 0).then(|| name.clone())
        }
    }

    /// Returns a row's left margin: the section's name on its first rows, and an address on the
    /// others if there is room.
    fn gutter(&self, field: &Field, row: &Row, number: u64, width: usize) -> Words {
        if let Some(name) = self.part_of_name(row, width - 1) {
            let is_lit = self.root_of(row).is_some_and(|root| {
                let is_holder = matches!(root.object.kind, Kind::Window | Kind::Segment);
                is_holder
                    && row.section.size.is_zero()
                    && is_lit(self.app, &root.object, self.moment)
            });
            return piece(
                if is_lit { Ink::Lit } else { Ink::Plain },
                fit(&name, width - 1).trim_end(),
            );
        }
        let address = field.address_at(number).filter(|_| width >= ADDRESS_GUTTER);
        piece(Ink::Faint, address.map(|address| address.to_string()).unwrap_or_default())
    }
}

/// Draws the selection's mark. It avoids a cell with an edge if it can, since that may be all that
/// shows of a small block.
fn mark_cursor(ribbon: &mut Ribbon, column: usize) {
    if !ribbon.write(column, Tone::Strong, "◆") && !ribbon.write(column + 1, Tone::Strong, "◆")
    {
        ribbon.overwrite(column, Ink::Lit, "◆");
    }
}

pub(super) fn why_empty(moment: Moment<'_>) -> &str {
    let info = &moment.track.info;
    let is_blind =
        info.covers.refusals == Refusals::Missed && info.covers.addresses == Addresses::None;
    match info.notes.last().filter(|_| moment.track.all().is_empty()) {
        Some(note) => note,
        None if is_blind => "Unknown: its calls are not traced.",
        None => "The program has no committed memory at this moment.",
    }
}

fn caption(app: &App, field: &Field, rows: Range<u64>) -> String {
    let scale = if field.has_area() { format!("1 cell = {}", field.cell) } else { String::new() };
    let part = if field.row_count() > rows.end - rows.start {
        format!("rows {}-{} of {}", rows.start + 1, rows.end, field.row_count())
    } else {
        String::new()
    };
    let owners = app.bands().map(|_| legend::grouping(app)).unwrap_or_default();
    remark([scale, part, owners, "in address order".into()])
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let map = &app.map;
    let shows_cursor = app.presentation().marks_selection && app.view.has_map();
    let below_rule = split_top(area, 1).1;
    let rows = usize::from(below_rule.height).saturating_sub(shows_cursor.into()).max(1);
    let (picture, cursor_line) = split_top(below_rule, rows);
    let lens = map.viewport.lens();
    let has_sections =
        || Field::sections(&map.atlas, lens, rows).iter().any(|it| it.subject != Subject::All);
    let gutter = match app.view {
        View::Map if area.width >= WIDTH_FOR_ADDRESSES => ADDRESS_GUTTER,
        _ if (app.view == View::Map || moment.track.info.covers.has_user_names())
            && has_sections() =>
        {
            (usize::from(area.width) / 8).clamp(LEAST_NAME_GUTTER, ADDRESS_GUTTER - 1)
        }
        _ => 0,
    };
    let (names, cells) = split_left(picture, gutter);
    let frame = Frame { columns: cells.width.into(), rows };
    let field = Field::new(&map.atlas, lens, frame);
    let first = map.viewport.first_row(&field, rows);
    let in_view = first..first + rows as u64;

    let has_focus = shows_cursor && app.view == View::Overview && !app.timeline.has_focus();
    let only = lens.only.and_then(|root| moment.object(root));
    let title = match (app.view, lens.scope) {
        _ if let Some(root) = only => format!("Inside {}", app.name(root)),
        (View::Map, scope) | (_, scope @ (Scope::Reserved | Scope::Space)) => scope.to_string(),
        _ => "Map".into(),
    };
    let title = [piece(if has_focus { Ink::Accent } else { Ink::Strong }, title)];
    if field.row_count() == 0 {
        let inside = canvas.rule(area, &title, "");
        return canvas.paragraph(inside, Ink::Faint, why_empty(moment));
    }
    canvas.rule(area, &title, &caption(app, &field, in_view.clone()));

    let spot = Some(map.viewport.spot()).filter(|_| shows_cursor);
    let cursor = spot.and_then(|spot| field.locate(spot));
    let chosen = match app.view {
        View::Sites => app.chosen_block().and_then(|block| map.atlas.find(block.alive.object.id)),
        _ => spot.map(|spot| spot.piece).filter(|_| app.view == View::Map),
    };
    let mut painter = Painter {
        app,
        moment,
        columns: frame.columns,
        labelled: BTreeSet::new(),
        rounding_labelled: BTreeSet::new(),
        chosen,
    };
    for (line, number) in in_view.enumerate() {
        let Some(row) = field.row(number) else { continue };
        let cursor = cursor.filter(|&(row, _)| row == number).map(|(_, column)| column);
        let mut ribbon = painter.ribbon(&row, cursor);
        if gutter > 0 {
            canvas.line(names, line, &[painter.gutter(&field, &row, number, gutter)]);
        } else {
            painter.name_short_section(&mut ribbon, &row);
        }
        canvas.line(cells, line, &ribbon.line());
    }
    if shows_cursor {
        canvas.line(cursor_line, 0, &detail::summary(app, moment));
        canvas.measures.map = Some(frame);
        canvas.targets.push((cells, Target::Map));
    }
}

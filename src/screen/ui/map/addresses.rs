//! The Addresses panel, which shows all reserved virtual address space to scale, beside the size of
//! the GPU's memory.

use std::ops::Range;

use gpumem_analysis::query::expanse::{Stretch, expanse, small_space, sums};
use gpumem_analysis::query::sections::Family;
use gpumem_core::model::{Bytes, text};
use gpumem_core::store::Moment;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::{Fills, family_name, paint};
use crate::app::{App, View};
use crate::ui::bar::Measure;
use crate::ui::canvas::{Canvas, remark};
use crate::ui::paint::{Blend, Ribbon, Stuff};
use crate::ui::theme::{Ink, Tone};

/// The width of a hole that is not drawn to scale, which fits "//126.3 TiB//".
const FOLD_WIDTH: usize = 13;

/// The rendered bar of the Addresses panel, before it is labelled.
struct Strip {
    rows: Vec<Ribbon>,
    /// The cells that each stretch of the address space covers.
    places: Vec<Range<f64>>,
    /// The cell of the map's selection.
    cursor: Option<f64>,
}

fn strip(app: &App, stretches: &[Stretch], measure: Measure, width: usize, rows: usize) -> Strip {
    let pieces = app.map.atlas.pieces();
    let spot = app.map.viewport.spot();
    let mut blend = Blend::row(width);
    let fills = Fills::new(app);
    let mut places = Vec::new();
    let mut cursor = None;
    let mut start = 0.0;
    for stretch in stretches {
        let length =
            if stretch.is_folded { FOLD_WIDTH as f64 } else { measure.cells(stretch.size) };
        let mut end = start;
        for &index in stretch.pieces.iter().filter(|_| !stretch.is_folded) {
            let cells = end..end + measure.cells(pieces[index].extent.size);
            if index == spot.piece {
                cursor = Some(end + measure.cells(spot.offset));
            }
            end = cells.end;
            if stretch.family != Some(Family::Ranges) {
                let fill = fills.of(index, &cells);
                paint(&mut blend, &pieces[index], cells, fill);
            }
        }
        if stretch.family == Some(Family::Ranges) {
            blend.add(start..start + length, Stuff::Context);
        }
        places.push(start..start + length);
        start += length;
    }
    Strip { rows: vec![Ribbon::new(blend.take()); rows], places, cursor }
}

/// Labels a stretch of the bar, and returns whether the label fit.
fn label(rows: &mut [Ribbon], cells: &Range<f64>, stretch: &Stretch, name: &str) -> bool {
    let Stretch { size, committed, .. } = stretch;
    let (tone, names, figures) = match stretch.family {
        None if stretch.is_folded => {
            let folded = |words: &str| vec![format!("╱{words:^0$}╱", FOLD_WIDTH - 4)];
            (Tone::Faint, folded("hole"), folded(&size.to_string()))
        }
        None => (Tone::Faint, vec!["hole".into()], vec![size.to_string()]),
        Some(Family::Ranges) => {
            (Tone::Plain, vec![name.into(), "driver".into()], vec![size.to_string()])
        }
        Some(_) => {
            let both = format!("{size} reserved, {committed} committed");
            let sizes = match *committed {
                _ if committed >= size => vec![format!("{size} committed")],
                Bytes::ZERO => vec![both, format!("{size} reserved")],
                _ => vec![both, format!("{committed} of {size}")],
            };
            (Tone::Strong, vec![name.into()], [sizes, vec![size.to_string()]].concat())
        }
    };
    match rows {
        [] => false,
        [only] if stretch.is_folded => only.label(cells.clone(), tone, &figures).is_some(),
        [only] => {
            let with_figures = figures.iter().map(|figure| format!("{} {figure}", names[0]));
            let wordings: Vec<_> = with_figures.chain(names.clone()).collect();
            only.label(cells.clone(), tone, &wordings).is_some()
        }
        [upper, lower, ..] => {
            let is_named = upper.label(cells.clone(), tone, &names).is_some();
            let tone = if tone == Tone::Faint { tone } else { Tone::Plain };
            is_named
                && (lower.label(cells.clone(), tone, &figures).is_some()
                    || stretch.family.is_none())
        }
    }
}

/// Draws a bracket as long as the GPU's memory, such as "└── the GPU, 79.2 GiB ──┘".
fn bracket(ruler: &mut Ribbon, cells: f64, words: &str) {
    let length = (cells.round() as usize).min(ruler.width());
    let padded = format!(" {words} ");
    let bracket = match length {
        _ if length >= padded.width() + 2 => format!("└{padded:─^0$}┘", length - 2),
        2.. => format!("└{}┘ {words}", "─".repeat(length - 2)),
        _ => format!("╵ {words}"),
    };
    ruler.overwrite(0, Ink::Faint, &bracket);
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let account = app.account(moment).addresses;
    let space = small_space(moment.track);
    let stretches = expanse(&app.map.atlas, account.reserved, space.is_some());
    let (reserved, committed) = sums(&stretches);
    let width = usize::from(area.width);
    let rows = usize::from(area.height).saturating_sub(2).max(1);
    let has_fold = stretches.iter().any(|stretch| stretch.is_folded);
    let card = moment.device_total();
    let bounds = [space, account.limit, card].into_iter().flatten();
    let measure = Measure::new(
        bounds.fold(reserved, Bytes::max),
        width - if has_fold { FOLD_WIDTH } else { 0 },
    );
    let figures = match (space, account.limit) {
        (_, Some(limit)) => format!("{reserved} reserved, of a limit of {limit}"),
        (Some(space), _) => format!("{reserved} reserved, of {space}"),
        (None, None) if app.bands().is_none() => format!("{reserved} reserved"),
        (None, None) => format!("{reserved} reserved, {committed} committed"),
    };
    let holes = app.map.atlas.hole_count();
    let folded = match space {
        None if holes > 0 => {
            format!("{} left out", text::count(holes - usize::from(has_fold), "hole"))
        }
        _ => String::new(),
    };
    let inside = canvas.panel(area, "Addresses", &remark([figures, measure.in_words(), folded]));

    let Strip { mut rows, places, cursor } = strip(app, &stretches, measure, width, rows);
    let mut ruler = Ribbon::blank(width);
    let cursor = cursor.filter(|_| app.view == View::Map && !app.map.is_table);
    if let Some(card) = card {
        bracket(&mut ruler, measure.cells(card), &format!("the card, {card}"));
    }
    if let Some(limit) = account.limit {
        let fold = if has_fold { FOLD_WIDTH as f64 } else { 0.0 };
        let column = ((measure.cells(limit) + fold) as usize).min(width - 1);
        if ruler.overwrite(column, Ink::Warning, "↑") {
            ruler.annotate(column, Ink::Warning, "limit");
        }
    }
    for (stretch, cells) in stretches.iter().zip(&places) {
        let name =
            stretch.family.map(|family| family_name(app, moment, family)).unwrap_or_default();
        let is_named = label(&mut rows, cells, stretch, &name);
        let column = (((cells.start + cells.end) / 2.0) as usize).min(width - 1);
        if !is_named && !name.is_empty() {
            let name = if stretch.family == Some(Family::Ranges) { "driver" } else { &name };
            let before = column.checked_sub(name.width() + 1);
            if !before.is_some_and(|at| ruler.overwrite(at, Ink::Faint, &format!(" {name}↑"))) {
                ruler.overwrite(column, Ink::Faint, &format!("↑{name} "));
            }
        }
    }
    if let Some((cursor, row)) = cursor.zip(rows.last_mut()) {
        row.overwrite((cursor as usize).min(width - 1), Ink::Lit, "◆");
    }
    let lines: Vec<_> = rows.iter().chain([&ruler]).map(Ribbon::line).collect();
    canvas.lines(inside, &lines);
}

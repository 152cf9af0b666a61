//! Draws the address map: all reservations as one bar, committed memory as a grid, and both as a
//! table.

pub mod addresses;
pub mod field;
pub mod table;

use std::ops::Range;

use gpumem_analysis::query::atlas::{Atlas, Content, Piece};
use gpumem_analysis::query::sections::Family;
use gpumem_analysis::query::{Band, Bands, Slice};
use gpumem_core::model::{Kind, Object, PoolKind, Symbol};
use gpumem_core::store::Moment;

use super::canvas::Line;
use super::legend;
use super::paint::{Blend, Fill, Shade, Stuff};
use crate::app::{App, View};

/// The width in cells below which a piece gets no alternate shade. A cell can show eighths.
const THINNEST_SHADED: f64 = 1.0 / 8.0;

/// Whether an object is highlighted, because a lesson names it, it has just changed, or it is
/// selected in the tree.
pub(super) fn is_lit(app: &App, object: &Object, moment: Moment) -> bool {
    if app.view == View::Sites {
        return app.chosen_block().is_some_and(|block| block.alive.object.id == object.id);
    }
    let name = moment.track.names.text(object.name);
    app.presentation().lit_names.iter().any(|lit| lit == name)
        || (app.shows_changes() && app.map.changed.contains(&object.id))
}

/// Chooses the colour and shade of each piece of the address layout.
#[derive(Clone, Copy)]
struct Fills<'a> {
    atlas: &'a Atlas,
    bands: Option<&'a Bands>,
}

impl<'a> Fills<'a> {
    fn new(app: &'a App) -> Self {
        Self { atlas: &app.map.atlas, bands: app.bands() }
    }

    #[inline]
    fn stuff(self, piece: &Piece) -> Stuff {
        match (piece.content, piece.block) {
            (Content::Used, Some(block)) => Stuff::of_object(block.kind, block.born, self.bands),
            (Content::Pending, _) => Stuff::Pending,
            (Content::Idle, _) => Stuff::Idle,
            (Content::Reserved, _) => Stuff::Reserved,
            (Content::Hole, _) => Stuff::Free,
            // A process that is watched from outside shows only address ranges, so each kind of
            // range gets a colour.
            (Content::Range, _) if self.bands.is_none() => {
                let sort = self.atlas.root_of(piece).map_or(0, |root| root.object.name.0);
                Stuff::Band(Band::nth(sort as usize))
            }
            (Content::Range, _) => Stuff::Context,
            (Content::Unseen | Content::Used, _) => Stuff::Unknown,
        }
    }

    /// Returns a piece's fill. Adjacent blocks of one owner alternate in shade, as does the idle
    /// memory of adjacent segments. Pieces too thin to show keep the normal shade, so that they add
    /// up.
    #[inline]
    fn of(self, index: usize, cells: &Range<f64>) -> Fill {
        let pieces = self.atlas.pieces();
        let piece = &pieces[index];
        let stuff = self.stuff(piece);
        let is_alike = |other: usize| pieces.get(other).is_some_and(|it| self.stuff(it) == stuff);
        let is_deep = match stuff {
            Stuff::Idle => piece.root.is_some_and(|root| root % 2 == 1),
            _ if cells.end - cells.start < THINNEST_SHADED => false,
            _ => index % 2 == 1 && (is_alike(index - 1) || is_alike(index + 1)),
        };
        stuff.shaded(if is_deep { Shade::Deep } else { Shade::Usual })
    }
}

/// Paints a piece, and returns the cells of its requested size and the cells of its rounding.
#[inline]
fn paint(blend: &mut Blend, piece: &Piece, cells: Range<f64>, fill: Fill) -> [Range<f64>; 2] {
    let asked = piece.block.filter(|block| block.asked < piece.extent.size);
    let share = asked.map(|block| block.asked.share_of(piece.extent.size));
    let edge = share.map_or(cells.end, |share| cells.start + (cells.end - cells.start) * share);
    blend.add(cells.start..edge, fill);
    if share.is_some() {
        blend.add(edge..cells.end, Stuff::Rounding);
    }
    [cells.start..edge, edge..cells.end]
}

fn family_name(app: &App, moment: Moment, family: Family) -> String {
    let track = moment.track;
    let pool_name = |pool: Symbol| match (track.pool_kind(pool), track.names.text(pool)) {
        (Some(PoolKind::Graph), _) => "graphs".into(),
        (_, name) if track.info.covers.has_user_names() => format!("pool {name}"),
        (_, name) => name.into(),
    };
    match family {
        Family::Pool(pool) => pool_name(pool),
        Family::Window(root) => app.name(app.map.atlas.roots()[root].alive()),
        Family::Plain => "no pool".into(),
        Family::Host => "host".into(),
        Family::Ranges => "driver, libraries".into(),
    }
}

/// Returns a legend entry for each owner at the moment, and for each other kind of piece in the
/// map.
pub fn key(app: &App, moment: Moment) -> Vec<Line> {
    let mut entries = Vec::new();
    if let Some(bands) = app.bands() {
        let sums = bands.at(moment.track, moment.position());
        let owners: Vec<_> = Band::all().map(|band| Slice::of_band(band, bands, &sums)).collect();
        entries = legend::entries(owners.iter().filter(|slice| !slice.size.is_zero()));
    }
    let pieces = app.map.atlas.pieces();
    let has = |content| pieces.iter().any(|piece| piece.content == content);
    let has_kind = |kinds: [Kind; 2]| {
        pieces.iter().filter_map(|piece| piece.block).any(|block| kinds.contains(&block.kind))
    };
    let is_rounded = |piece: &Piece| piece.block.is_some_and(|it| it.asked < piece.extent.size);
    let kinds = [
        (has(Content::Idle), Stuff::Idle, "idle"),
        (has(Content::Reserved), Stuff::Reserved, "reserved only"),
        (has(Content::Pending), Stuff::Pending, "free pending"),
        (pieces.iter().any(is_rounded), Stuff::Rounding, "rounding"),
        (has_kind([Kind::Pinned, Kind::Staging]), Stuff::Pinned, "pinned"),
        (has_kind([Kind::Host, Kind::Managed]), Stuff::Host, "host"),
        (has(Content::Unseen), Stuff::Unknown, "blocks not seen"),
    ];
    let present = kinds.into_iter().filter(|&(is_there, ..)| is_there);
    // These have no other legend, so they come first.
    present.map(|(_, stuff, word)| legend::word_entry(stuff, word)).chain(entries).collect()
}

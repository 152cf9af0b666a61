//! The timeline with addresses on its vertical axis. Each allocation is a rectangle on the idle
//! memory of its segment.

use std::cmp::Reverse;
use std::ops::Range;

use gpumem_analysis::query::placement::{Layer, Placement};
use gpumem_core::model::{Bytes, EventId, Extent, FastMap, State};
use gpumem_core::store::Alive;

use super::chart::draw_cursor;
use super::plot::{Plot, Rows};
use super::ticks::GUTTER;
use crate::ui::bar::Measure;
use crate::ui::canvas::{Line, fit, fit_site, piece};
use crate::ui::legend::swatch;
use crate::ui::paint::{Blend, Fill, Patch, Ribbon, Shade, Stuff};
use crate::ui::theme::{Ink, Tone};

/// The width of a size beside a name.
const SIZE_WIDTH: usize = 10;
/// A block less than this many rows high gets no label.
const LEAST_LABELLED: f64 = 1.0;

/// Draws blocks as rectangles of address against time, with their labels and legend.
struct Painter<'a> {
    plot: &'a Plot<'a>,
    placement: &'a Placement<'a>,
    measure: Measure,
    rows: usize,
}

impl Painter<'_> {
    fn cells(&self, extent: Extent) -> Range<f64> {
        self.measure.range(self.placement.heights(extent))
    }

    fn stuff(&self, block: Alive) -> Stuff {
        match block.object.state {
            State::Pending => Stuff::Pending,
            _ => Stuff::of_object(block.object.kind, block.born, self.plot.app.bands()),
        }
    }

    /// Returns a block's fill. The shade must not change during its life, so it depends on its id
    /// instead of its place. Neighbours' ids often differ by an even number, so the parity of all
    /// bits is used.
    fn block_fill(&self, block: Alive) -> Fill {
        let is_deep = !self.plot.moment.track.info.covers.has_user_names()
            && block.object.id.0.count_ones().get() % 2 == 1;
        self.stuff(block).shaded(if is_deep { Shade::Deep } else { Shade::Usual })
    }

    fn column(&self, layer: &Layer, blend: &mut Blend) -> Vec<Patch> {
        let idle = |backing: Extent| {
            let stuff = if layer.unseen.contains(&backing) { Stuff::Unknown } else { Stuff::Idle };
            stuff.shaded(Shade::in_turn(self.placement.segment_number(backing)))
        };
        for &backing in &layer.backing {
            blend.add(self.cells(backing), idle(backing));
        }
        for &block in &layer.blocks {
            let cells = self.cells(block.object.extent());
            if let Some(backing) = layer.under(block.object.address) {
                blend.remove(cells.clone(), idle(backing));
            }
            blend.add(cells, self.block_fill(block));
        }
        blend.take()
    }

    /// Writes each block's name in the middle of its rectangle, if that is large enough.
    fn label(&self, ribbons: &mut [Ribbon], layers: &[Layer]) {
        let mut rectangles = FastMap::<EventId, (Alive, Range<usize>)>::default();
        let least = self.placement.size.scaled(LEAST_LABELLED / self.rows as f64);
        for layer in layers {
            for &block in layer.blocks.iter().filter(|block| block.object.size >= least) {
                rectangles.entry(block.born).or_insert((block, layer.columns.clone())).1.end =
                    layer.columns.end;
            }
        }
        for (block, columns) in rectangles.into_values() {
            let cells = self.cells(block.object.extent());
            let middle = ((cells.start + cells.end) / 2.0) as usize;
            let name = self.plot.app.name(block);
            let size = block.object.requested;
            let wordings = [format!("{name} {size}"), name, size.to_string()];
            if let Some(row) = self.rows.checked_sub(middle + 1) {
                ribbons[row].label(
                    columns.start as f64..columns.end as f64,
                    Tone::Strong,
                    &wordings,
                );
            }
        }
    }

    /// Returns a legend that names, for each row, the largest block whose middle lies in it at the
    /// cursor.
    fn legend(&self, width: usize) -> Vec<Line> {
        let rank = |block: Alive| (block.object.size, Reverse(block.born));
        let mut largest = vec![None::<Alive>; self.rows];
        for block in self.plot.moment.objects().filter(|it| self.placement.shows(it.object)) {
            let cells = self.cells(block.object.extent());
            let middle = ((cells.start + cells.end) / 2.0) as usize;
            if let Some(row) = self.rows.checked_sub(middle + 1).filter(|_| !cells.is_empty())
                && largest[row].is_none_or(|known| rank(known) < rank(block))
            {
                largest[row] = Some(block);
            }
        }
        let line = |block: Alive| {
            let name = fit_site(&self.plot.app.name(block), width.saturating_sub(SIZE_WIDTH + 3));
            vec![
                swatch(self.stuff(block)),
                piece(Ink::Plain, format!(" {name} ")),
                piece(Ink::Faint, format!("{:>SIZE_WIDTH$}", block.object.requested)),
            ]
        };
        largest.into_iter().map(|block| block.map(line).unwrap_or_default()).collect()
    }

    /// The address at a row's lower edge: the first seven of its twelve digits.
    fn gutter(&self, row: usize) -> Line {
        let height = self.placement.size.scaled((self.rows - 1 - row) as f64 / self.rows as f64);
        let address =
            self.placement.address_at(height).filter(|_| (self.rows - 1 - row).is_multiple_of(2));
        let words = address.map(|address| format!("{:07x}…", address.0 >> 20)).unwrap_or_default();
        vec![piece(Ink::Faint, fit(&format!("{words:>0$}", GUTTER - 1), GUTTER))]
    }
}

/// Renders the chart, and returns it with a caption for its scale.
pub fn rows(plot: &Plot, rows: usize, legend_width: usize) -> (Rows, String) {
    let positions: Vec<_> = plot.heights.iter().map(|height| height.peak).collect();
    let placement = Placement::of(plot.moment, &positions);
    if placement.size == Bytes::ZERO {
        let words = vec![piece(Ink::Faint, "Blocks will show here, each at its address.")];
        return (Rows { pictures: vec![words], legend: Vec::new() }, String::new());
    }
    let has_heading = plot.cursor.is_some() || rows > 12;
    let rows = rows.saturating_sub(has_heading.into()).max(1);
    let painter =
        Painter { plot, placement: &placement, measure: Measure::new(placement.size, rows), rows };
    let mut blend = Blend::column(rows);
    let mut columns = Vec::new();
    for layer in &placement.layers {
        columns.extend(std::iter::repeat_n(painter.column(layer, &mut blend), layer.columns.len()));
    }

    let mut ribbons = Ribbon::of_columns(&columns, rows);
    painter.label(&mut ribbons, &placement.layers);
    if let Some(column) = plot.cursor {
        draw_cursor(&mut ribbons, column);
    }

    let mut all = Rows::default();
    if has_heading {
        all.pictures.push(
            [
                vec![piece(Ink::Plain, fit("address", GUTTER))],
                plot.marks(plot.used_in_words()).line(),
            ]
            .concat(),
        );
        let has_unseen = placement.layers.iter().any(|layer| !layer.unseen.is_empty());
        let (stuff, words) =
            if has_unseen { (Stuff::Unknown, " blocks not seen") } else { (Stuff::Idle, " idle") };
        all.legend.push(vec![swatch(stuff), piece(Ink::Faint, words)]);
    }
    let line = |(row, ribbon): (usize, &Ribbon)| [painter.gutter(row), ribbon.line()].concat();
    all.pictures.extend(ribbons.iter().enumerate().map(line));
    all.legend.extend(painter.legend(legend_width));
    let mut scale = format!("1 row = {}", placement.size / rows as u64);
    if placement.stride > 1 {
        scale += &format!(", a moment every {} columns", placement.stride);
    }
    (all, scale)
}

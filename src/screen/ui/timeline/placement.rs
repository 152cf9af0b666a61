//! The timeline with addresses on its vertical axis. Each allocation is a rectangle on the idle
//! memory of its segment.

use std::cmp::Reverse;
use std::ops::Range;

use gpumem_analysis::query::placement::{PlacementOverTime, PlacementSnapshot};
use gpumem_core::model::{Bytes, EventId, Extent, FastMap, ObjectState};
use gpumem_core::store::LiveObject;

use super::chart::draw_cursor;
use super::plot::{TimelineContext, TimelineRows};
use super::ticks::GUTTER;
use crate::ui::bar::CellScale;
use crate::ui::canvas::{StyledLine, StyledText, faint, fit_width, plain};
use crate::ui::legend;
use crate::ui::paint::{CellRow, ChartCell, Fill, FillKind, Rasterizer, Shade};
use crate::ui::theme::{LabelStyle, TextStyle};

/// A block less than this many rows high gets no label.
const LEAST_LABELLED: f64 = 1.0;

/// Draws blocks as rectangles of address against time, with their labels and legend.
struct PlacementPainter<'a> {
    plot: &'a TimelineContext<'a>,
    placement: &'a PlacementOverTime<'a>,
    measure: CellScale,
    rows: usize,
}

impl PlacementPainter<'_> {
    fn cells(&self, extent: Extent) -> Range<f64> {
        self.measure.range(self.placement.heights(extent))
    }

    fn fill_kind(&self, block: LiveObject) -> FillKind {
        match block.object.state {
            ObjectState::Pending => FillKind::Pending,
            _ => FillKind::of_object(block.object.kind, block.born, self.plot.app.bands()),
        }
    }

    /// Returns a block's fill. The shade must not change during its life, so it depends on its id
    /// instead of its place. Neighbours' ids often differ by an even number, so the parity of all
    /// bits is used.
    fn block_fill(&self, block: LiveObject) -> Fill {
        let is_deep = !self.plot.moment.track.info.covers.has_user_names()
            && block.object.id.0.count_ones().get() % 2 == 1;
        self.fill_kind(block).shaded(if is_deep { Shade::Alternate } else { Shade::Normal })
    }

    fn column(&self, layer: &PlacementSnapshot, rasterizer: &mut Rasterizer) -> Vec<ChartCell> {
        let idle = |backing: Extent| {
            let fill_kind =
                if layer.unseen.contains(&backing) { FillKind::Unknown } else { FillKind::Idle };
            fill_kind.shaded(Shade::alternating(self.placement.segment_number(backing)))
        };
        for &backing in &layer.backing {
            rasterizer.add(self.cells(backing), idle(backing));
        }
        for &block in &layer.blocks {
            let cells = self.cells(block.object.extent());
            if let Some(backing) = layer.committed_extent_at(block.object.address) {
                rasterizer.remove(cells.clone(), idle(backing));
            }
            rasterizer.add(cells, self.block_fill(block));
        }
        rasterizer.take()
    }

    /// Writes each block's name in the middle of its rectangle, if that is large enough.
    fn label(&self, cell_rows: &mut [CellRow], layers: &[PlacementSnapshot]) {
        let mut rectangles = FastMap::<EventId, (LiveObject, Range<usize>)>::default();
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
            let labels = [format!("{name} {size}"), name, size.to_string()];
            if let Some(row) = self.rows.checked_sub(middle + 1) {
                let cells = columns.start as f64..columns.end as f64;
                cell_rows[row].label(cells, LabelStyle::Strong, &labels);
            }
        }
    }

    /// Returns a legend that names, for each row, the largest block whose middle lies in it at the
    /// cursor.
    fn legend(&self, width: usize) -> Vec<StyledLine> {
        let rank = |block: LiveObject| (block.object.size, Reverse(block.born));
        let mut largest = vec![None::<LiveObject>; self.rows];
        for block in self.plot.moment.objects().filter(|it| self.placement.shows(it.object)) {
            let cells = self.cells(block.object.extent());
            let middle = ((cells.start + cells.end) / 2.0) as usize;
            if let Some(row) = self.rows.checked_sub(middle + 1).filter(|_| !cells.is_empty())
                && largest[row].is_none_or(|known| rank(known) < rank(block))
            {
                largest[row] = Some(block);
            }
        }
        let line = |block: LiveObject| {
            let name = self.plot.app.name(block);
            legend::row(
                self.fill_kind(block),
                &name,
                block.object.requested,
                TextStyle::Faint,
                width,
            )
        };
        largest.into_iter().map(|block| block.map(line).unwrap_or_default()).collect()
    }

    /// The address at a row's lower edge: the first seven of its twelve digits.
    fn gutter(&self, row: usize) -> StyledText {
        let height = self.placement.size.scaled((self.rows - 1 - row) as f64 / self.rows as f64);
        let address =
            self.placement.address_at(height).filter(|_| (self.rows - 1 - row).is_multiple_of(2));
        let words = address.map(|address| format!("{:07x}…", address.0 >> 20)).unwrap_or_default();
        faint(fit_width(&format!("{words:>0$}", GUTTER - 1), GUTTER))
    }
}

/// Renders the chart, and returns it with a caption for its scale.
pub fn rows(plot: &TimelineContext, rows: usize, legend_width: usize) -> (TimelineRows, String) {
    let positions: Vec<_> = plot.heights.iter().map(|height| height.peak).collect();
    let placement = PlacementOverTime::of(plot.moment, &positions);
    if placement.size == Bytes::ZERO {
        let words = vec![faint("Blocks will show here, each at its address.")];
        return (TimelineRows { charts: vec![words], legend: Vec::new() }, String::new());
    }
    let has_heading = plot.cursor.is_some() || rows > 12;
    let rows = rows.saturating_sub(has_heading.into()).max(1);
    let measure = CellScale::new(placement.size, rows);
    let painter = PlacementPainter { plot, placement: &placement, measure, rows };
    let mut rasterizer = Rasterizer::column(rows);
    let mut columns = Vec::new();
    for layer in &placement.snapshots {
        let column = painter.column(layer, &mut rasterizer);
        columns.extend(std::iter::repeat_n(column, layer.columns.len()));
    }

    let mut cell_rows = CellRow::of_columns(&columns, rows);
    painter.label(&mut cell_rows, &placement.snapshots);
    draw_cursor(&mut cell_rows, plot.cursor);

    let mut all = TimelineRows::default();
    if has_heading {
        all.charts.push(plot.marks(plot.used_label()).after(plain(fit_width("address", GUTTER))));
        let has_unseen = placement.snapshots.iter().any(|layer| !layer.unseen.is_empty());
        all.legend.push(match has_unseen {
            true => legend::word_entry(FillKind::Unknown, "blocks not seen"),
            false => legend::word_entry(FillKind::Idle, "idle"),
        });
    }
    let line = |(row, cell_row): (usize, &CellRow)| cell_row.after(painter.gutter(row));
    all.charts.extend(cell_rows.iter().enumerate().map(line));
    all.legend.extend(painter.legend(legend_width));
    let mut scale = format!("1 row = {}", placement.size / rows as u64);
    if placement.stride > 1 {
        scale += &format!(", a moment every {} columns", placement.stride);
    }
    (all, scale)
}

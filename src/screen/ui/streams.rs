//! Draws each CUDA stream as a queue: its kernels, scaled by their remaining time, and the frees
//! that wait behind them.

use std::time::Duration;

use gpumem_analysis::query::{PendingWork, StreamQueue, queues};
use gpumem_core::model::format_duration;
use gpumem_core::store::Moment;
use ratatui::layout::Rect;

use super::canvas::{Canvas, StyledLine, faint, fit_width, plain};
use super::paint::{CellRow, FillKind, Shade};
use super::theme::LabelStyle;
use crate::app::App;

const NAME_WIDTH: usize = 11;
/// The kernels of the longest queue take this share of the width, and the frees have the rest.
const KERNELS_SHARE: f64 = 0.45;

fn line(app: &App, queue: &StreamQueue, longest: Duration, width: usize) -> StyledLine {
    let mut line = vec![plain(fit_width(&queue.name, NAME_WIDTH - 2)), faint("◂ ")];
    if queue.work.is_empty() {
        line.push(faint("empty"));
    }
    for (number, work) in queue.work.iter().enumerate().take(width) {
        let (fill_kind, cells, labels) = match work {
            PendingWork::Kernel { left, .. } => {
                let cells = left.div_duration_f64(longest) * KERNELS_SHARE * width as f64;
                let left = format_duration(*left);
                (FillKind::Kernel, cells, vec![format!("kernel, {left} to run"), left])
            }
            PendingWork::Free(block) => {
                let words = format!("free {} {}", app.name(*block), block.object.size);
                (FillKind::Pending, words.chars().count() as f64 + 2.0, vec![words])
            }
        };
        let fill = fill_kind.shaded(Shade::alternating(number));
        let mut cell_row = CellRow::filled(cells.ceil() as usize + 1, cells, fill);
        cell_row.label(0.0..cells, LabelStyle::Strong, &labels);
        line.extend(cell_row.line());
    }
    line
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let mut queues = queues(moment);
    let rows = usize::from(area.height).saturating_sub(1);
    let remark = match queues.len().saturating_sub(rows) {
        0 => "the GPU takes work from the left".into(),
        hidden => format!("{hidden} more"),
    };
    let inside = canvas.panel(area, "Streams", &remark);
    if queues.is_empty() {
        return canvas.note(inside, "Nothing waits on any stream.");
    }
    if queues.len() > rows {
        queues.sort_by_key(|queue| queue.work.is_empty());
    }
    let longest = queues.iter().map(StreamQueue::time_left).max().unwrap_or_default();
    let width = usize::from(inside.width).saturating_sub(NAME_WIDTH);
    let lines: Vec<_> =
        queues.iter().take(rows).map(|queue| line(app, queue, longest, width)).collect();
    canvas.lines(inside, &lines);
}

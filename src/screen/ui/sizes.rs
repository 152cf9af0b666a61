//! A histogram of blocks and idle pieces by size.

use gpumem_analysis::query::{SizeClass, size_classes, used_slices};
use gpumem_core::model::{UsageCategory, text};
use ratatui::layout::Rect;

use super::bar::{self, CellScale, plain_slice};
use super::canvas::{Canvas, faint, plain};
use crate::app::App;

/// The width of a size class's label, such as "up to 256 MiB".
const CLASS_WIDTH: usize = 14;
const COUNTS_WIDTH: usize = 31;

pub fn classes(app: &App) -> Vec<SizeClass> {
    app.bands().map(|bands| size_classes(&app.map.layout, bands)).unwrap_or_default()
}

pub fn draw(canvas: &mut Canvas, area: Rect) {
    let app = canvas.app;
    let classes = classes(app);
    let width = usize::from(area.width).saturating_sub(CLASS_WIDTH + COUNTS_WIDTH).max(1);
    let scale = classes.iter().map(SizeClass::total).max().unwrap_or_default();
    let cell_scale = CellScale::new(scale, width);
    let remark = if classes.is_empty() { String::new() } else { cell_scale.caption() };
    let inside = canvas.panel(area, "Blocks and idle pieces by size", &remark);
    let Some(bands) = app.bands().filter(|_| !classes.is_empty()) else {
        return canvas.note(inside, "There are none at this moment.");
    };
    // The largest matter most, so they come first.
    for (row, class) in classes.iter().rev().enumerate() {
        let mut slices = used_slices(class.used, bands, &class.owners);
        slices.push(plain_slice(UsageCategory::Idle, "idle", class.idle));
        let up_to = format!("up to {}", class.up_to.brief());
        let blocks = text::count(class.blocks, "block");
        let counts = format!("{blocks:>13}{:>18}", text::count(class.idle_pieces, "idle piece"));
        let mut line = vec![plain(format!("{up_to:<CLASS_WIDTH$}"))];
        line.extend(bar::lines(&slices, scale, width, 1).concat());
        line.push(faint(counts));
        canvas.line(inside, row, &line);
    }
}

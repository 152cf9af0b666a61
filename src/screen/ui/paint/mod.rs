//! Turns amounts into terminal cells: their fills, the edges between them, and their labels.

mod cell_row;
mod fill;
mod palette;
mod rasterizer;

pub use cell_row::CellRow;
pub use fill::{Fill, FillClass, FillKind, Shade};
pub use palette::{PaletteColour, hue, hues, text_hue};
pub use rasterizer::{ChartCell, Rasterizer};

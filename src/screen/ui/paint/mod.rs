//! Turns amounts into terminal cells: their fills, the edges between them, and their labels.

mod blend;
mod fill;
mod palette;
mod ribbon;

pub use blend::{Blend, Patch};
pub use fill::{Class, Fill, Shade, Stuff};
pub use palette::{Hue, hue, hues, text_hue};
pub use ribbon::Ribbon;

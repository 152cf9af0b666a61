//! Turns amounts into cells: what they are filled with, where their edges fall, and labels on them.

mod blend;
mod fill;
mod palette;
mod ribbon;

pub use blend::{Blend, Patch};
pub use fill::{Class, Fill, Shade, Stuff};
pub use palette::{Hue, hue, hues, text_hue};
pub use ribbon::Ribbon;

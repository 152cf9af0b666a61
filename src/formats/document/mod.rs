//! A renderer-independent layout for reports and comparisons.
//!
//! Plain text, Markdown and the screen all render the same blocks, so they show the same content in
//! the same order.

mod block;
mod comparison;
mod markdown;
mod report;
mod table;
mod text;
mod tone;

pub use self::block::{DocBlock, DocParagraph};
pub use self::comparison::of_comparison;
pub use self::markdown::markdown;
pub use self::report::{of_findings, of_report, of_verdict};
pub use self::table::{DocRow, DocTable};
pub use self::tone::Tone;

//! An answer laid out once, as blocks that say what they mean. Text for a terminal, Markdown and
//! the screen's cells are renderings of those blocks, so all have the same content in one order.

mod block;
mod comparison;
mod markdown;
mod report;
mod table;
mod text;
mod tone;

pub use self::block::{Block, Paragraph};
pub use self::comparison::of_comparison;
pub use self::markdown::markdown;
pub use self::report::{ADVICE_HEADING, of_findings, of_report, of_verdict};
pub use self::table::{Row, Table};
pub use self::tone::Tone;

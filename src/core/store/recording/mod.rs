//! Recordings. assets/manual/formats.md describes their layout.

mod abridge;
mod budget;
mod in_place;
mod input;
mod layout;
mod loader;
mod plan;
mod reader;
mod remarks;
mod summarizer;
mod summary;
mod v1;
mod v2;
mod whole;
mod writer;

pub use super::track::StoredAt;
pub use budget::Budget;
pub use in_place::{catch_up, read_in_place};
pub use layout::MAGIC;
pub use reader::Reader;
pub use whole::read;
pub use writer::Writer;

#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

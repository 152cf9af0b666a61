//! Writes and reads recordings, whose layout assets/manual/formats.md describes.
//!
//! A recording is a series of frames, each of which holds records. Its events are divided into
//! stretches, each of which ends in a round of checkpoints, one for each track that changed. With
//! the checkpoints and the summaries of each stretch, a reader can skip a stretch. `whole` reads a
//! file from start to end, and `in_place` reads only the parts of a long one that it keeps.

mod abridge;
mod budget;
mod faults;
mod in_place;
mod input;
mod layout;
mod loader;
mod plan;
mod reader;
mod summarizer;
mod summary;
mod v1;
mod v2;
mod whole;
mod writer;

pub use super::track::StoredAt;
pub use budget::EventBudget;
pub use in_place::{Detail, catch_up, read_in_place};
pub use layout::MAGIC;
pub use reader::Reader;
pub use whole::read;
pub use writer::Writer;

#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

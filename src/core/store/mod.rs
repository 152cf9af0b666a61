//! Keeps events, and gives them back by range or as the state at a position.

mod baseline;
mod breaks;
mod history;
mod journal;
mod levels;
mod mirror;
mod moment;
mod numbering;
pub mod recording;
mod series;
mod stacks;
mod tallies;
mod thinning;
mod track;

pub use history::History;
pub use journal::Journal;
pub use mirror::Mirror;
pub use moment::{Alive, Moment};
pub use track::Track;

#[cfg(test)]
pub mod tests;

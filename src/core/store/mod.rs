//! Keeps events, and gives them back by range or as the state at a position.
//!
//! Outside this module an event has one address, its `EventId`. Inside, a track keeps dense slots,
//! which `pages` translates. `retention` chooses which events of a long track stay in memory.

mod breaks;
mod checkpoint;
mod event_map;
mod eviction;
mod history;
mod journal;
mod levels;
mod live_set;
mod mirror;
mod moment;
mod pages;
pub mod recording;
mod retention;
mod series;
mod stacks;
mod tallies;
mod track;

pub use event_map::EventMap;
pub use history::History;
pub use journal::Journal;
pub use live_set::LiveSet;
pub use mirror::Mirror;
pub use moment::Moment;
pub use track::{Alive, Revision, Track};

#[cfg(test)]
pub mod tests;

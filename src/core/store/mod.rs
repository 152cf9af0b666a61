//! Stores events, and returns them by range or as the state at a position.
//!
//! Outside this module an event has one address, its `EventId`. Inside, a track keeps the events
//! that are in memory (resident) in a vector, whose indexes are called slots, and `pages`
//! translates between the two.
//!
//! A long track evicts most of its events, and `retention` chooses which stay. Evicted events are
//! replaced by pages, which summarise them, and then by a baseline, which is a list of events that
//! restates everything that they changed.

mod checkpoint;
mod differ;
mod event_map;
mod eviction;
mod history;
mod journal;
mod levels;
mod live_set;
mod moment;
mod pages;
pub mod recording;
mod retention;
mod running_totals;
mod series;
mod stacks;
mod track;
mod unknown_ranges;

pub use differ::ObjectDiffer;
pub use event_map::EventMap;
pub use history::History;
pub use journal::Journal;
pub use live_set::LiveSet;
pub use moment::Moment;
pub use track::low_points::LowPoints;
pub use track::{LiveObject, Revision, Track, Versions};

#[cfg(test)]
pub mod tests;

//! Queries over a recorded history: who holds which memory, at one moment or over time. The screen,
//! the text output and the exports render these results and compute none themselves.

mod account;
pub mod align;
pub mod atlas;
mod bands;
pub mod compare;
mod contents;
mod effects;
pub mod expanse;
pub mod field;
mod figures;
mod frames;
mod gains;
mod habits;
mod held;
mod holders;
mod index;
pub mod lanes;
mod lifetimes;
mod neighbours;
mod outside;
mod owner;
pub mod placement;
mod queues;
mod ranked;
mod reservations;
pub mod sections;
mod segments;
pub mod series;
mod site;
mod size_classes;
mod slices;
mod study;
mod tenants;
mod training;
pub mod tree;
mod trend;

pub use account::{account, account_at_refusal};
pub use bands::{BANDS, Band, Bands, stacked_roles};
pub use contents::Contents;
pub use effects::{WindowChange, effects, window_change};
pub use figures::{figures, framework_pool, track_figures};
pub use frames::{Code, Place, places};
pub use gains::gains;
pub use habits::{Habits, Purpose, purpose};
pub(crate) use holders::Ranking;
pub use holders::{Holder, holders, largest_blocks};
pub use index::{Delta, Index};
pub use lifetimes::{Life, lifetimes};
pub use neighbours::{Neighbour, named_neighbours, neighbours, simulated_gpu};
pub use outside::attributed;
pub use owner::{Grouping, Key};
pub use queues::{Queue, Work, queues};
pub use reservations::reservations;
pub(crate) use segments::SegmentIndex;
pub use series::fullest_position;
pub use site::{Site, Whence};
pub use size_classes::{SizeClass, size_classes};
pub use slices::{Holding, Slice, name_rounding, slices, used_slices};
pub use study::Study;
pub use tenants::{Absentee, Tenants, fullest_in, same_gpu};
pub use trend::{Trend, trend};

#[cfg(test)]
mod tests;

//! The inputs of the allocation tree: the moments that it shows, and its display options.

use std::collections::BTreeSet;

use gpumem_core::model::EventId;
use gpumem_core::store::Moment;

use crate::query::neighbours::Neighbour;
use crate::query::owner::{Grouping, Key};
use crate::query::study::Study;

/// A moment that the allocation tree shows, either the cursor or the mark that it is compared with,
/// and the data needed to describe its blocks.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// The index of the moment's track in the history.
    pub run: usize,
    pub moment: Moment<'a>,
    pub study: &'a Study,
    /// The other processes on the GPU. Each gets a top-level row.
    pub neighbours: &'a [Neighbour],
}

/// Identifies a block across tracks, by its track and the event that allocated it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    pub run: usize,
    pub born: EventId,
}

/// The key by which sibling rows of the allocation tree are sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    #[default]
    Size,
    Count,
    Age,
    Name,
}

/// Which stack frames the allocation tree shows between an owner and its blocks, and in which
/// order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum Frames {
    #[default]
    #[strum(to_string = "caller first")]
    CallerFirst,
    #[strum(to_string = "callee first")]
    CalleeFirst,
    #[strum(to_string = "sites only")]
    SiteOnly,
}

/// The user's options for the allocation tree: grouping, frames, sort order, search and expanded
/// rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub grouping: Grouping,
    pub frames: Frames,
    pub order: Order,
    /// Only blocks with this text in their owner, name or stack are shown. Empty text matches all.
    pub search: String,
    /// The rows that the user has expanded, or collapsed if they start expanded.
    pub toggled: BTreeSet<Key>,
}

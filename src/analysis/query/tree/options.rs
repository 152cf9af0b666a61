//! The inputs of the allocation tree: the moments that it shows, and its display options.

use std::collections::BTreeSet;

use gpumem_core::model::EventId;
use gpumem_core::store::Moment;

use crate::query::other_processes::OtherProcess;
use crate::query::owner::{Grouping, OwnerKey};
use crate::query::track_analysis::TrackAnalysis;

/// A moment that the allocation tree shows, either the cursor or the mark that it is compared with,
/// and the data needed to describe its blocks.
#[derive(Clone, Copy)]
pub struct TreeMoment<'a> {
    /// The index of the moment's track in the history.
    pub track: usize,
    pub moment: Moment<'a>,
    pub analysis: &'a TrackAnalysis,
    /// The other processes on the GPU. Each gets a top-level row.
    pub other_processes: &'a [OtherProcess],
}

/// Identifies a block across processes and GPUs, by its `Track` and the event that allocated it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TreeBlockId {
    pub track: usize,
    pub born: EventId,
}

/// The key by which sibling rows of the allocation tree are sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum TreeOrder {
    #[default]
    Size,
    Count,
    Age,
    Name,
}

/// Which stack frames the allocation tree shows between a top-level row and its blocks, and in
/// which order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum FrameOrder {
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
pub struct TreeOptions {
    pub grouping: Grouping,
    pub frames: FrameOrder,
    pub order: TreeOrder,
    /// Only blocks with this text in their owner, name or stack are shown. Empty text matches all.
    pub search: String,
    /// The rows that the user has expanded, or collapsed if they start expanded.
    pub toggled: BTreeSet<OwnerKey>,
}

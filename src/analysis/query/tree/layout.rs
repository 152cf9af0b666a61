//! What a tree is asked to show, and how it is arranged.

use std::collections::BTreeSet;

use gpumem_core::model::EventId;
use gpumem_core::store::Moment;

use crate::query::neighbours::Neighbour;
use crate::query::owner::{Grouping, Key};
use crate::query::study::Study;

/// One of the moments that a tree shows.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// The number of the moment's track.
    pub run: usize,
    pub moment: Moment<'a>,
    pub study: &'a Study,
    /// Each gets a row beside this process's.
    pub neighbours: &'a [Neighbour],
}

/// A block, by its track and the event that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    pub run: usize,
    pub born: EventId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    #[default]
    Size,
    Count,
    Age,
    Name,
}

/// Which of a block's frames lie between it and its owner.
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub grouping: Grouping,
    pub frames: Frames,
    pub order: Order,
    /// Only blocks with this text in their owner, name or stack; all, if it is empty.
    pub search: String,
    /// The rows that the user has opened, or closed if they begin open.
    pub toggled: BTreeSet<Key>,
}

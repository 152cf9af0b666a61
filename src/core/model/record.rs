//! The one stream that every source writes.

use super::{
    Annotation, Census, Event, Exit, ObjectId, Origin, PoolKind, Sample, StackNode, Symbol, Totals,
    TrackInfo,
};

/// What sources send and recordings store.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub track: u32,
    pub entry: Entry,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// Opens the next track, or revises an open one.
    Info(Box<TrackInfo>),
    /// Defines the track's next symbol.
    Symbol(Box<str>),
    /// Defines the track's next stack.
    Stack(StackNode),
    /// Defines the track's next origin.
    Origin(Origin),
    Event(Event),
    /// All that is known about an object so far. It replaces any earlier annotation of it.
    Annotation(ObjectId, Box<Annotation>),
    /// So many of the events before this are only outlined, and these are the counts with them.
    Thinned(u64, Box<Counts>),
    Sample(Box<Sample>),
    /// This and the following belong to no track.
    Census(Box<Census>),
    /// What a traced program wrote to its terminal.
    Output(Vec<u8>),
    /// A traced program ended.
    Exit(Exit),
}

/// What a track has added up so far, and its live objects cannot give back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub lost: u64,
    pub gaps: u64,
    pub pools: Vec<PoolCount>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolCount {
    /// The empty name stands for the objects in no pool.
    pub name: Symbol,
    pub kind: Option<PoolKind>,
    pub allocations: u64,
    pub peak: Totals,
}

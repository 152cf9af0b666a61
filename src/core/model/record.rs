//! The stream of records that every source writes, and from which a history is built.

use super::{
    Annotation, Event, GpuInventory, ObjectId, Origin, PoolKind, ProcessExit, ProgramStop,
    RecordedSource, Sample, StackNode, Symbol, Totals, TrackInfo,
};

/// One message that a source of data sends and a recording stores, with the number of the `Track`
/// (one process on one GPU) that it belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub track: u32,
    pub entry: RecordEntry,
}

/// The contents of a `Record`: an event, a sample of memory usage, a newly interned name, or
/// metadata about the process and its GPU.
#[derive(Clone, Debug, PartialEq)]
pub enum RecordEntry {
    /// Opens the next track, or revises an open one.
    Info(Box<TrackInfo>),
    /// Defines the track's next symbol.
    Symbol(Box<str>),
    /// Defines the track's next stack.
    Stack(StackNode),
    /// Defines the track's next origin.
    Origin(Origin),
    /// Describes a file that the track's stacks name.
    Source(Box<RecordedSource>),
    Event(Event),
    /// All that is known about an object so far. It replaces any earlier annotation of it.
    Annotation(ObjectId, Box<Annotation>),
    /// The number of earlier events that survive only in evicted pages, and the counters with those
    /// events included.
    Evicted(u64, Box<TrackCounters>),
    Sample(Box<Sample>),
    /// The machine's GPUs and processes. This variant and those after it belong to no track.
    Inventory(Box<GpuInventory>),
    /// What a traced program wrote to its terminal.
    Output(Vec<u8>),
    /// A traced program ended.
    Exit(ProcessExit),
    /// A traced program waits for the debugger, or with `None` runs on.
    Stop(Option<Box<ProgramStop>>),
}

/// The cumulative counters of one process on one GPU, such as lost events, which cannot be
/// recomputed from its live allocations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrackCounters {
    /// How many events are known to have been lost.
    pub lost: u64,
    /// At how many places events were lost.
    pub gaps: u64,
    pub pools: Vec<PoolCounters>,
}

/// One pool's cumulative counters: how many allocations it has served, and its peak totals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolCounters {
    /// The empty name stands for the objects in no pool.
    pub name: Symbol,
    pub kind: Option<PoolKind>,
    pub allocations: u64,
    pub peak: Totals,
}

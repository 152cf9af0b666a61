//! The plain data types that every source produces and every consumer reads. Nothing here does I/O.

mod account;
mod annotation;
mod census;
mod coverage;
mod ending;
mod event;
mod event_id;
mod extent;
mod fit;
mod framework;
mod names;
mod object;
pub mod parallel;
pub mod pasted;
mod pool;
mod ranks;
mod reading;
mod record;
mod refusal;
mod report;
mod reserving;
mod size_parsing;
mod span;
mod stage;
pub mod text;
mod torch_settings;
mod track_info;
mod units;
mod verdict;
mod what_if;
mod xla_settings;

pub use account::{
    Account, AddressAccount, Bound, CardAccount, Gap, Gaps, Gauge, HostAccount, Obstacle, Part,
    Share, apportion,
};
pub use annotation::{Annotation, Role};
pub use census::{Census, Gpu, GpuProcess};
pub use coverage::{Addresses, Coverage, Refusals, Timing};
pub use ending::{Ending, Exit};
pub use event::{Change, Direction, Event, Outcome, Queued, Step, Transfer, Verb};
pub use event_id::EventId;
pub use extent::{Extent, coalesce, holes, subtract};
pub use fit::{Alternative, Estimate, Fit, Grower, Point, Prediction, Verification};
pub use framework::{ConfVariable, Expandable, Framework, Tuning};
pub use names::{Frame, Language, Names, Origin, OriginId, StackId, StackNode, Symbol};
pub use object::{Kind, Object, ObjectId, State, Totals};
pub use pool::{Pool, PoolKind};
pub use ranks::{Rank, RankColumn, RankFailure, Ranks};
pub use reading::{LARGEST_CONTEXT, Limiter, ProcessLimit, Reading, Sample, USUAL_CONTEXT};
pub use record::{Counts, Entry, PoolCount, Record};
pub use refusal::{
    AllocatorState, Basis, Circumstances, Limit, Occasion, Refusal, Remedy, Resource, Temporary,
};
pub use report::{
    Figures, Holdings, HostFigures, Keeper, LargeBlock, Report, Reservation, RoleFigures, Table,
    TableRow,
};
pub use reserving::{ADDRESS_STEP, WINDOW_FACTOR};
pub use size_parsing::SizeError;
pub use span::{Outline, Span};
pub use stage::{Phase, Stage};
pub use torch_settings::{ConfError, TorchSettings};
pub use track_info::{Provenance, Source, TrackInfo};
pub use units::{Address, Bytes, GIB, KIB, MIB, Time, format_duration, format_rate};
pub use verdict::{
    Cause, Evidence, FailureCount, Finding, FindingKind, MemoryKind, Topic, Verdict,
};
pub use what_if::{Answer, Cure, Trial, Variant};
pub use xla_settings::{FractionVariable, NotAnXlaFraction, XlaFraction, XlaSettings};

/// A hash map with a fast, non-cryptographic hasher.
pub type FastMap<K, V> = foldhash::HashMap<K, V>;

#[cfg(test)]
mod tests;

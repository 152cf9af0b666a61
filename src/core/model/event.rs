//! Events hold evidence, never verdicts, so that old recordings get better rules.

use std::time::Duration;

use serde::Serialize;

use super::{Address, Bytes, Object, ObjectId, Outline, Pool, Reading, Refusal, Symbol, Time};

/// Its process, device and provenance are those of its track.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: Time,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// A new object, or a new version of a live one.
    Put(Object),
    Remove(ObjectId),
    Pool(Box<Pool>),
    PoolGone(Symbol),
    Transfer(Transfer),
    Refusal(Box<Refusal>),
    /// A command ended. Its other events come before this one.
    Step(Box<Step>),
    /// Events were lost here; the count is not always known.
    Gap(Option<u64>),
    /// The next so many events describe what existed before the track begins.
    Baseline(u32),
    /// Stands for an evicted page in a stream of records. A track never gives one out as an event.
    Outline(Box<Outline>),
}

impl Change {
    /// The out-of-memory error that this is, unless it succeeded on retry.
    pub fn failure(&self) -> Option<&Refusal> {
        match self {
            Self::Refusal(refusal) if !refusal.recovered => Some(refusal),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    ToDevice,
    ToHost,
    OnDevice,
    OnHost,
    Unknown,
}

impl Direction {
    pub fn label(self) -> &'static str {
        match self {
            Self::ToDevice => "host → device",
            Self::ToHost => "device → host",
            Self::OnDevice => "device → device",
            Self::OnHost => "host → host",
            Self::Unknown => "direction unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub direction: Direction,
    pub size: Bytes,
    /// Unknown for an asynchronous copy, whose call returns before it ends.
    pub duration: Option<Duration>,
}

impl Transfer {
    pub fn gigabytes_per_second(&self) -> Option<f64> {
        let duration = self.duration.filter(|duration| !duration.is_zero())?;
        // A byte a nanosecond is a gigabyte a second.
        Some(self.size.0 as f64 / duration.as_nanos() as f64)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Ok,
    Skipped,
    /// By one of the tool's guards.
    Refused,
    /// An `expect` that did not hold.
    Failed,
    /// The driver's name for the error.
    Error(String),
}

impl Outcome {
    pub fn word(&self) -> &str {
        match self {
            Self::Ok => "ok",
            Self::Skipped => "skipped",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Error(name) => name,
        }
    }
}

/// What sort of step it is: one for each command of the script language, and three more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    /// The first step of a session.
    Start,
    Init,
    Context,
    Alloc,
    Free,
    Pool,
    Trim,
    Destroy,
    Stream,
    Busy,
    Sync,
    Wait,
    Graph,
    Launch,
    Reserve,
    Map,
    Unmap,
    Host,
    Touch,
    Pin,
    Unpin,
    Managed,
    Copy,
    Other,
    Limit,
    Restart,
    Expect,
    /// The worker died between two commands.
    #[strum(to_string = "died")]
    WorkerDied,
    /// A recording holds a command that this release does not have.
    #[default]
    Unknown,
}

/// What a step left waiting on a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Queued {
    Kernel { stream: u16, length: Duration, ends: Time },
    Free { stream: u16, block: ObjectId },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    pub verb: Verb,
    /// As it was written.
    pub command: String,
    /// The driver calls that it made.
    pub calls: String,
    pub outcome: Outcome,
    pub duration: Duration,
    pub address: Option<Address>,
    pub note: String,
    /// Refused at a ceiling that the tool imposes, not by the driver.
    pub imposed: bool,
    pub reading: Reading,
    pub queued: Option<Queued>,
}

impl Step {
    pub fn is_expectation(&self) -> bool {
        self.verb == Verb::Expect
    }

    /// The first step of a run, which only reads the fresh process.
    pub fn is_opening(&self) -> bool {
        matches!(self.verb, Verb::Start | Verb::Restart)
    }
}

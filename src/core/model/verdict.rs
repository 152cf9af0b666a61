//! The conclusions of diagnosis: verdicts on OOMs, and findings such as leaks. They are derived on
//! reading and never stored.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::{Bytes, Reason};

/// The root cause that is diagnosed for an OOM. `None` means that there was no OOM.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    IntoStaticStr,
    VariantArray,
    Serialize,
    Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum OomCause {
    OversizedRequest,
    DeviceFull,
    OtherProcess,
    Fragmentation,
    AllocatorLimit,
    AddressSpace,
    PinnedHost,
    HostMemory,
    Undetermined,
    #[default]
    None,
}

impl OomCause {
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.as_array().expect("same length");

    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// What a sentence of evidence for an OOM's cause is about, so that a view can omit what it already
/// shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvidenceTopic {
    /// The comparison that failed.
    Shortfall,
    /// The breakdown of the GPU's memory, which an `OomGauge` also shows.
    Gpu,
    /// Who held the memory, which a report's tables also show.
    Holders,
    Detail,
}

/// One sentence of evidence for an OOM's cause. In JSON it is its text alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Evidence {
    pub text: String,
    #[serde(skip)]
    pub topic: EvidenceTopic,
}

impl From<String> for Evidence {
    fn from(text: String) -> Self {
        Self { text, topic: EvidenceTopic::Detail }
    }
}

impl From<&str> for Evidence {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// The diagnosis of one OOM: its cause, the evidence for that, and advice.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Verdict {
    pub cause: OomCause,
    pub requested_bytes: Option<Bytes>,
    /// How many more bytes the request needed than were available.
    pub shortfall_bytes: Option<Bytes>,
    /// The cause is deduced from what the evidence leaves out.
    pub inferred: bool,
    pub summary: String,
    /// Why the GPU was full, the most important first. `advice` follows their order.
    pub reasons: Vec<Reason>,
    pub evidence: Vec<Evidence>,
    pub advice: Vec<String>,
    /// Warnings that the error message's own advice would not help.
    pub warnings: Vec<String>,
    /// The causes that an undetermined verdict leaves open.
    pub possible: Vec<OomCause>,
}

impl Verdict {
    pub fn new(cause: OomCause, summary: String) -> Self {
        Self { cause, summary, ..Self::default() }
    }

    pub fn add_evidence(&mut self, facts: impl IntoIterator<Item: Into<Evidence>>) {
        self.evidence.extend(facts.into_iter().map(Into::into));
    }

    /// Returns the reason that heads the report on an OOM. There is none if the first reason is the
    /// cause itself, as fragmentation is.
    pub fn leading_reason(&self) -> Option<&Reason> {
        let first = self.reasons.first().filter(|_| self.cause != OomCause::None)?;
        (first.is_notable && first.summary != self.summary).then_some(first)
    }

    /// Whether one of the reasons already states this finding.
    pub fn has_reason_for(&self, finding: &Finding) -> bool {
        self.reasons.iter().any(|reason| reason.is_notable && reason.summary == finding.summary)
    }

    /// Returns the cause as a heading, such as "device-full (inferred)".
    pub fn heading(&self) -> String {
        format!("{}{}", self.cause.word(), if self.inferred { " (inferred)" } else { "" })
    }

    /// Returns the causes that remain possible as a comma-separated list, if there are any.
    pub fn still_possible(&self) -> Option<String> {
        let words: Vec<_> = self.possible.iter().map(|cause| cause.word()).collect();
        (!words.is_empty()).then(|| words.join(", "))
    }
}

/// The pattern of memory use over time that a `Finding` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FindingKind {
    /// Memory use keeps rising, as with a leak.
    Growth,
    /// Memory use rose, levelled off and stayed there.
    Plateau,
}

/// The kind of memory that a `Finding` is about: device, pinned or host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryKind {
    Device,
    Pinned,
    Host,
}

/// A leak or a lasting rise in a program's memory use, which is reported whether or not there was
/// an OOM.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub memory: MemoryKind,
    pub bytes: Bytes,
    pub site: Option<String>,
    pub summary: String,
    /// The growth in each iteration, if iterations can be detected.
    pub bytes_per_iteration: Option<Bytes>,
    /// How many iterations remain until the memory is full, at this rate.
    pub iterations_left: Option<u64>,
    pub seconds_left: Option<u64>,
    pub advice: Option<String>,
}

impl Finding {
    pub fn new(kind: FindingKind, memory: MemoryKind, bytes: Bytes, summary: String) -> Self {
        Self {
            kind,
            memory,
            bytes,
            site: None,
            summary,
            bytes_per_iteration: None,
            iterations_left: None,
            seconds_left: None,
            advice: None,
        }
    }
}

/// The number of OOMs that had the same cause and request size.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FailureCount {
    pub cause: OomCause,
    pub requested_bytes: Option<Bytes>,
    pub count: u64,
    /// The program went on working, or exited successfully.
    pub survived: bool,
    pub track: Option<String>,
}

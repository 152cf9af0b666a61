//! What diagnosis concludes. Derived on reading, and never stored.

use serde::Serialize;
use strum::{Display, EnumCount, IntoStaticStr, VariantArray};

use super::Bytes;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, EnumCount, IntoStaticStr, VariantArray, Serialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    OversizedRequest,
    DeviceFull,
    OtherProcess,
    Fragmentation,
    AllocatorLimit,
    AddressSpace,
    PinnedHost,
    HostMemory,
    Undetermined,
    None,
}

impl Cause {
    pub const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().expect("COUNT counts them");

    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// What a piece of evidence is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The comparison that failed.
    Shortfall,
    /// The card's memory as a sum, which a gauge also shows.
    Card,
    /// Who held the memory, which a report's tables also show.
    Holders,
    Detail,
}

/// One sentence of a verdict's evidence. In JSON it is its text alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Evidence {
    pub text: String,
    #[serde(skip)]
    pub topic: Topic,
}

impl From<String> for Evidence {
    fn from(text: String) -> Self {
        Self { text, topic: Topic::Detail }
    }
}

impl From<&str> for Evidence {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub cause: Cause,
    pub requested_bytes: Option<Bytes>,
    pub shortfall_bytes: Option<Bytes>,
    /// The cause is deduced from what the evidence leaves out.
    pub inferred: bool,
    pub summary: String,
    pub evidence: Vec<Evidence>,
    pub advice: Vec<String>,
    /// Where the message's own advice would not help.
    pub warnings: Vec<String>,
    /// The causes that an undetermined verdict leaves open.
    pub possible: Vec<Cause>,
}

impl Verdict {
    pub fn new(cause: Cause, summary: String) -> Self {
        Self {
            cause,
            requested_bytes: None,
            shortfall_bytes: None,
            inferred: false,
            summary,
            evidence: Vec::new(),
            advice: Vec::new(),
            warnings: Vec::new(),
            possible: Vec::new(),
        }
    }

    /// Adds to the evidence.
    pub fn cite(&mut self, facts: impl IntoIterator<Item: Into<Evidence>>) {
        self.evidence.extend(facts.into_iter().map(Into::into));
    }

    /// "device-full (inferred)".
    pub fn heading(&self) -> String {
        format!("{}{}", self.cause.word(), if self.inferred { " (inferred)" } else { "" })
    }

    /// The causes that are left open, as a phrase.
    pub fn still_possible(&self) -> Option<String> {
        let words: Vec<_> = self.possible.iter().map(|cause| cause.word()).collect();
        (!words.is_empty()).then(|| words.join(", "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FindingKind {
    /// It keeps rising, as a leak does.
    Growth,
    /// It rose, levelled off and stayed.
    Plateau,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryKind {
    Device,
    Pinned,
    Host,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub memory: MemoryKind,
    pub bytes: Bytes,
    pub site: Option<String>,
    pub summary: String,
    /// Where iterations can be told.
    pub bytes_per_iteration: Option<Bytes>,
    /// Until the memory is full, at this rate.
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

/// Failures of one cause and size.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FailureCount {
    pub cause: Cause,
    pub requested_bytes: Option<Bytes>,
    pub count: u64,
    /// The program went on working, or ended well.
    pub survived: bool,
    pub track: Option<String>,
}

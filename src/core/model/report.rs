//! The report on a history. The screen, the text, the JSON and the Markdown all render it, and
//! compute nothing themselves.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Bytes, DryRunNotes, EvidenceTopic, FailureCount, Finding, Framework, FreeFragments,
    HostAccount, IterationPeak, OomGauge, Phase, RankTable, Role, Verdict, text,
};

/// A report's headline numbers: the count of allocations, and peak and final memory. `None` means
/// unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct SummaryFigures {
    pub allocations: Option<u64>,
    pub peak_requested: Option<Bytes>,
    /// The peak with the allocator's rounding, which is how the allocator counts its own peak.
    pub peak_used: Option<Bytes>,
    pub peak_committed: Option<Bytes>,
    pub final_used: Option<Bytes>,
    pub final_committed: Option<Bytes>,
    pub final_pinned: Option<Bytes>,
    /// How many devices, processes or runs the figures cover.
    pub tracks: usize,
    /// Set if the figures cover only this framework's allocator, and leave out what libraries
    /// allocate for themselves.
    #[serde(skip)]
    pub only_framework: Option<Framework>,
}

impl SummaryFigures {
    fn title(&self) -> String {
        let title = match self.only_framework {
            Some(framework) => format!("Figures for {framework}'s allocator"),
            None => "Figures".into(),
        };
        match self.tracks {
            ..=1 => title,
            tracks => format!("{title}, over all {tracks} devices, processes or runs"),
        }
    }

    /// Returns the known figures as a sentence, or `None` if none is known.
    pub fn sentence(&self) -> Option<String> {
        let phrases = self.phrases();
        (!phrases.is_empty()).then(|| format!("{}: {}", self.title(), phrases.join(", ")))
    }

    /// Returns each known figure as a phrase.
    fn phrases(&self) -> Vec<String> {
        let sizes = [
            ("peak requested", self.peak_requested),
            ("peak used", self.peak_used.filter(|_| self.peak_requested.is_none())),
            ("peak committed", self.peak_committed),
            ("final used", self.final_used),
            ("final committed", self.final_committed),
            ("still pinned", self.final_pinned.filter(|pinned| !pinned.is_zero())),
        ];
        let sizes = sizes.into_iter().filter_map(|(word, size)| Some(format!("{word} {}", size?)));
        sizes.chain(self.allocations.map(|count| text::count(count, "allocation"))).collect()
    }
}

/// How much memory one kind of tensor holds, such as gradients or activations, in requested bytes
/// before the allocator's rounding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RoleBytes {
    /// The bytes at the report's moment, or `None` if that moment's detail was dropped.
    pub bytes: Option<Bytes>,
    /// The most bytes at any time.
    pub most: Bytes,
}

/// One of the largest blocks that a report lists, with its allocation site and what is known about
/// its tensor.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LargeBlock {
    pub bytes: Bytes,
    pub site: String,
    /// The line in the user's own code, if the site is not that line.
    pub called_from: Option<String>,
    pub role: Option<Role>,
    pub module: Option<String>,
    pub shape: Option<Box<[u64]>>,
    pub dtype: Option<String>,
    /// The expression by which the program refers to the block, such as `history[3]`.
    pub name: Option<String>,
    pub operation: Option<String>,
    pub held_by: Option<String>,
}

impl LargeBlock {
    /// Returns the dtype and shape, such as "float32[8, 128]", if the shape is known.
    pub fn array_type(&self) -> Option<String> {
        Some(format!("{}{:?}", self.dtype.as_deref().unwrap_or_default(), self.shape.as_ref()?))
    }
}

/// Something that keeps blocks alive, such as a variable or a reference cycle, with the total that
/// it holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Retainer {
    pub held_by: String,
    pub bytes: Bytes,
    pub blocks: usize,
    /// The site that allocated most of those bytes.
    pub site: String,
}

/// A group of similar reserved address ranges, with their count and total size.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ReservationGroup {
    pub name: String,
    pub call: Option<String>,
    pub count: usize,
    pub reserved: Bytes,
}

/// The host memory figures of a report: those at the report's moment, and the peak of pinned
/// memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct HostFigures {
    #[serde(flatten)]
    pub then: HostAccount,
    pub most_pinned: Option<Bytes>,
}

/// What held the memory at the OOM, or else at the peak, broken down by role (such as gradient),
/// block, call site, module and what keeps it alive.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MemoryHolders {
    /// The label of the track that is described.
    pub track: Option<String>,
    pub iteration: Option<u32>,
    pub phase: Option<Phase>,
    pub roles: Option<BTreeMap<Role, RoleBytes>>,
    pub roles_inferred: bool,
    pub largest: Vec<LargeBlock>,
    /// The values that a failed XLA allocation was meant to hold.
    pub temporaries: Vec<LargeBlock>,
    pub sites: Vec<(String, Bytes)>,
    pub modules: Vec<(String, Bytes)>,
    /// The program's own ranges, such as tests and NVTX ranges, with what was allocated in each.
    pub ranges: Vec<(String, Bytes)>,
    pub keepers: Vec<Retainer>,
    /// The reserved address ranges, which are given only if the address space ran out.
    pub reservations: Option<Vec<ReservationGroup>>,
    /// The host figures, which are given only if host memory ran out or the run has pinned memory.
    pub host: Option<HostFigures>,
}

/// One row of a `ReportTable`: a size, a label and a remark.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportRow {
    pub size: Option<Bytes>,
    pub label: String,
    pub remark: String,
    /// Whether the row is a component of the row above.
    pub is_part: bool,
}

/// A titled table of a report, which presents one breakdown of `MemoryHolders` as text.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportTable {
    pub title: String,
    pub rows: Vec<ReportRow>,
}

/// What a report says first about a dry run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DryRunReport {
    /// This names the simulated GPU, and says whether the program fits on it.
    pub summary: String,
    #[serde(flatten)]
    pub notes: DryRunNotes,
}

/// Everything that `explain`, its exports and the Why view say about a run: the cause of any OOM,
/// the memory totals, any leaks, and what held the memory.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<DryRunReport>,
    pub figures: SummaryFigures,
    pub findings: Vec<Finding>,
    pub failures: Vec<FailureCount>,
    /// The loop's last iterations, up to the one that failed.
    pub iterations: Vec<IterationPeak>,
    /// The table of ranks, if the history has several processes or devices.
    pub ranks: Option<RankTable>,
    #[serde(flatten)]
    pub holdings: MemoryHolders,
    /// What the source cannot tell.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub gauge: Option<OomGauge>,
    #[serde(skip)]
    pub gaps: Option<FreeFragments>,
    #[serde(skip)]
    pub tables: Vec<ReportTable>,
}

impl Report {
    /// Returns the verdict's evidence, without the sentences that the tables already cover.
    pub fn evidence(&self) -> impl Iterator<Item = &str> {
        let facts =
            self.verdict.evidence.iter().filter(|fact| fact.topic != EvidenceTopic::Holders);
        facts.map(|fact| fact.text.as_str())
    }
}

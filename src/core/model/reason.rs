//! Why a GPU was full, or why a run's peak was as high as it was.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use super::Bytes;

/// What kind of memory a `Reason` blames.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Display, VariantNames, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ReasonKind {
    /// Memory that accumulates from one iteration to the next.
    Leak,
    /// Memory that the program holds, but that no kernel or copy touches any more.
    Unused,
    /// One iteration needs far more than the others, or each needs more than the last.
    Outlier,
    /// Idle memory in a pool other than the one that ran out.
    IdlePool,
    /// What the driver reserves for a kernel's per-thread arrays and stack.
    LocalMemory,
    Temporaries,
    Activations,
    /// Parameters and their gradients.
    Weights,
    /// An optimizer's state, and the temporaries of its step.
    Optimizer,
    Fragmentation,
    OtherProcess,
    /// A limit on the allocator or the process, below what the GPU has.
    Limit,
}

/// One reason why the GPU was full, with the change that addresses it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reason {
    pub kind: ReasonKind,
    /// The memory that is blamed, at the OOM or else at the peak.
    pub bytes: Option<Bytes>,
    /// The source line that allocated most of that memory.
    pub site: Option<String>,
    /// What keeps that memory alive, such as a variable or a cache.
    pub holder: Option<String>,
    /// The reason in a sentence or two.
    pub summary: String,
    pub fix: Option<String>,
    /// How far the fix lowers the peak.
    pub saves: Option<Bytes>,
    /// Whether `saves` rests on an assumption about the program, and not on a replay alone.
    pub estimated: bool,
    /// After an OOM, whether the fix gets to the end of the iteration, if that is known.
    pub fits: Option<bool>,
    /// Whether the text report states it. The others only describe a peak, and are for JSON.
    #[serde(skip)]
    pub is_notable: bool,
}

impl ReasonKind {
    pub const WORDS: &[&str] = Self::VARIANTS;
}

impl Reason {
    pub fn new(kind: ReasonKind, bytes: Option<Bytes>, summary: String) -> Self {
        Self {
            kind,
            bytes,
            site: None,
            holder: None,
            summary,
            fix: None,
            saves: None,
            estimated: false,
            fits: None,
            is_notable: false,
        }
    }
}

/// A kind of change that lowers a program's memory. The variants are in the order of what they cost
/// the user, the cheapest first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    VariantNames,
    Serialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FixKind {
    EndLeak,
    /// Dropping memory after its last use.
    Del,
    NoGrad,
    /// Giving back memory that another pool, a kernel's local memory or another process holds.
    Release,
    Setting,
    Fused,
    Donate,
    /// Skipping or splitting the inputs that are far larger than usual.
    CapInputs,
    Checkpointing,
    /// Treating a pass as inference, when nothing shows whether it trains.
    Inference,
    /// Working through a large intermediate result in pieces.
    Chunks,
    SmallerBatch,
    SmallerOptimizer,
    NarrowerWeights,
}

impl FixKind {
    /// Reads a name as a user types it, or else lists the names.
    pub fn named(word: &str) -> Result<Self, String> {
        let name = word.trim().to_lowercase().replace('_', "-");
        name.parse().map_err(|_| {
            format!("give one or more of these, with commas between: {}", Self::VARIANTS.join(", "))
        })
    }
}

/// What a change to the program does to a run, by a replay of the edited history.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ReplayedFix {
    /// There are several kinds if changes are combined, and none for the unchanged run.
    pub kinds: Vec<FixKind>,
    /// The change as an instruction, without a full stop.
    pub fix: String,
    pub peak_requested: Bytes,
    pub saves: Bytes,
    /// Whether the run fits, if there is a bound and the iteration's end is known.
    pub fits: Option<bool>,
    pub estimated: bool,
    /// The highest level in each of a few hundred equal slices of the run's requests.
    #[serde(skip)]
    pub timeline: Vec<Bytes>,
}

impl ReplayedFix {
    pub fn heading() -> String {
        Self::columns(["peak requested", "fits", "saves", "change"])
    }

    fn columns([peak, fits, saves, change]: [&str; 4]) -> String {
        format!("{peak:>14}  {fits:<4} {saves:>10}  {change}")
    }

    pub fn row(&self) -> String {
        let fits = self.fits.map_or("?", |fits| if fits { "yes" } else { "no" });
        let kinds: Vec<_> = self.kinds.iter().map(FixKind::to_string).collect();
        let (change, saves) = match (kinds.join(" + "), self.estimated) {
            (none, _) if none.is_empty() => ("none (recorded)".into(), String::new()),
            (kinds, true) => (kinds + " (estimate)", self.saves.to_string()),
            (kinds, false) => (kinds, self.saves.to_string()),
        };
        Self::columns([&self.peak_requested.to_string(), fits, &saves, &change])
    }
}

/// The changes to a program that `whatif` has replayed.
#[derive(Clone, Debug, PartialEq)]
pub struct ProgramFixes {
    pub recorded: ReplayedFix,
    /// These are the single changes, the best first.
    pub each: Vec<ReplayedFix>,
    /// These are the changes that the user chose, or else the cheapest that are worth making.
    pub combined: Option<ReplayedFix>,
    /// The most that the blocks can take together, if that is known.
    pub capacity: Option<Bytes>,
    /// The share of the timeline that was recorded. The rest continues the failed iteration.
    pub recorded_share: f64,
}

/// What one iteration of a loop needed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IterationPeak {
    /// Iterations are counted from 1.
    pub iteration: usize,
    /// This includes a request that failed.
    pub peak_requested: Bytes,
    pub largest_bytes: Bytes,
    /// The dtype and shape of the largest block, if a heap scan saw it.
    pub largest_shape: Option<String>,
    pub largest_site: String,
}

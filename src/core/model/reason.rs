//! Why a GPU was full, or why a run's peak was as high as it was.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::Bytes;

/// What kind of memory a `Reason` blames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, Serialize, Deserialize)]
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
        }
    }
}

//! What a format makes of one message.

use gpumem_core::model::Refusal;

use super::squeezed::Squeezed;

/// How much a message tells. One failure often leaves several messages, and the fullest speaks
/// for it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rank {
    #[default]
    Full,
    Partial,
    Bare,
    /// Not about the GPU at all, or not yet a failure.
    Hint,
    /// It only sounds like running out of memory.
    Lookalike,
    /// The program went on.
    Warning,
}

pub struct Found {
    pub rank: Rank,
    /// Where it starts in the squeezed text.
    pub at: usize,
    /// It is no failure if the program goes on.
    pub only_warns: bool,
    pub refusal: Refusal,
}

impl Found {
    /// The result of a format whose message begins where `message` does.
    pub fn at(rank: Rank, message: Squeezed, refusal: Refusal) -> Option<Self> {
        Some(Self::new(rank, message.start, refusal))
    }

    pub fn new(rank: Rank, at: usize, refusal: Refusal) -> Self {
        Self { rank, at, only_warns: false, refusal }
    }
}

//! The result of parsing one error message.

use gpumem_core::model::Refusal;

use super::squeezed::Squeezed;

/// How informative an error message is, best first. One OOM often produces several messages, and
/// the best one is reported.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rank {
    /// The message gives all the figures that its format has.
    #[default]
    Full,
    /// The message gives only some figures, such as the requested size.
    Partial,
    /// The message gives little more than the error.
    Bare,
    /// The message is not about the GPU, or does not prove a failure.
    Hint,
    /// The message only sounds like an OOM.
    Lookalike,
    /// The program continued after the message.
    Warning,
}

/// An OOM parsed from one log message, with the message's location and quality.
pub struct Found {
    pub rank: Rank,
    /// The message's offset in the normalized text.
    pub at: usize,
    /// Whether the message is only a warning, provided that the program continues.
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

//! The result of parsing one error message.

use gpumem_core::model::Oom;

use super::span::LogSpan;

/// How informative an error message is, best first. One OOM often produces several messages, and
/// the best one is reported.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MessageQuality {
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
pub struct ParsedMessage {
    pub quality: MessageQuality,
    /// The message's offset in the normalized text.
    pub at: usize,
    /// Whether the message is only a warning, provided that the program continues.
    pub only_warns: bool,
    pub oom: Oom,
}

impl ParsedMessage {
    /// The result of a format whose message begins where `message` does.
    pub fn at(rank: MessageQuality, message: LogSpan, oom: Oom) -> Option<Self> {
        Some(Self::new(rank, message.start, oom))
    }

    pub fn new(rank: MessageQuality, at: usize, oom: Oom) -> Self {
        Self { quality: rank, at, only_warns: false, oom }
    }
}

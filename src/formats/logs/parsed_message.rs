//! The result of parsing one error message.

use gpumem_core::model::{AllocatorLimit, Bytes, Oom};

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
    /// Returns a parser's result for a message that begins where `span` does.
    pub fn at(quality: MessageQuality, span: LogSpan, oom: Oom) -> Option<Self> {
        Some(Self { quality, at: span.start, only_warns: false, oom })
    }
}

/// Converts a limit that a message may leave out even if there is one.
pub fn limit_if_stated(size: Option<Bytes>) -> AllocatorLimit {
    size.map_or(AllocatorLimit::Unrecorded, AllocatorLimit::Known)
}

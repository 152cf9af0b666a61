//! Parses single arguments of script commands: sizes, durations, names and so on.

use std::time::Duration;

use gpumem_core::model::text::{excerpt, suggestion};
use gpumem_core::model::{
    AllocConfError, Bytes, ParseSizeError, TorchSettings, XlaFraction, pasted_settings,
};
use strum::{EnumString, VariantNames};

/// The granularity of the driver's mappings.
const PAGE: Bytes = Bytes::mib(2);
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);
pub(super) const MAX_NAME_LEN: usize = 64;
/// How much of a bad word a message repeats, so that the advice after it stays in view.
pub(super) const MAX_QUOTE_LEN: usize = 40;

/// A size as a script gives it: in bytes, or relative to the GPU's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScriptSize {
    Exact(Bytes),
    /// A fraction of the GPU's total memory, which may exceed 1.
    Share(f64),
}

impl ScriptSize {
    /// Resolves the size for a GPU with the given total memory. A fraction is rounded down to whole
    /// pages, so that it also suits `reserve` and `map`.
    pub fn of(self, gpu: Bytes) -> Bytes {
        match self {
            Self::Exact(size) => size,
            Self::Share(share) => {
                let size = gpu.scaled(share);
                if size < PAGE { size } else { size.round_down(PAGE) }
            }
        }
    }
}

/// A resource that the `limit` command can cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum LimitKind {
    Address,
    Device,
    Pinned,
    Host,
}

/// The reason why one argument of a script command is invalid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WordError {
    #[error(transparent)]
    Size(#[from] ParseSizeError),
    #[error(transparent)]
    Conf(#[from] AllocConfError),
    #[error("`{0}` is not a share of the GPU; write it like 30%")]
    NotAShare(String),
    #[error("`{0}` does not lie between 0 and 1; for a pool that grows, write 0.75+ or 0.75-0.85")]
    NotAFraction(String),
    #[error("`{0}` is not a whole number")]
    NotWhole(String),
    #[error("`{0}` is not a duration; write it like 500ms or 2s")]
    NotADuration(String),
    #[error("`{0}` is longer than a day")]
    DurationTooLong(String),
    #[error("`{0}` is neither on nor off")]
    NotASwitch(String),
    #[error(
        "{} is not a name; use letters, digits, _ - and ., and nothing that reads as a size",
        quoted(.0)
    )]
    NotAName(String),
    #[error("{} is too long: a name has at most {MAX_NAME_LEN} characters", quoted(.0))]
    NameTooLong(String),
    #[error("`{0}` uses a counter outside its `repeat`")]
    StrayCounter(String),
    #[error("`{word}` does not apply here{}", suggestion(.word, ["pinned"]))]
    NotPinned { word: String },
    #[error(
        "`{word}` cannot be limited{}",
        suggestion(.word, LimitKind::VARIANTS.iter().copied())
    )]
    NotACeiling { word: String },
}

pub(super) fn quoted(word: &str) -> String {
    format!("`{}`", excerpt(word, MAX_QUOTE_LEN))
}

/// Parses a size with a unit, or a percentage of the GPU's memory.
pub(super) fn parse_size(word: &str) -> Result<ScriptSize, WordError> {
    let Some(percent) = word.strip_suffix('%') else {
        return Ok(ScriptSize::Exact(word.parse()?));
    };
    match percent.parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => {
            Ok(ScriptSize::Share(percent / 100.0))
        }
        _ => Err(WordError::NotAShare(word.into())),
    }
}

/// Parses a pool's release threshold: a size, or `all`.
pub(super) fn parse_threshold(word: &str) -> Result<ScriptSize, WordError> {
    if word.eq_ignore_ascii_case("all") {
        Ok(ScriptSize::Exact(Bytes::MAX))
    } else {
        parse_size(word)
    }
}

pub(super) fn parse_fraction(word: &str) -> Result<XlaFraction, WordError> {
    match word.parse::<XlaFraction>() {
        Ok(fraction) if fraction.cap <= 1.0 => Ok(fraction),
        _ => Err(WordError::NotAFraction(word.into())),
    }
}

pub(super) fn parse_whole(word: &str) -> Result<u64, WordError> {
    word.parse().map_err(|_| WordError::NotWhole(word.into()))
}

pub fn parse_duration(word: &str) -> Result<Duration, WordError> {
    match humantime::parse_duration(word) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(WordError::DurationTooLong(word.into())),
        Err(_) => Err(WordError::NotADuration(word.into())),
    }
}

pub(super) fn parse_switch(word: &str) -> Result<bool, WordError> {
    match word.to_lowercase().as_str() {
        "true" | "on" | "1" => Ok(true),
        "false" | "off" | "0" => Ok(false),
        _ => Err(WordError::NotASwitch(word.into())),
    }
}

pub(super) fn parse_name(word: &str) -> Result<String, WordError> {
    let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.');
    if word.contains('$') {
        Err(WordError::StrayCounter(word.into()))
    } else if word.is_empty() || !word.chars().all(allowed) || word.parse::<Bytes>().is_ok() {
        Err(WordError::NotAName(word.into()))
    } else if word.chars().count() > MAX_NAME_LEN {
        Err(WordError::NameTooLong(word.into()))
    } else {
        Ok(word.into())
    }
}

pub(super) fn parse_ceiling(word: &str) -> Result<LimitKind, WordError> {
    word.parse().map_err(|_| WordError::NotACeiling { word: word.into() })
}

/// Validates PyTorch allocator settings. Shell quotes and the variable's name are stripped, since
/// settings are often pasted.
pub(super) fn parse_conf(word: &str) -> Result<String, WordError> {
    let conf = pasted_settings::torch_conf(word);
    conf.parse::<TorchSettings>()?;
    Ok(conf)
}

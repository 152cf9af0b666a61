//! Parses single arguments of script commands: sizes, durations, names and so on.

use std::time::Duration;

use gpumem_core::model::text::{excerpt, suggestion};
use gpumem_core::model::{Bytes, ConfError, SizeError, TorchSettings, XlaFraction, pasted};
use strum::{EnumString, VariantNames};

/// The granularity of the driver's mappings.
const PAGE: Bytes = Bytes::mib(2);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
pub(super) const LONGEST_NAME: usize = 64;
/// How much of a bad word a message repeats, so that the advice after it stays in view.
pub(super) const LONGEST_QUOTE: usize = 40;

/// A size as a script gives it: in bytes, or relative to the GPU's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Exact(Bytes),
    /// A fraction of the GPU's total memory, which may exceed 1.
    Share(f64),
}

impl Size {
    /// Resolves the size for a GPU with the given total memory. A fraction is rounded down to whole
    /// pages, so that it also suits `reserve` and `map`.
    pub fn of(self, card: Bytes) -> Bytes {
        match self {
            Self::Exact(size) => size,
            Self::Share(share) => {
                let size = card.scaled(share);
                if size < PAGE { size } else { size.round_down(PAGE) }
            }
        }
    }
}

/// A resource that the `limit` command can cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Ceiling {
    Address,
    Device,
    Pinned,
    Host,
}

/// The reason why one argument of a script command is invalid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WordError {
    #[error(transparent)]
    Size(#[from] SizeError),
    #[error(transparent)]
    Conf(#[from] ConfError),
    #[error("`{0}` is not a share of the card; write it like 30%")]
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
    #[error("{} is too long: a name has at most {LONGEST_NAME} characters", quoted(.0))]
    NameTooLong(String),
    #[error("`{0}` uses a counter outside its `repeat`")]
    StrayCounter(String),
    #[error("`{word}` does not apply here{}", suggestion(.word, ["pinned"]))]
    NotPinned { word: String },
    #[error(
        "`{word}` cannot be limited{}",
        suggestion(.word, Ceiling::VARIANTS.iter().copied())
    )]
    NotACeiling { word: String },
}

pub(super) fn quoted(word: &str) -> String {
    format!("`{}`", excerpt(word, LONGEST_QUOTE))
}

/// Parses a size with a unit, or a percentage of the GPU's memory.
pub(super) fn parse_size(word: &str) -> Result<Size, WordError> {
    let Some(percent) = word.strip_suffix('%') else {
        return Ok(Size::Exact(word.parse()?));
    };
    match percent.parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(Size::Share(percent / 100.0)),
        _ => Err(WordError::NotAShare(word.into())),
    }
}

/// Parses a pool's release threshold: a size, or `all`.
pub(super) fn parse_threshold(word: &str) -> Result<Size, WordError> {
    if word.eq_ignore_ascii_case("all") { Ok(Size::Exact(Bytes::MAX)) } else { parse_size(word) }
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
        Ok(duration) if duration <= LONGEST_WAIT => Ok(duration),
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
    } else if word.chars().count() > LONGEST_NAME {
        Err(WordError::NameTooLong(word.into()))
    } else {
        Ok(word.into())
    }
}

pub(super) fn parse_ceiling(word: &str) -> Result<Ceiling, WordError> {
    word.parse().map_err(|_| WordError::NotACeiling { word: word.into() })
}

/// Validates PyTorch allocator settings. Shell quotes and the variable's name are stripped, since
/// settings are often pasted.
pub(super) fn parse_conf(word: &str) -> Result<String, WordError> {
    let conf = pasted::torch_conf(word);
    conf.parse::<TorchSettings>()?;
    Ok(conf)
}

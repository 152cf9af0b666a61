//! How JAX sizes XLA's device pool: its memory fraction, preallocation and unified memory.

use std::fmt;
use std::str::FromStr;

/// The environment variable or flag that sets XLA's memory fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum FractionVariable {
    /// This variable is deprecated, but it is the only one that every JAX reads. No JAX starts with
    /// both this and `Client` set.
    #[default]
    #[strum(to_string = "XLA_PYTHON_CLIENT_MEM_FRACTION")]
    Python,
    #[strum(to_string = "XLA_CLIENT_MEM_FRACTION")]
    Client,
    /// This flag goes in `XLA_FLAGS`, from JAX 0.12.1 on. It overrides the variables, and only it
    /// takes a range.
    #[strum(to_string = "--xla_gpu_memory_fraction_policy")]
    Flag,
}

/// The fraction of the GPU's memory that XLA's pool starts with and may grow to, written `0.75`,
/// `0.75+` or `0.75-0.85`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct XlaFraction {
    /// The fraction that is preallocated. Without preallocation it is also the cap.
    pub start: f64,
    /// What a preallocated pool may grow to.
    pub cap: f64,
}

/// The error for a text that cannot be parsed as an `XlaFraction`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a memory fraction; write it like 0.75, 0.75+ or 0.75-0.85")]
pub struct NotAnXlaFraction(pub String);

impl XlaFraction {
    /// The default up to JAX 0.12.0.
    pub const FIXED_DEFAULT: Self = Self::fixed(0.75);
    /// The default from JAX 0.12.1 on.
    pub const GROWING_DEFAULT: Self = Self { start: 0.75, cap: 1.0 };

    pub const fn fixed(share: f64) -> Self {
        Self { start: share, cap: share }
    }

    pub fn grows(self) -> bool {
        self.cap > self.start
    }
}

impl FromStr for XlaFraction {
    type Err = NotAnXlaFraction;

    /// A fixed fraction may be above 1, which only unified memory can serve.
    fn from_str(text: &str) -> Result<Self, NotAnXlaFraction> {
        let share = |text: &str| text.parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
        let range = || {
            let to_all = text.strip_suffix('+').map(|start| (start, "1"));
            let (start, cap) = to_all.or_else(|| text.split_once('-'))?;
            let range = Self { start: share(start)?, cap: share(cap)? };
            (range.start <= range.cap && range.cap <= 1.0).then_some(range)
        };
        share(text).map(Self::fixed).or_else(range).ok_or_else(|| NotAnXlaFraction(text.into()))
    }
}

impl fmt::Display for XlaFraction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.start.fmt(f)?;
        match self.grows() {
            false => Ok(()),
            true if self.cap >= 1.0 => f.write_str("+"),
            true => f.write_str("-").and_then(|()| self.cap.fmt(f)),
        }
    }
}

/// The settings that size XLA's device pool. `None` means not set or not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct XlaSettings {
    pub fraction: Option<XlaFraction>,
    /// The variable that advice should change: the one that is set, or else the one that this JAX
    /// prefers.
    pub variable: Option<FractionVariable>,
    pub preallocates: Option<bool>,
    /// The pool is managed memory, so it may be larger than the GPU.
    pub unified: Option<bool>,
}

impl XlaSettings {
    pub const PREALLOCATE: &str = "XLA_PYTHON_CLIENT_PREALLOCATE";
    pub const UNIFIED: &str = "TF_FORCE_UNIFIED_MEMORY";
    pub const FLAGS: &str = "XLA_FLAGS";

    /// Parses a pool's recorded `settings`, which are assignments separated by spaces. The last one
    /// wins.
    pub fn parse_lenient(text: &str) -> Self {
        let mut settings = Self::default();
        for (name, value) in text.split_whitespace().filter_map(|it| it.split_once('=')) {
            let fraction: Option<XlaFraction> = value.parse().ok();
            let variable = match name {
                Self::UNIFIED => {
                    settings.unified = Some(value == "1" || value.eq_ignore_ascii_case("true"));
                    continue;
                }
                // A script's option, and the default that jaxlib passes to its plugin.
                "fraction" | "memory_fraction_policy" => {
                    fraction.filter(|it| it.grows()).map(|_| FractionVariable::Client)
                }
                _ if let Ok(variable) = name.parse() => Some(variable),
                _ => continue,
            };
            settings = Self { fraction, variable, ..settings };
        }
        settings
    }

    /// Fills in the settings that are `None` from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            fraction: self.fraction.or(other.fraction),
            variable: self.variable.or(other.variable),
            preallocates: self.preallocates.or(other.preallocates),
            unified: self.unified.or(other.unified),
        }
    }

    pub fn is_unified(self) -> bool {
        self.unified == Some(true)
    }

    /// Returns the fraction as XLA applies it. Only a preallocated pool of device memory grows.
    pub fn effective_fraction(self) -> Option<XlaFraction> {
        match self.fraction {
            _ if self.is_unified() => {
                Some(XlaFraction::fixed(self.fraction.map_or(1.0, |it| it.start.max(1.0))))
            }
            Some(it) if self.preallocates == Some(false) => Some(XlaFraction::fixed(it.start)),
            fraction => fraction,
        }
    }

    pub fn grows(self) -> bool {
        self.effective_fraction().is_some_and(XlaFraction::grows)
    }

    /// Returns whether only the GPU's size limits the pool, so that any fixed fraction would be a
    /// lower cap.
    pub fn is_uncapped(self) -> bool {
        self.effective_fraction().is_some_and(|it| it.grows() && it.cap >= 1.0)
    }
}

#[cfg(test)]
mod tests;

//! How JAX sizes XLA's device pool: its memory fraction, preallocation and unified memory.

use std::fmt;
use std::str::FromStr;

/// Where XLA's memory fraction is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum FractionVariable {
    /// Deprecated, but the only one that every JAX reads. None starts with both this and `Client`.
    #[default]
    #[strum(to_string = "XLA_PYTHON_CLIENT_MEM_FRACTION")]
    Python,
    #[strum(to_string = "XLA_CLIENT_MEM_FRACTION")]
    Client,
    /// In `XLA_FLAGS`, from JAX 0.12.1 on. It overrides the others, and only it takes a range.
    #[strum(to_string = "--xla_gpu_memory_fraction_policy")]
    Flag,
}

/// Shares of the GPU's memory, written `0.75`, `0.75+` or `0.75-0.85`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct XlaFraction {
    /// What is preallocated. Without preallocation it is the cap too.
    pub start: f64,
    /// What a preallocated pool may grow to.
    pub cap: f64,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a memory fraction; write it like 0.75, 0.75+ or 0.75-0.85")]
pub struct NotAnXlaFraction(pub String);

impl XlaFraction {
    /// What JAX takes up to 0.12.0 when nothing is set.
    pub const FIXED_DEFAULT: Self = Self::fixed(0.75);
    /// What it takes from 0.12.1 on.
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

/// `None` is not set, or not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct XlaSettings {
    pub fraction: Option<XlaFraction>,
    /// The one to change: that which is set, or else the one that this JAX prefers.
    pub variable: Option<FractionVariable>,
    pub preallocates: Option<bool>,
    /// The pool is managed memory, so it may be larger than the GPU.
    pub unified: Option<bool>,
}

impl XlaSettings {
    pub const PREALLOCATE: &str = "XLA_PYTHON_CLIENT_PREALLOCATE";
    pub const UNIFIED: &str = "TF_FORCE_UNIFIED_MEMORY";
    pub const FLAGS: &str = "XLA_FLAGS";

    /// From a pool's `settings`: assignments with spaces between, of which the last counts.
    pub fn recorded(text: &str) -> Self {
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

    /// With `other` for whatever these leave open.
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

    /// The fraction as XLA applies it. Only a preallocated pool of device memory grows.
    pub fn in_effect(self) -> Option<XlaFraction> {
        match self.fraction {
            _ if self.is_unified() => {
                Some(XlaFraction::fixed(self.fraction.map_or(1.0, |it| it.start.max(1.0))))
            }
            Some(it) if self.preallocates == Some(false) => Some(XlaFraction::fixed(it.start)),
            fraction => fraction,
        }
    }

    pub fn grows(self) -> bool {
        self.in_effect().is_some_and(XlaFraction::grows)
    }

    /// Whether only the GPU's size stops the pool, so that any fixed fraction is a lower cap.
    pub fn is_uncapped(self) -> bool {
        self.in_effect().is_some_and(|it| it.grows() && it.cap >= 1.0)
    }
}

#[cfg(test)]
mod tests;

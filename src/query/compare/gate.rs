//! How far the peak may rise before a comparison fails.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::{Comparison, Incomplete};
use crate::model::Bytes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Size(Bytes),
    Percent(f64),
}

#[derive(Debug, thiserror::Error)]
#[error("write a size or a percentage that is not negative, as in 200MiB or 5%")]
pub struct NotAnAllowance;

impl FromStr for Allowance {
    type Err = NotAnAllowance;

    fn from_str(text: &str) -> Result<Self, NotAnAllowance> {
        let text = text.trim().trim_start_matches('+');
        let Some(percent) = text.strip_suffix('%') else {
            return text.parse().map(Self::Size).map_err(|_| NotAnAllowance);
        };
        let percent = percent.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
        percent.map(Self::Percent).ok_or(NotAnAllowance)
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gate {
    pub allowed: Bytes,
    pub passes: bool,
    pub summary: String,
}

impl Gate {
    /// It goes by used memory. What is committed depends on what the cache went through before.
    pub fn of(Comparison { old, new, .. }: &Comparison, allowance: Allowance) -> Self {
        let allowed = match allowance {
            Allowance::Size(size) => size,
            Allowance::Percent(percent) => old.peak.scaled(percent / 100.0),
        };
        let rise = new.peak.beyond(old.peak);
        let (risen, mut most) = rise.apart(allowed);
        if let Allowance::Percent(_) = allowance {
            most = format!("{allowance} ({most})");
        }
        // Two profiles can be compared as they are, since neither claims to be more.
        let are_moments = [old, new].iter().all(|it| it.incomplete == Some(Incomplete::NoHistory));
        let (passes, summary) = if let Some(reason) = new.incomplete.filter(|_| !are_moments) {
            (false, format!("Failed: the new run {reason}, so its real peak is unknown."))
        } else if rise > allowed {
            (false, format!("Failed: the peak rose by {risen}, and {most} is allowed."))
        } else {
            (true, format!("Passed: a rise of {most} is allowed."))
        };
        Self { allowed, passes, summary }
    }
}

//! What can be asked.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::error::WhatIfError;
use crate::model::{Bytes, FractionVariable, TorchSettings};

/// Fractions are shown with two decimals, so a smaller one would read as zero.
const FRACTIONS: RangeInclusive<f64> = 0.01..=1.0;

/// A card to replay on.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    pub total: Bytes,
    /// What its context leaves of the total.
    pub room: Bytes,
}

/// The settings to try.
#[derive(Clone, Debug)]
pub enum Asked {
    Torch(String),
    Xla(FractionVariable, f64),
}

impl FromStr for Asked {
    type Err = WhatIfError;

    fn from_str(conf: &str) -> Result<Self, WhatIfError> {
        let Some((variable, value)) = FractionVariable::assigned_in(conf) else {
            conf.parse::<TorchSettings>()?;
            return Ok(Self::Torch(conf.into()));
        };
        match value.parse() {
            Ok(fraction) if FRACTIONS.contains(&fraction) => Ok(Self::Xla(variable, fraction)),
            _ => Err(WhatIfError::NotAFraction(value.into())),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub asked: Option<Asked>,
    pub limit: Option<Bytes>,
    /// In place of the recorded card.
    pub card: Option<Card>,
}

//! The question of a what-if, and the parsing of its settings and limit.

use std::ops::RangeInclusive;
use std::str::FromStr;

use gpumem_core::model::{
    Bytes, FixKind, FractionVariable, ParseSizeError, TorchSettings, XlaFraction, XlaSettings,
    pasted_settings,
};

use super::error::WhatIfError;

/// Fractions are shown with two decimals, so a smaller one would read as zero.
const FRACTIONS: RangeInclusive<f64> = 0.01..=100.0;

/// A GPU to replay on in place of the recorded one.
#[derive(Clone, Copy, Debug)]
pub struct TargetGpu {
    pub total: Bytes,
    /// The total, less what a CUDA context takes.
    pub room: Bytes,
}

/// The allocator settings that the user asks a what-if to try.
#[derive(Clone, Debug, PartialEq)]
pub enum AskedSettings {
    /// A value of `PYTORCH_CUDA_ALLOC_CONF`.
    Torch(String),
    /// XLA's settings. Those that are not given stay as they were recorded.
    Xla(XlaSettings),
}

fn xla_fraction(variable: FractionVariable, value: &str) -> Result<XlaFraction, WhatIfError> {
    let fraction = match variable {
        FractionVariable::Flag => Some(value.parse()?),
        _ if value.is_empty() => Some(XlaFraction::FIXED_DEFAULT),
        _ => value.parse().ok().map(XlaFraction::fixed),
    };
    let fraction = fraction.filter(|it| FRACTIONS.contains(&it.start));
    fraction.ok_or_else(|| WhatIfError::NotAFraction(value.into()))
}

fn xla_switch(value: &str, default: bool) -> Result<Option<bool>, WhatIfError> {
    match value {
        "false" | "False" | "0" => Ok(Some(false)),
        "true" | "True" | "1" => Ok(Some(true)),
        "" => Ok(Some(default)),
        _ => Err(WhatIfError::NotASwitch(value.into())),
    }
}

impl FromStr for AskedSettings {
    type Err = WhatIfError;

    fn from_str(text: &str) -> Result<Self, WhatIfError> {
        let assignments = pasted_settings::assignments(text);
        if assignments.iter().all(|(name, _)| name.starts_with("PYTORCH")) {
            let conf = pasted_settings::torch_conf(text);
            conf.parse::<TorchSettings>()?;
            return Ok(Self::Torch(conf));
        }
        let mut asked = XlaSettings::default();
        for (name, value) in assignments {
            match (name.as_str(), name.parse()) {
                (XlaSettings::PREALLOCATE, _) => asked.preallocates = xla_switch(&value, true)?,
                (XlaSettings::UNIFIED, _) => asked.unified = xla_switch(&value, false)?,
                (_, Ok(_)) if asked.variable == Some(FractionVariable::Flag) => {}
                (_, Ok(variable)) => {
                    asked.fraction = Some(xla_fraction(variable, &value)?);
                    asked.variable = Some(variable);
                }
                (_, Err(_)) => return Err(WhatIfError::OtherVariable(name)),
            }
        }
        Ok(Self::Xla(asked))
    }
}

/// A limit on the allocator as the user writes it: a size, or a share of the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AskedLimit {
    Size(Bytes),
    /// A share of the GPU's total memory, above 0 and at most 1.
    Share(f64),
}

impl FromStr for AskedLimit {
    type Err = WhatIfError;

    /// A number with a point and no unit is a share, as it is to `per_process_memory_fraction`.
    fn from_str(text: &str) -> Result<Self, WhatIfError> {
        let text = pasted_settings::unquoted(text);
        let number = |text: &str| text.trim().parse::<f64>().ok();
        let share = match (text.strip_suffix('%'), text.parse::<Bytes>()) {
            (Some(percent), _) => number(percent).map(|percent| percent / 100.0),
            (None, Err(ParseSizeError::PartOfAByte(_))) => number(text),
            (None, Ok(Bytes(1))) if text.contains('.') => number(text),
            (None, size) => return Ok(Self::Size(size?)),
        };
        let share = share.filter(|&share| share > 0.0 && share <= 1.0);
        share.map(Self::Share).ok_or_else(|| WhatIfError::NotAShare(text.into()))
    }
}

/// What a what-if should change: the allocator's settings, its limit or the GPU. The default
/// compares the usual settings on the recorded GPU.
#[derive(Clone, Debug, Default)]
pub struct WhatIfQuestion {
    pub asked: Option<AskedSettings>,
    pub limit: Option<Bytes>,
    /// A limit given as a share of the GPU. `resolve_share` turns it into `limit` once the GPU's
    /// size is known.
    pub share: Option<f64>,
    /// The GPU to use in place of the recorded one.
    pub gpu: Option<TargetGpu>,
    /// The changes to the program that are to be combined. With `None`, the cheapest are.
    pub fixes: Option<Vec<FixKind>>,
}

impl WhatIfQuestion {
    pub fn resolve_share(&self, recorded: Option<Bytes>) -> Result<Self, WhatIfError> {
        let Some(share) = self.share else { return Ok(self.clone()) };
        let total = self.gpu.map(|gpu| gpu.total).or(recorded);
        let limit = total.ok_or(WhatIfError::ShareNeedsGpu)?.scaled(share);
        Ok(Self { limit: Some(limit), share: None, ..self.clone() })
    }

    /// Whether the question keeps the recorded GPU and limits.
    pub fn keeps_limits(&self) -> bool {
        self.limit.is_none() && self.gpu.is_none()
    }
}

#[cfg(test)]
mod tests;

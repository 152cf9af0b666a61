//! A lesson's `fit:` line, and the figures of its answer.

use anyhow::{Context, Result, anyhow, ensure};
use gpumem_analysis::fit::{SizePredictor, parse_size};
use gpumem_analysis::whatif::WhatIfQuestion;
use gpumem_core::model::{Bytes, FitReport};
use gpumem_core::store::History;

/// A function that formats one figure of a `fit` answer for a lesson's text.
type FitFormatter = fn(&FitReport) -> Option<String>;

const FIGURES: [(&str, FitFormatter); 5] = [
    ("fit.largest", |fit| Some(fit.largest?.to_string())),
    ("fit.safe", |fit| fit.limit.map(|_| fit.safe.map_or("none".into(), |it| it.to_string()))),
    ("fit.limit", |fit| Some(fit.limit?.brief())),
    ("fit.fixed", |fit| Some(fit.total.fixed.to_string())),
    ("fit.each", |fit| Some(fit.total.per_unit.to_string())),
];

pub fn is_figure(name: &str) -> bool {
    FIGURES.iter().any(|(known, _)| *known == name)
}

pub fn figure(fit: &FitReport, name: &str) -> Option<String> {
    FIGURES.iter().find(|(known, _)| *known == name).and_then(|(_, value)| value(fit))
}

/// A lesson's `fit:` line: the recorded runs with their batch sizes, and the memory limit that a
/// batch has to fit in.
#[derive(Clone, Debug, Default)]
pub struct FitSpec {
    runs: Vec<(u64, String)>,
    limit: Option<Bytes>,
}

impl FitSpec {
    pub(super) fn parse(words: &str) -> Result<Self> {
        let mut spec = Self::default();
        for word in words.split_whitespace() {
            let mistake = || anyhow!("`{word}` is neither SIZE=FILE nor limit=SIZE");
            match word.split_once('=').ok_or_else(mistake)? {
                ("limit", size) => spec.limit = Some(size.parse()?),
                (size, file) => {
                    spec.runs.push((parse_size(size).ok_or_else(mistake)?, file.into()))
                }
            }
        }
        ensure!(!spec.runs.is_empty(), "`fit:` needs runs, as in 4=a.pickle 8=b.pickle");
        Ok(spec)
    }

    pub fn answer(&self, mut load: impl FnMut(&str) -> Result<History>) -> Result<FitReport> {
        let runs = self.runs.iter().map(|(size, file)| Ok((*size, load(file)?)));
        let question = WhatIfQuestion { limit: self.limit, ..WhatIfQuestion::default() };
        let predictor =
            SizePredictor::new(runs.collect::<Result<_>>()?, &question).context("`fit:`")?;
        let fit = predictor.answer(&[]);
        Ok(FitReport { curve: predictor.curve(&fit), ..fit })
    }
}

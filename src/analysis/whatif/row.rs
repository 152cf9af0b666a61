//! One setup of one cache, with how its replay went and how a user would ask for it.

use std::cmp::Reverse;

use gpumem_core::model::{Bytes, ConfVariable, Cure, Variant, XlaSettings};

use super::fraction::{assignment, fraction_of};
use super::replay::{Outcome, Stage};
use super::workload::Setup;

/// One row of a what-if's table: a setup of one cache, and the outcome of replaying the workload
/// with it.
#[derive(Clone)]
pub struct Row {
    /// The index of the varied cache among the workload's caches.
    pub cache: usize,
    pub setup: Setup,
    pub outcome: Outcome,
    /// The smallest limit under which this setup fits, if that has been searched for.
    pub smallest_limit: Option<Bytes>,
}

/// Quotes a value for a shell, if it needs quoting.
fn quoted(value: &str) -> String {
    if value.chars().all(|c| c.is_ascii_alphanumeric() || "_:,.".contains(c)) {
        value.into()
    } else {
        format!("'{}'", value.replace('\'', r"'\''"))
    }
}

impl Row {
    pub fn of(stage: Stage, cache: usize, setup: Setup) -> Self {
        Self { cache, outcome: stage.replay(cache, &setup), setup, smallest_limit: None }
    }

    /// Returns the sort key. Rows that fit come first, and after an OOM the best leaves the most
    /// room beside the failed request.
    pub fn rank(&self) -> impl Ord + use<> {
        let Outcome { fits, spare, allocations, peak_committed, .. } = self.outcome;
        (!fits, Reverse(spare), Reverse(allocations), peak_committed)
    }

    pub fn limit(&self) -> Option<Bytes> {
        self.setup.limit()
    }

    fn recorded<'a>(&self, stage: Stage<'a>) -> &'a Setup {
        &stage.workload.caches[self.cache].setup
    }

    /// Returns the environment variable and value that differ from the recorded setup. Returns
    /// `None` if the only difference is a limit that the program set by a call.
    fn assignment(&self, stage: Stage) -> Option<(String, String)> {
        match (&self.setup, self.recorded(stage)) {
            (Setup::Torch { conf, .. }, Setup::Torch { conf: own, .. }) if conf == own => None,
            (Setup::Torch { conf, .. }, _) => Some((ConfVariable::Cuda.to_string(), conf.clone())),
            (Setup::Xla { preallocates, .. }, Setup::Xla { preallocates: own, .. })
                if preallocates != own =>
            {
                Some((XlaSettings::PREALLOCATE.into(), preallocates.to_string()))
            }
            (Setup::Xla { .. }, _) => {
                let variable = stage.workload.caches[self.cache].xla.variable.unwrap_or_default();
                let fraction = fraction_of(&self.setup, stage.bounds.card?);
                Some(assignment(fraction, variable, 2))
            }
        }
    }

    pub fn line_to_paste(&self, stage: Stage) -> Option<String> {
        let (variable, value) = self.assignment(stage)?;
        Some(match value.as_str() {
            "" => format!("unset {variable}"),
            flag if variable == XlaSettings::FLAGS => {
                format!("export {variable}=\"${variable} {flag}\"")
            }
            value => format!("export {variable}={}", quoted(value)),
        })
    }

    pub fn conf(&self) -> Option<&str> {
        if let Setup::Torch { conf, .. } = &self.setup { Some(conf) } else { None }
    }

    /// Describes the row as a fix for the OOM, or returns `None` if it did not get past it.
    pub fn cure(&self, stage: Stage, rows: &[Row]) -> Option<Cure> {
        let spare = self.outcome.spare?;
        let mut change = match self.assignment(stage) {
            Some((variable, value)) if value.is_empty() => format!("Unset {variable}"),
            Some((variable, flag)) if variable == XlaSettings::FLAGS => {
                format!("Add {flag} to {variable}")
            }
            Some((variable, value)) => format!("Set {variable}={}", quoted(&value)),
            None => "Raise or remove the limit of set_per_process_memory_fraction".into(),
        };
        if let Some(pool) = &stage.workload.caches[self.cache].pool_name {
            change += &format!(" (here, an option of `pool {pool}`)");
        }
        let is_alternative = |row: &&Row| {
            (row.cache, row.limit()) == (self.cache, self.limit())
                && row.setup != self.setup
                && row.outcome.spare.is_some()
        };
        let confs = rows.iter().filter(is_alternative).filter_map(Row::conf);
        let named = confs.map(|conf| if conf.is_empty() { "the default settings" } else { conf });
        let alternatives = named.map(String::from).collect();
        Some(Cure { change, spare, alternatives, has_no_limit: self.limit().is_none() })
    }

    pub fn variant(&self, stage: Stage, recorded: bool) -> Variant {
        let Outcome { fits, allocations, retries, peak_committed, spare, .. } = self.outcome;
        let conf = match &self.setup {
            Setup::Torch { conf, .. } => conf.clone(),
            Setup::Xla { .. } => self
                .assignment(stage)
                .map_or_else(String::new, |(variable, value)| format!("{variable}={value}")),
        };
        let caches = &stage.workload.caches;
        Variant {
            conf,
            limit: self.limit(),
            fits,
            allocations,
            retries,
            peak_committed,
            spare,
            smallest_limit: self.smallest_limit,
            recorded,
            pool: caches[self.cache].pool_name.clone().filter(|_| caches.len() > 1),
        }
    }
}

//! One setup of one cache, with how its replay went and how a user would ask for it.

use std::cmp::Reverse;

use gpumem_core::model::{AllocConfVariable, Bytes, SettingsFix, WhatIfVariant, XlaSettings};

use super::fraction::{assignment, fraction_of};
use super::replay::{ReplayEnvironment, ReplayOutcome};
use super::workload::AllocatorSetup;

/// One row of a what-if's table: a setup of one cache, and the outcome of replaying the workload
/// with it.
#[derive(Clone)]
pub struct WhatIfRow {
    /// The index of the varied cache among the workload's caches.
    pub cache: usize,
    pub setup: AllocatorSetup,
    pub outcome: ReplayOutcome,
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

impl WhatIfRow {
    pub fn of(environment: ReplayEnvironment, cache: usize, setup: AllocatorSetup) -> Self {
        Self { cache, outcome: environment.replay(cache, &setup), setup, smallest_limit: None }
    }

    /// Returns the sort key. Rows that fit come first, and after an OOM the best leaves the most
    /// room beside the failed request.
    pub fn rank(&self) -> impl Ord + use<> {
        let ReplayOutcome { fits, spare, allocations, peak_committed, .. } = self.outcome;
        (!fits, Reverse(spare), Reverse(allocations), peak_committed)
    }

    pub fn limit(&self) -> Option<Bytes> {
        self.setup.limit()
    }

    fn recorded<'a>(&self, environment: ReplayEnvironment<'a>) -> &'a AllocatorSetup {
        &environment.workload.caches[self.cache].setup
    }

    /// Returns the environment variable and value that differ from the recorded setup. Returns
    /// `None` if the only difference is a limit that the program set by a call.
    fn assignment(&self, environment: ReplayEnvironment) -> Option<(String, String)> {
        match (&self.setup, self.recorded(environment)) {
            (AllocatorSetup::Torch { conf, .. }, AllocatorSetup::Torch { conf: own, .. })
                if conf == own =>
            {
                None
            }
            (AllocatorSetup::Torch { conf, .. }, _) => {
                Some((AllocConfVariable::Cuda.to_string(), conf.clone()))
            }
            (
                AllocatorSetup::Xla { preallocates, .. },
                AllocatorSetup::Xla { preallocates: own, .. },
            ) if preallocates != own => {
                Some((XlaSettings::PREALLOCATE.into(), preallocates.to_string()))
            }
            (AllocatorSetup::Xla { .. }, _) => {
                let variable =
                    environment.workload.caches[self.cache].xla.variable.unwrap_or_default();
                let fraction = fraction_of(&self.setup, environment.bounds.gpu?);
                Some(assignment(fraction, variable, 2))
            }
        }
    }

    pub fn line_to_paste(&self, environment: ReplayEnvironment) -> Option<String> {
        let (variable, value) = self.assignment(environment)?;
        Some(match value.as_str() {
            "" => format!("unset {variable}"),
            flag if variable == XlaSettings::FLAGS => {
                format!("export {variable}=\"${variable} {flag}\"")
            }
            value => format!("export {variable}={}", quoted(value)),
        })
    }

    pub fn conf(&self) -> Option<&str> {
        if let AllocatorSetup::Torch { conf, .. } = &self.setup { Some(conf) } else { None }
    }

    /// Describes the row as a fix for the OOM, or returns `None` if it did not get past it.
    pub fn as_fix(
        &self,
        environment: ReplayEnvironment,
        rows: &[WhatIfRow],
    ) -> Option<SettingsFix> {
        let spare = self.outcome.spare?;
        let mut change = match self.assignment(environment) {
            Some((variable, value)) if value.is_empty() => format!("Unset {variable}"),
            Some((variable, flag)) if variable == XlaSettings::FLAGS => {
                format!("Add {flag} to {variable}")
            }
            Some((variable, value)) => format!("Set {variable}={}", quoted(&value)),
            None => "Raise or remove the limit of set_per_process_memory_fraction".into(),
        };
        if let Some(pool) = &environment.workload.caches[self.cache].pool_name {
            change += &format!(" (here, an option of `pool {pool}`)");
        }
        let is_alternative = |row: &&WhatIfRow| {
            (row.cache, row.limit()) == (self.cache, self.limit())
                && row.setup != self.setup
                && row.outcome.spare.is_some()
        };
        let confs = rows.iter().filter(is_alternative).filter_map(WhatIfRow::conf);
        let named = confs.map(|conf| if conf.is_empty() { "the default settings" } else { conf });
        let alternatives = named.map(String::from).collect();
        Some(SettingsFix { change, spare, alternatives, has_no_limit: self.limit().is_none() })
    }

    pub fn variant(&self, environment: ReplayEnvironment, recorded: bool) -> WhatIfVariant {
        let ReplayOutcome { fits, allocations, retries, peak_committed, spare, .. } = self.outcome;
        let conf = match &self.setup {
            AllocatorSetup::Torch { conf, .. } => conf.clone(),
            AllocatorSetup::Xla { .. } => self
                .assignment(environment)
                .map_or_else(String::new, |(variable, value)| format!("{variable}={value}")),
        };
        let caches = &environment.workload.caches;
        WhatIfVariant {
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

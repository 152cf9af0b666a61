//! One setup of one cache, with how its replay went and how a user would ask for it.

use std::cmp::Reverse;

use gpumem_core::model::{AllocConfVariable, Bytes, SettingsFix, WhatIfVariant, XlaSettings};

use super::fraction::{Assignment, assignment, fraction_of};
use super::replay::{ReplayEnvironment, ReplayOutcome};
use super::schedule::Completion;
use super::workload::{AllocatorSetup, RecordedAllocator};

/// One row of `whatif`'s table: the settings of one allocator, and the outcome of replaying the
/// workload with them.
#[derive(Clone)]
pub struct WhatIfRow<'a> {
    pub environment: ReplayEnvironment<'a>,
    /// The index of the varied cache among the workload's caches.
    pub cache: usize,
    pub setup: AllocatorSetup,
    pub outcome: ReplayOutcome,
    /// The smallest limit under which this setup fits, if that has been searched for.
    pub smallest_limit: Option<Bytes>,
}

/// Quotes a value for a shell, if it needs quoting.
fn quoted(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "_:,.".contains(c));
    if is_plain { value.into() } else { format!("'{}'", value.replace('\'', r"'\''")) }
}

impl<'a> WhatIfRow<'a> {
    pub fn of(environment: ReplayEnvironment<'a>, cache: usize, setup: AllocatorSetup) -> Self {
        let outcome = environment.replay(cache, &setup);
        Self { environment, cache, setup, outcome, smallest_limit: None }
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

    /// Returns the varied cache as it was recorded.
    pub fn recorded(&self) -> &'a RecordedAllocator {
        &self.environment.workload.caches[self.cache]
    }

    /// Returns the environment variable and value that differ from the recorded setup. Returns
    /// `None` if the only difference is a limit that the program set by a call.
    fn assignment(&self) -> Option<Assignment> {
        let RecordedAllocator { setup: own, xla, .. } = self.recorded();
        if let Some(conf) = self.setup.conf() {
            let is_changed = own.conf() != Some(conf);
            return is_changed.then(|| (AllocConfVariable::Cuda.to_string(), conf.into()));
        }
        let preallocates = self.setup.preallocates();
        if own.is_xla() && own.preallocates() != preallocates {
            return Some((XlaSettings::PREALLOCATE.into(), preallocates.to_string()));
        }
        let fraction = fraction_of(&self.setup, self.environment.bounds.gpu?);
        Some(assignment(fraction, xla.variable.unwrap_or_default(), 2))
    }

    pub fn line_to_paste(&self) -> Option<String> {
        let (variable, value) = self.assignment()?;
        Some(match value.as_str() {
            "" => format!("unset {variable}"),
            flag if variable == XlaSettings::FLAGS => {
                format!("export {variable}=\"${variable} {flag}\"")
            }
            value => format!("export {variable}={}", quoted(value)),
        })
    }

    /// Describes the row as a fix for the OOM, or returns `None` if it did not get past it.
    pub fn as_fix(&self, rows: &[Self]) -> Option<SettingsFix> {
        let spare = self.outcome.spare?;
        let mut change = match self.assignment() {
            Some((variable, value)) if value.is_empty() => format!("Unset {variable}"),
            Some((name, flag)) if name == XlaSettings::FLAGS => format!("Add {flag} to {name}"),
            Some((variable, value)) => format!("Set {variable}={}", quoted(&value)),
            None => "Raise or remove the limit of set_per_process_memory_fraction".into(),
        };
        if let Some(pool) = &self.recorded().pool_name {
            change += &format!(" (here, an option of `pool {pool}`)");
        }
        let is_alternative = |row: &&WhatIfRow| {
            (row.cache, row.limit()) == (self.cache, self.limit())
                && row.setup != self.setup
                && row.outcome.spare.is_some()
        };
        let confs = rows.iter().filter(is_alternative).filter_map(|row| row.setup.conf());
        let named = confs.map(|conf| if conf.is_empty() { "the default settings" } else { conf });
        let alternatives = named.map(String::from).collect();
        let goal = match self.environment.workload.completion {
            Completion::None => "past this request",
            Completion::FromEarlierIteration => "to the end of the iteration",
            Completion::FromRoles => "through this pass, as far as can be estimated",
        };
        Some(SettingsFix {
            change,
            spare,
            alternatives,
            goal,
            has_no_limit: self.limit().is_none(),
        })
    }

    pub fn variant(&self, recorded: bool) -> WhatIfVariant {
        let ReplayOutcome { fits, allocations, retries, peak_committed, spare, .. } = self.outcome;
        let of_xla = || self.assignment().map(|(variable, value)| format!("{variable}={value}"));
        let caches = &self.environment.workload.caches;
        WhatIfVariant {
            conf: self.setup.conf().map(String::from).or_else(of_xla).unwrap_or_default(),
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

//! Turns a history into verdicts, findings and reports. The same diagnosis serves the sandbox,
//! traces, files and logs.

mod advice;
mod dry_run;
mod failure;
mod failure_list;
mod gaps;
mod gauge;
mod growth;
mod holder_index;
mod holdings;
mod live;
mod notes;
mod overview;
mod ranks;
mod reasons;
mod report;
mod tables;

pub use dry_run::{DryRunOutcome, dry_run_notes};
pub use failure::{OomDiagnosis, failure_at, shortage_at};
pub use growth::{GrowthWarning, GrowthWatch, growth, growth_so_far};
pub use live::LiveDiagnosis;
pub use overview::HistoryOverview;
pub use ranks::is_job;
pub use reasons::what_if;
pub use report::{report, report_on};

pub use crate::oom::{
    first_cause, has_run_out, keeps_running_out, main_failure, main_track, main_track_among,
    verdict_without_advice,
};

#[cfg(test)]
mod tests;

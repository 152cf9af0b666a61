//! Turns a history into verdicts, findings and reports. The same diagnosis serves the sandbox,
//! traces, files and logs.

mod advice;
mod blame;
mod failure;
mod focus;
mod follower;
mod gaps;
mod gauge;
mod growth;
mod holdings;
mod notes;
mod ranks;
mod report;
mod roster;
mod survey;
mod tables;

pub use failure::{Failure, failure_at, shortage_at};
pub use follower::Follower;
pub use growth::{growth, growth_so_far};
pub use ranks::is_job;
pub use report::{report, report_on};
pub use survey::Survey;

pub use crate::oom::{
    failure_that_matters, first_cause, has_run_out, keeps_running_out, subject, subject_among,
    verdict_without_advice,
};

#[cfg(test)]
mod tests;

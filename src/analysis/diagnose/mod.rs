//! One diagnosis for the lab, traces, files and logs: evidence in, verdict out.

mod advice;
mod apart;
mod blame;
pub(crate) mod case;
mod device_rules;
pub(crate) mod failure;
mod focus;
mod follower;
mod gaps;
mod gauge;
mod growth;
mod holdings;
mod homes;
mod notes;
mod outside_rules;
mod ranks;
mod report;
mod roster;
mod rules;
mod sharing_rules;
mod survey;
pub(crate) mod survival;
mod tables;
mod unified_rules;

pub use failure::{Failure, failure_at, first_cause, shortage_at, verdict_without_advice};
pub use follower::Follower;
pub use growth::{growth, growth_so_far};
pub use ranks::is_job;
pub use report::{report, report_on, subject, subject_among};
pub use survey::Survey;
pub use survival::{failure_that_matters, has_run_out, keeps_running_out};

#[cfg(test)]
mod tests;

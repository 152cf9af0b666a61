//! One diagnosis for the lab, traces, files and logs: evidence in, verdict out.

mod advice;
mod blame;
mod case;
mod device_rules;

mod failure;
mod focus;
mod gaps;
mod gauge;
mod growth;
mod holdings;
mod notes;
mod outside_rules;
mod recoverable;
mod report;
mod rules;
mod tables;
pub mod whatif;

pub use failure::{Failure, failure_at, first_cause, shortage_at, verdict_at};
pub use growth::growth;
pub use report::{report, report_on, subject};

#[cfg(test)]
mod tests;

//! Finds the cause of an out-of-memory error (OOM), and whether the program survived it. `whatif`,
//! `diagnose` and `fit` all build on this module, which needs only `query`.

mod apart;
mod case;
mod device_rules;
mod occurrence;
mod outside_rules;
mod rules;
mod sharing_rules;
mod subject;
mod survival;
mod unified_rules;

pub use case::{Case, DRIVER_SLACK, REAL_SHARE, position_of_state};
pub use occurrence::{
    cause_at, cause_without_history, first_cause, verdict_without_advice, with_case,
};
pub use outside_rules::BEYOND_MOST_HOSTS;
pub use rules::decide;
pub use subject::{subject, subject_among};
pub use survival::{
    failure_that_matters, fatal_failure, first_unsurvived, has_run_out, is_survived,
    keeps_running_out,
};

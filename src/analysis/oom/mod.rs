//! Finds the cause of an out-of-memory error (OOM), and whether the program survived it. `whatif`,
//! `diagnose` and `fit` all build on this module, which needs only `query`.

mod case;
mod device_rules;
mod in_track;
mod main_track;
mod non_device_rules;
mod rules;
mod sharing_rules;
mod survival;
mod unavailable_cache;
mod unified_rules;

pub use case::{DRIVER_SLACK, OomCase, SIGNIFICANT_SHARE, position_of_state};
pub use in_track::{
    cause_at, cause_without_history, first_cause, verdict_without_advice, with_case,
};
pub use main_track::{main_track, main_track_among};
pub use non_device_rules::BEYOND_MOST_HOSTS;
pub use rules::decide;
pub use survival::{
    fatal_failure, first_unsurvived, has_run_out, is_survived, keeps_running_out, main_failure,
};

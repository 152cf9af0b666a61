//! Finds the cause of an out-of-memory error (OOM), and whether the program survived it. `whatif`,
//! `diagnose` and `fit` all build on this module, which needs only `query`.

mod case;
mod device_rules;
mod gpu_table;
mod non_device_rules;
mod rules;
mod sharing_rules;
mod situations;
mod survival;
mod unavailable_cache;

pub use case::{DRIVER_SLACK, OomCase, SIGNIFICANT_SHARE, position_of_state};
pub use gpu_table::GpuTable;
pub use rules::{
    cause_at, cause_without_history, decide, first_cause, verdict_without_advice, with_case,
};
pub use situations::{Situation, Topic, known_advice, known_fix, situation};
pub use survival::{
    fatal_failure, first_unsurvived, has_run_out, is_survived, keeps_running_out, main_failure,
    main_track, main_track_among,
};

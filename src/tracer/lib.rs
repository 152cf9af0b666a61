//! The tracer starts a program with the injected library and the Python hook, or attaches them to
//! one that is running. Its supervisor turns what they report into events.
//!
//! Everything that a process reports comes through one ring, in the order in which it happened.
//! Each process and device is one track, in which no byte counts twice.

#![cfg(target_os = "linux")]

mod allocations;
mod attach;
mod backward;
mod bfc;
mod call;
mod chunks;
mod clock;
mod cupti;
mod debugger;
mod device;
mod devices;
mod dry_run;
mod environment;
mod exception;
mod existing;
mod folder;
mod gpu_environment;
mod gpu_monitor;
mod gpu_sampler;
mod gpu_samples;
mod gpu_usage;
mod graphs;
mod helper_process;
mod key_table;
mod mapped_ring;
mod message;
mod nvml_identity;
mod oom;
mod physical;
mod pools;
mod process;
mod program;
mod queue;
mod relay;
mod report_request;
mod scanned;
mod screen_connection;
mod setup;
mod signals;
mod sink;
mod sources;
mod supervisor;
mod symbolizer;
mod terminal;
mod torch;
mod torch_history;
mod tracer;
mod track_writer;
mod trial;
mod uses;
mod variables;
mod xla;

pub use attach::{AttachOptions, Attachment, Declined, standby_command, traced_already};
pub use cupti::{INSTALL_ADVICE, find_cupti};
pub use dry_run::{DryRunOptions, try_dry_run};
pub use environment::TracedParts;
pub use environment::is_injection_taken;
pub use folder::RunFolder;
pub use program::end_like;
pub use relay::TraceOutput;
pub use report_request::ask as ask_for_history;
pub use screen_connection::ScreenRequest;
pub use signals::{BlockedSignals, InheritedSignals, PendingSignals, RawSignal};
pub use sources::SourceRecording;
pub use supervisor::TRY_A_DRY_RUN;
pub use terminal::TerminalSize;
pub use tracer::{TraceOptions, Tracer};
pub use trial::{Trial, TrialEnd, TrialObserver};

/// Runs this process as the helper that `name` stands for, if any, and returns its exit code. `pid`
/// is the argument after the name.
pub fn run_helper_process(name: &str, pid: &str) -> Option<u8> {
    let result = match (name.parse().ok()?, pid.parse::<u32>()) {
        (helper_process::HelperProcess::SignalProbe, _) => signals::run_probe().map(|()| 0),
        (helper_process::HelperProcess::SessionLeader, Ok(pid)) => {
            terminal::run_session_leader(pid as i32).map(end_like)
        }
        (helper_process::HelperProcess::Watchdog, Ok(pid @ 2..)) => {
            trial::run_watchdog(pid).map(|()| 0)
        }
        _ => return None,
    };
    Some(result.unwrap_or(1))
}

#[cfg(test)]
mod tests;

//! What this crate does differently on each operating system.

use std::process::ExitStatus;

/// The status as wait(2) encodes it, on a system that has one.
#[cfg(unix)]
pub fn wait_status(status: ExitStatus) -> Option<i32> {
    Some(std::os::unix::process::ExitStatusExt::into_raw(status))
}

#[cfg(not(unix))]
pub fn wait_status(_: ExitStatus) -> Option<i32> {
    None
}

//! The failures that have an exit code of their own.

use std::fmt::Display;

/// The error for work that was interrupted by this signal.
#[derive(Debug, thiserror::Error)]
#[error("stopped by signal {0}")]
pub struct Signalled(pub i32);

/// The error for wrong usage or an unreadable input file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(String);

impl BadInput {
    /// The same exit code as clap uses for wrong arguments. Other failures exit with 1.
    pub const EXIT_CODE: u8 = 2;
}

pub fn bad_input(problem: impl Display) -> anyhow::Error {
    BadInput(problem.to_string()).into()
}

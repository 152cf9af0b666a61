//! The failures that have an exit code of their own.

use std::fmt::Display;

/// Work was given up because this signal came.
#[derive(Debug, thiserror::Error)]
#[error("stopped by signal {0}")]
pub struct Signalled(pub i32);

/// The usage was wrong, or an input could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(String);

impl BadInput {
    /// As clap's for wrong arguments. Other failures exit with 1.
    pub const EXIT_CODE: u8 = 2;
}

pub fn bad_input(problem: impl Display) -> anyhow::Error {
    BadInput(problem.to_string()).into()
}

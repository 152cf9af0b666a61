//! The error type of script commands.

use gpumem_driver::DriverError;

/// The reason why a script command did not succeed.
#[derive(derive_more::From)]
pub(super) enum CommandError {
    /// The command was skipped, because it names something that does not exist, usually because its
    /// creation failed.
    Skipped(String),
    #[from]
    Driver(DriverError),
}

/// Returns the error for a command that one of the sandbox's guards refuses to run.
pub(super) fn refused<T>(reason: impl Into<String>) -> Result<T, CommandError> {
    Err(DriverError::Refused(reason.into()).into())
}

pub(super) fn missing(name: &str) -> CommandError {
    CommandError::Skipped(format!("`{name}` does not exist"))
}

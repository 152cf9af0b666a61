//! Why a command did not succeed.

use gpumem_driver::DriverError;

pub(super) enum Stop {
    /// It names something whose creation failed.
    Skipped(String),
    Driver(DriverError),
}

impl From<DriverError> for Stop {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

pub(super) fn refused<T>(reason: impl Into<String>) -> Result<T, Stop> {
    Err(DriverError::Refused(reason.into()).into())
}

pub(super) fn missing(name: &str) -> Stop {
    Stop::Skipped(format!("`{name}` does not exist"))
}

//! The errors of driver calls.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The result of a driver call, or of work that consists of such calls.
pub type Result<T, E = DriverError> = std::result::Result<T, E>;

/// Why a driver call failed. cudarc's error type is not used, because it needs a driver even to be
/// printed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub enum DriverError {
    /// A CUDA error, identified by the driver's name for it.
    Cuda(Cow<'static, str>),
    /// The driver is too old for the call, or the platform lacks it.
    Unsupported(String),
    /// The worker process died or was interrupted.
    WorkerGone(String),
    /// One of the tool's guards stopped the call before it was made.
    Refused(String),
}

impl DriverError {
    pub const OUT_OF_MEMORY: Self = Self::named("CUDA_ERROR_OUT_OF_MEMORY");
    pub const INVALID_VALUE: Self = Self::named("CUDA_ERROR_INVALID_VALUE");

    pub const fn named(name: &'static str) -> Self {
        Self::Cuda(Cow::Borrowed(name))
    }

    pub fn is_out_of_memory(&self) -> bool {
        *self == Self::OUT_OF_MEMORY
    }
}

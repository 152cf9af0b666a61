//! The errors of starting the worker process and loading the CUDA driver in it.

use std::io;

use serde::{Deserialize, Serialize};

use crate::DriverError;

/// Why the worker process could not load the CUDA driver. It is sent to the parent through the
/// pipe.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum DriverLoadError {
    #[error("the CUDA driver library (libcuda.so.1) was not found")]
    NotFound,
    #[error("the CUDA library is the toolkit's stub; take its `stubs` folder off the library path")]
    Stub,
    #[error(transparent)]
    MissingFunction(DriverError),
    #[error("cuDriverGetVersion gave {0}")]
    NoVersion(DriverError),
}

/// Why the CUDA worker process could not be started.
#[derive(Debug, thiserror::Error)]
pub enum WorkerStartError {
    #[error("the worker process did not start: {0}")]
    Spawn(io::Error),
    #[error(transparent)]
    Load(#[from] DriverLoadError),
    #[error(transparent)]
    WorkerGone(DriverError),
    #[error("the worker process gave an unexpected answer")]
    UnexpectedAnswer,
    #[error("{0}")]
    Aslr(String),
}

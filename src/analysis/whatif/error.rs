//! The errors of a what-if.

use gpumem_core::model::{AllocConfError, Bytes, NotAnXlaFraction, ParseSizeError};

/// The reason why a what-if question cannot be parsed or answered.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WhatIfError {
    #[error("no `{0}` fix can be replayed for this run; those that can are: {1}")]
    NoSuchFix(gpumem_core::model::FixKind, String),
    #[error("there is nothing to replay")]
    NoTrack,
    #[error(
        "there are no device allocations here to replay; a PyTorch snapshot or a recording of \
         `run` has them"
    )]
    NoAllocations,
    #[error(
        "a profiler trace has no segments, streams or sizes before rounding, so it cannot be \
         replayed; a PyTorch snapshot or a recording of `run` can"
    )]
    NoSegments,
    #[error("{0} is alive at once, which no setting can fit on any GPU")]
    BeyondAnyGpu(Bytes),
    #[error(transparent)]
    Conf(#[from] AllocConfError),
    #[error(
        "`{0}` is not a fraction from 0.01 to 1, or to 100 with unified memory; a range such as \
         0.75+ goes in XLA_FLAGS=--xla_gpu_memory_fraction_policy"
    )]
    NotAFraction(String),
    #[error(transparent)]
    Policy(#[from] NotAnXlaFraction),
    #[error("a fraction of {0} is more than the GPU has, which needs TF_FORCE_UNIFIED_MEMORY=1")]
    BeyondTheGpu(f64),
    #[error("that setting of XLA's is true or false, not `{0}`")]
    NotASwitch(String),
    #[error("{0} is not a setting of XLA's that can be replayed")]
    OtherVariable(String),
    #[error(transparent)]
    Size(#[from] ParseSizeError),
    #[error("`{0}` is neither a size, such as 24GiB, nor a share of the GPU, such as 50% or 0.5")]
    NotAShare(String),
    #[error(
        "--limit is a share of the GPU, which this file does not name: pass --sim PROFILE, or \
         give a size"
    )]
    ShareNeedsGpu,
    #[error(
        "per_process_memory_fraction needs the GPU's size, which is not recorded: pass --sim \
         PROFILE or --limit"
    )]
    TorchNeedsGpu,
    #[error("XLA's limit is a share of the GPU, which this file does not name: pass --sim PROFILE")]
    XlaNeedsGpu,
}

//! The errors of `fit`.

use crate::whatif::WhatIfError;

/// The reason why memory use at other sizes cannot be predicted from the given runs. Each run is
/// identified by its size.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FitError {
    #[error("there is no run to predict from")]
    NoRuns,
    #[error("size {0} is given twice; each run needs a size of its own")]
    SameSize(u64),
    #[error("the run at size {0}: {1}")]
    Unreadable(u64, WhatIfError),
    #[error(
        "the run at size {0} has no history of single allocations; make it with `gpumem-tui run \
         --record`, or call torch.cuda.memory._record_memory_history() before a snapshot"
    )]
    NoHistory(u64),
    #[error(
        "the run at size {0} has only XLA's totals, not its buffers and temporaries, so they \
         cannot be paired; `gpumem-tui explain` on it says why"
    )]
    OnlyTotals(u64),
    #[error("the run at size {size} has no whole iteration: {reason}")]
    NoWholeIteration { size: u64, reason: &'static str },
    #[error("the runs at sizes {} and {} are not of the same program: {reason}", sizes.0, sizes.1)]
    OtherProgram { sizes: (u64, u64), reason: String },
    #[error(
        "no allocation grew between sizes {0} and {1}; check that the program really used them"
    )]
    NothingGrew(u64, u64),
    #[error("the run at size {1} is smaller than that at size {0}; are they the wrong way round?")]
    Shrank(u64, u64),
    #[error(
        "one run can be extrapolated only by its roles, and it has none: {0}. Give two runs at \
         different sizes"
    )]
    NoRoles(String),
    #[error("nothing in the run at size {0} has the role of an activation, so nothing would grow")]
    NoActivations(u64),
    #[error(
        "size {failed} failed where size {fitted} ran, so the two did not have the same memory"
    )]
    DifferentBudgets { failed: u64, fitted: u64 },
    #[error("only one of the runs at sizes {0} and {1} has stacks; record both in the same way")]
    StacksInOneOnly(u64, u64),
    #[error("--conf: these are not settings of the allocator that served the runs")]
    OtherAllocator,
    #[error(transparent)]
    Question(#[from] WhatIfError),
}

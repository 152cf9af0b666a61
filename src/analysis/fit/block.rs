//! The blocks of a recorded run, and the rounds (the set-up and each iteration) that they belong
//! to.

use std::ops::Range;

use gpumem_core::model::{Bytes, EventId, OriginId, Phase, Role};

use crate::query::OwnerKey;
use crate::whatif::RequestRoute;

/// One allocation in a recorded run, with what is needed to replay it and to match it in a run of
/// another problem size, such as a larger batch.
#[derive(Clone, Copy)]
pub struct RecordedBlock {
    /// The event that allocated the block.
    pub born: EventId,
    pub origin: OriginId,
    /// A hash of the stack that is the same in every run. The default value means no stack.
    pub stack: OwnerKey,
    pub size: Bytes,
    pub route: RequestRoute,
    pub role: Option<Role>,
    pub phase: Option<Phase>,
    /// The index of the allocation among the workload's requests.
    pub made: usize,
    /// The index of the free among the workload's requests, if the block was freed.
    pub freed: Option<usize>,
    /// Whether the block is freed before the next one is allocated, as a kernel's workspace is.
    pub is_scratch: bool,
}

impl RecordedBlock {
    /// Whether a forward or backward pass allocated the block.
    pub fn is_in_pass(&self) -> bool {
        matches!(self.phase, Some(Phase::Forward | Phase::Backward))
    }

    /// Whether the block's role is one that lasts through all iterations.
    pub fn is_lasting(&self) -> bool {
        matches!(self.role, Some(Role::Parameter | Role::Optimizer | Role::Workspace))
    }
}

/// The blocks of a recorded run that belong to its set-up, or to one iteration of its loop.
#[derive(Clone)]
pub struct Round {
    pub blocks: Range<usize>,
    pub is_iteration: bool,
    /// Whether the round is an iteration with a backward pass.
    pub trains: bool,
}

/// One data point for extrapolating a block: the size that a run was given, such as its batch size,
/// and the block's bytes in that run.
#[derive(Clone, Copy, Debug)]
pub struct SizeSample {
    pub size: f64,
    pub bytes: f64,
}

impl SizeSample {
    pub fn new(size: u64, bytes: Bytes) -> Self {
        Self { size: size as f64, bytes: bytes.0 as f64 }
    }
}

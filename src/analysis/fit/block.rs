//! The blocks of a recorded run, and the rounds that they fall in.

use std::ops::Range;

use gpumem_core::model::{Bytes, EventId, OriginId, Phase, Role};

use crate::query::Key;
use crate::whatif::Route;

/// One allocation of a run.
#[derive(Clone, Copy)]
pub struct Block {
    /// The event that made it.
    pub born: EventId,
    pub origin: OriginId,
    /// The same for the same stack in any run. The default is for no stack.
    pub stack: Key,
    pub size: Bytes,
    pub route: Route,
    pub role: Option<Role>,
    pub phase: Option<Phase>,
    /// Positions among the workload's requests.
    pub made: usize,
    pub freed: Option<usize>,
    /// It is freed before the next block is made, as a kernel's workspace is.
    pub is_scratch: bool,
}

/// The set-up, or one iteration.
#[derive(Clone)]
pub struct Round {
    pub blocks: Range<usize>,
    pub is_iteration: bool,
    pub trains: bool,
}

/// A block's bytes in one run.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub size: f64,
    pub bytes: f64,
}

impl Sighting {
    pub fn new(size: u64, bytes: Bytes) -> Self {
        Self { size: size as f64, bytes: bytes.0 as f64 }
    }
}

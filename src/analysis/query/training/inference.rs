//! Holds the state that the role rules of all phases share: the run's passes, and the evidence
//! found so far.

use gpumem_core::model::{EventId, FastMap, OriginId, Phase};
use gpumem_core::store::EventMap;

use super::evidence::RoleEvidence;
use super::passes::TrainingPass;
use super::requests::TensorRequest;

/// The state of inferring what each block of a PyTorch run is for, such as a gradient: the
/// allocation requests, the passes that they are split into, and the evidence so far.
pub struct RoleInference<'a> {
    pub requests: &'a [TensorRequest],
    pub passes: &'a [TrainingPass],
    /// The evidence for each block, indexed by the event that allocated it.
    pub by_birth: EventMap<RoleEvidence>,
    /// The evidence that earlier blocks from each origin had. It is used for blocks whose full
    /// lifetime is not in the history.
    pub precedents: FastMap<OriginId, RoleEvidence>,
}

impl<'a> RoleInference<'a> {
    /// Returns the number and the requests of each pass in that phase.
    pub fn passes_of(&self, phase: Phase) -> Vec<(usize, &'a [TensorRequest])> {
        let chosen = (0..self.passes.len()).filter(|&number| self.passes[number].phase == phase);
        chosen.map(|number| (number, self.members(number))).collect()
    }

    pub fn members(&self, pass: usize) -> &'a [TensorRequest] {
        &self.requests[self.passes[pass].requests.clone()]
    }

    pub fn last_of(&self, pass: usize) -> &'a TensorRequest {
        &self.requests[self.passes[pass].requests.end - 1]
    }

    /// The event at which a pass begins, if there is such a pass.
    pub fn start_of(&self, pass: usize) -> Option<EventId> {
        Some(self.requests[self.passes.get(pass)?.requests.start].born)
    }

    /// The first forward pass after this pass.
    pub fn next_forward(&self, pass: usize) -> Option<usize> {
        let iteration = self.passes[pass].iteration;
        let later = self.passes.partition_point(|other| other.iteration <= iteration);
        (later..self.passes.len()).find(|&number| self.passes[number].phase == Phase::Forward)
    }

    pub fn is_in_last_iteration(&self, pass: usize) -> bool {
        self.passes.last().is_some_and(|last| last.iteration == self.passes[pass].iteration)
    }

    /// Returns whether a block was still live at the last request. Frees after that come from the
    /// program exiting or unwinding, and say nothing about the block.
    pub fn keeps(&self, block: &TensorRequest) -> bool {
        self.requests.last().is_none_or(|last| block.outlives(last.born))
    }

    pub fn evidence(&self, block: &TensorRequest) -> RoleEvidence {
        self.by_birth[block.born]
    }

    pub fn set(&mut self, block: &TensorRequest, reason: RoleEvidence) {
        self.by_birth[block.born] = reason;
    }

    /// Sets the evidence for a block whose whole lifetime was seen, and records it as the precedent
    /// for its origin. One line can allocate both long-lived and short-lived blocks, as in a stack
    /// of layers; the long-lived ones are then the precedent.
    pub fn set_precedent(&mut self, block: &TensorRequest, reason: RoleEvidence) {
        self.set(block, reason);
        let precedent = self.precedents.entry(block.origin).or_insert(reason);
        if reason != RoleEvidence::ShortLived {
            *precedent = reason;
        }
    }

    pub fn precedent(&self, block: &TensorRequest) -> Option<RoleEvidence> {
        self.precedents.get(&block.origin).copied()
    }
}

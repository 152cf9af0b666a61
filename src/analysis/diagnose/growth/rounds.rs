//! Decides whether two requests from one stack were made in different rounds of the program's loop.

use std::ops::Range;

use gpumem_core::model::{EventId, FastMap, OriginId, Phase};
use gpumem_core::store::Track;

use super::memory::LONGEST_SCAN;
use crate::query::{StackPurpose, TrackAnalysis, stack_purpose};

/// Decides whether two allocations belong to different iterations of the program's loop, using the
/// training phase of each.
pub struct LoopRounds<'a> {
    pub track: &'a Track,
    pub analysis: &'a TrackAnalysis,
    /// A cache of whether each stack belongs to set-up code.
    is_setup_stack: FastMap<OriginId, bool>,
}

impl<'a> LoopRounds<'a> {
    pub fn new(track: &'a Track, analysis: &'a TrackAnalysis) -> Self {
        Self { track, analysis, is_setup_stack: FastMap::default() }
    }

    /// Returns the phase of the allocation at `id`, or `None` if the event is not an allocation or
    /// its stack shows no phase.
    pub fn phase_at(&mut self, id: EventId) -> Option<Phase> {
        let (None, Some(new)) = self.track.versions(id) else { return None };
        let phase = self.analysis.phase_of(self.track, id, new.origin);
        let is_set_up =
            || stack_purpose(&self.track.names, new.origin) == Some(StackPurpose::SettingUp);
        match phase.filter(|_| new.kind.is_allocation())? {
            Phase::Between if *self.is_setup_stack.entry(new.origin).or_insert_with(is_set_up) => {
                Some(Phase::Setup)
            }
            phase => Some(phase),
        }
    }

    /// Whether two allocations from one stack are in different rounds. The layers of one pass
    /// repeat a stack, and so do the tensors of a model that is being built, so work of another
    /// phase must lie between. In the program's own code, every repetition is a new round.
    pub fn are_different_rounds(&mut self, first: EventId, second: EventId) -> bool {
        let phase = self.phase_at(first).unwrap_or(Phase::Between);
        let is_other_work = |other: Phase| match phase {
            Phase::Setup => matches!(other, Phase::Forward | Phase::Backward),
            _ => other != phase,
        };
        let track = self.track;
        phase == Phase::Between
            || second - first > LONGEST_SCAN as u64
            || track.ids(first + 1..second).any(|id| self.phase_at(id).is_some_and(is_other_work))
    }

    /// How many backward passes begin among these events.
    pub fn backward_passes(&self, events: Range<EventId>) -> usize {
        let passes = self.analysis.stages().filter(|(stage, _)| stage.phase == Phase::Backward);
        passes.filter(|(_, pass)| events.contains(&pass.start)).count()
    }
}

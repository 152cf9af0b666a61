//! Splits a run's requests into passes: consecutive requests in one phase of one iteration.

use std::ops::Range;

use gpumem_core::model::{EventId, Phase};

use super::clues::{AllocatingCode, StackPhase};
use super::requests::TensorRequest;

/// A series of consecutive allocation requests in one phase (such as forward, backward or
/// optimizer) of one iteration.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainingPass {
    pub phase: Phase,
    /// The iteration's number, from 1. Zero means before the training loop.
    pub iteration: u32,
    /// The pass's range in the run's list of requests. It is never empty.
    pub requests: Range<usize>,
}

/// Returns a request's phase, given the phase of the previous request.
fn phase_after(current: Phase, request: &TensorRequest) -> Phase {
    match (request.clue.phase, current) {
        (StackPhase::Forward, _) => Phase::Forward,
        (StackPhase::Seed | StackPhase::Backward | StackPhase::Recompute, _) => Phase::Backward,
        (StackPhase::NoStack, Phase::Setup) => Phase::Setup,
        (StackPhase::NoStack, _) => Phase::Backward,
        (StackPhase::Loop, _) if request.clue.code == AllocatingCode::Layer => Phase::Setup,
        // The loss is computed outside any module, and in a closure even inside the optimizer.
        (StackPhase::Loop | StackPhase::Optimizer, Phase::Forward) => Phase::Forward,
        (StackPhase::Optimizer, _) => Phase::Optimizer,
        (StackPhase::Loop, Phase::Setup) => Phase::Setup,
        (StackPhase::Loop, _) => Phase::Between,
    }
}

fn same_phase_ranges(phases: &[Phase]) -> Vec<Range<usize>> {
    let mut start = 0;
    let range = |run: &[Phase]| {
        start += run.len();
        start - run.len()..start
    };
    phases.chunk_by(PartialEq::eq).map(range).collect()
}

/// Reassigns requests from the program's own code, outside any module, to the phase that they
/// evidently served.
fn absorb_loop_code(phases: &mut [Phase], requests: &[TensorRequest]) {
    for run in same_phase_ranges(phases) {
        let Some(next) = requests.get(run.end) else { break };
        if !matches!(phases[run.start], Phase::Setup | Phase::Between) {
            continue;
        }
        let before = run.start.checked_sub(1).map(|index| phases[index]);
        let after = phases[run.end];
        if next.clue.phase == StackPhase::Seed {
            // In a model without modules, the forward pass begins with the first block that the
            // backward pass frees.
            let is_saved = |&index: &usize| {
                requests[index].outlives(next.born) && !requests[index].outlives(next.died)
            };
            let first = run.clone().find(is_saved).unwrap_or(run.end);
            phases[first..run.end].fill(Phase::Forward);
        } else if before == Some(after) && matches!(after, Phase::Backward | Phase::Optimizer) {
            // A hook during the backward pass, or code between two optimizers.
            phases[run].fill(after);
        }
    }
}

/// Separates the forward passes of a run that has no backward pass. A new pass begins where the
/// program's own code is followed by the stack that the first pass began with.
fn split_inference(phases: &mut [Phase], requests: &[TensorRequest]) {
    for run in same_phase_ranges(phases) {
        if phases[run.start] != Phase::Forward {
            continue;
        }
        let entry = requests[run.start].origin;
        let mut last_in_module = run.start;
        for index in run.filter(|&index| requests[index].clue.phase == StackPhase::Forward) {
            if requests[index].origin == entry && index > last_in_module {
                phases[last_in_module + 1..index].fill(Phase::Between);
            }
            last_in_module = index;
        }
    }
}

/// Splits the requests into passes. `begins_late` says that the program was already running before
/// the first request.
pub fn passes(requests: &[TensorRequest], begins_late: bool) -> Vec<TrainingPass> {
    let mut current = if begins_late { Phase::Between } else { Phase::Setup };
    let mut phases = Vec::with_capacity(requests.len());
    // Until `backward()` frees its initial gradient, every request belongs to it, including those
    // from hooks.
    let mut backward_until = EventId::FIRST;
    for request in requests {
        let is_in_backward = request.born < backward_until;
        current = if is_in_backward { Phase::Backward } else { phase_after(current, request) };
        phases.push(current);
        if request.is_oom() {
            // A traceback can keep the seed alive long after the pass was abandoned.
            backward_until = EventId::FIRST;
        } else if request.clue.phase == StackPhase::Seed && request.is_ever_freed() {
            backward_until = request.died;
        }
    }
    absorb_loop_code(&mut phases, requests);
    if !phases.contains(&Phase::Backward) {
        split_inference(&mut phases, requests);
    }
    let mut iteration = 0;
    let pass = |requests: Range<usize>| {
        let phase = phases[requests.start];
        let is_under_way = iteration == 0 && matches!(phase, Phase::Backward | Phase::Optimizer);
        if phase == Phase::Forward || is_under_way {
            iteration += 1;
        }
        TrainingPass { phase, iteration, requests }
    };
    same_phase_ranges(&phases).into_iter().map(pass).collect()
}

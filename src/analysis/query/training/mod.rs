//! Infers a PyTorch run's iterations, phases and block roles with no help from the program.
//!
//! Stacks give the phases. A block's role then follows from the phase that allocated it and the
//! phases that it outlived, or from its size where the history begins too late or ends too soon for
//! that.

mod backward;
mod clues;
mod evidence;
mod forward;
mod inference;
mod optimizer;
mod passes;
mod preexisting;
mod rebinding;
mod requests;
mod setup;
mod sizes;

use std::ops::Range;

pub use self::evidence::RoleEvidence;
use gpumem_core::model::{Bytes, EventId, FastMap, LoopStage, NameTable, OriginId, Phase};
use gpumem_core::store::{EventMap, Track};

pub use self::clues::StackClue;
use self::clues::{AllocatingCode, StackClues, StackPhase};
use self::inference::RoleInference;
use self::requests::{TensorRequest, TensorRequests};
use self::sizes::SizeCounts;

/// The reason why roles (parameter, gradient, activation and so on) could not be inferred for a
/// process's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum NoRolesReason {
    #[strum(to_string = "they are inferred for PyTorch's tensors, and none was seen")]
    NotPyTorch,
    #[strum(to_string = "no stacks were recorded")]
    NoStacks,
    #[strum(to_string = "no stack shows a module, a backward pass or an optimizer")]
    NoModel,
}

/// The event at which a stage, meaning one phase of one iteration, begins.
struct StageStart {
    id: EventId,
    stage: LoopStage,
    /// The origin of the stage's first request.
    origin: OriginId,
}

/// The structure that was inferred for a PyTorch run: where each phase of each iteration begins,
/// and the evidence for what each block is, such as a gradient.
pub struct TrainingAnalysis {
    /// The evidence for each block, indexed by the event that allocated it.
    evidence: EventMap<RoleEvidence>,
    /// The evidence that earlier blocks from each origin had.
    precedents: FastMap<OriginId, RoleEvidence>,
    stages: Vec<StageStart>,
    clues: StackClues,
}

impl TrainingAnalysis {
    pub fn infer(track: &Track) -> Result<Self, NoRolesReason> {
        if track.info.covers.is_rerunnable() {
            return Err(NoRolesReason::NotPyTorch);
        }
        let clues = StackClues::of(&track.names);
        let TensorRequests { seen, earlier } = TensorRequests::of(track, &clues);
        if seen.is_empty() && earlier.is_empty() {
            return Err(NoRolesReason::NotPyTorch);
        }
        if !clues.show_a_model() {
            let has_stacks = !track.names.stacks().is_empty();
            return Err(if has_stacks { NoRolesReason::NoModel } else { NoRolesReason::NoStacks });
        }
        let first_seen = seen.first().map_or(EventId::NEVER, |request| request.born);
        let begins_late = earlier.first().is_some_and(|block| block.born < first_seen);
        let passes = passes::passes(&seen, begins_late);
        let by_birth = EventMap::filled(track, RoleEvidence::default());
        let precedents = FastMap::default();
        let mut inference =
            RoleInference { requests: &seen, passes: &passes, by_birth, precedents };
        let run = &mut inference;

        let mut candidates = setup::weight_candidates(run, &earlier);
        let buffers = setup::take_moved_buffers(&track.names, &mut candidates);
        let weights = setup::weight_sizes(&candidates);
        setup::classify_data(run);
        forward::classify(run);
        optimizer::classify(run);
        let gradients = backward::classify(run, &weights);
        // Each retained part of the history begins with its own gradients and activations.
        let seen_before = |block: &TensorRequest| seen.partition_point(|it| it.born < block.born);
        for blocks in earlier.chunk_by(|a, b| seen_before(a) == seen_before(b)) {
            preexisting::classify(run, blocks, &weights, &gradients);
        }
        setup::classify_weights(run, &candidates, &gradients);
        setup::classify_later_weights(run);
        rebinding::classify(run, &candidates);
        for buffer in buffers {
            run.set(buffer, RoleEvidence::Buffer);
        }
        classify_buckets(run, &earlier, &gradients);
        if let Some(gap) = track.losses(track.all()).next_back() {
            for block in seen.iter().chain(&earlier).filter(|it| it.born < gap) {
                if !block.is_ever_freed() && run.evidence(block) == RoleEvidence::Kept {
                    run.set(block, RoleEvidence::AcrossGap);
                }
            }
        }

        let stages = stages(run, track.first_evicted().unwrap_or(EventId::NEVER));
        Ok(Self { evidence: inference.by_birth, precedents: inference.precedents, stages, clues })
    }

    /// Returns the evidence for the role of the block allocated at `born`. A block that is newer
    /// than this analysis takes that of earlier blocks from the same stack.
    pub fn role_evidence(&self, born: EventId, origin: OriginId) -> RoleEvidence {
        let known = self.evidence.get(born).or_else(|| self.precedents.get(&origin));
        known.copied().unwrap_or(RoleEvidence::TooRecent)
    }

    fn start_before(&self, id: EventId) -> Option<&StageStart> {
        self.stages[..self.stages.partition_point(|start| start.id <= id)].last()
    }

    /// Returns the stage that the event at `id` lies in.
    pub fn stage_at(&self, id: EventId) -> Option<LoopStage> {
        Some(self.start_before(id)?.stage)
    }

    /// Returns each stage with its events. The last one ends at `end`.
    pub fn stages(&self, end: EventId) -> impl Iterator<Item = (LoopStage, Range<EventId>)> {
        let ends = self.stages.iter().skip(1).map(|next| next.id).chain([end]);
        self.stages.iter().zip(ends).map(|(start, end)| (start.stage, start.id..end))
    }

    /// Returns the phase that the request's own stack shows, or `None` if it has no stack. Unlike a
    /// stage, this distinguishes the program's code from a module's within one forward pass.
    pub fn phase_of(&self, names: &NameTable, id: EventId, origin: OriginId) -> Option<Phase> {
        let stage = self.stage_at(id).map(|stage| stage.phase);
        let clue = self.clues.get(names, origin);
        match clue.phase {
            _ if stage == Some(Phase::Backward) => stage,
            StackPhase::NoStack => None,
            StackPhase::Forward => Some(Phase::Forward),
            StackPhase::Seed | StackPhase::Backward | StackPhase::Recompute => {
                Some(Phase::Backward)
            }
            StackPhase::Optimizer => Some(Phase::Optimizer),
            StackPhase::Loop if clue.code == AllocatingCode::Unknown => Some(Phase::Between),
            StackPhase::Loop => Some(Phase::Setup),
        }
    }

    pub fn first_origin_of_stage(&self, id: EventId) -> Option<OriginId> {
        Some(self.start_before(id)?.origin)
    }
}

/// Reclassifies DDP's buckets as gradients if backward passes leave almost no gradients of their
/// own, as with `gradient_as_bucket_view`.
fn classify_buckets(run: &mut RoleInference, earlier: &[TensorRequest], gradients: &SizeCounts) {
    let all = run.requests.iter().chain(earlier);
    let buckets: Vec<_> = all.filter(|it| run.evidence(it) == RoleEvidence::Buckets).collect();
    let held: Bytes = buckets.iter().filter(|it| run.keeps(it)).map(|bucket| bucket.size).sum();
    let backward_passes = run.passes_of(Phase::Backward);
    let has_finished_one = backward_passes.iter().any(|&(pass, _)| !run.last_of(pass).is_oom());
    if has_finished_one && gradients.total() < held / 2 {
        for bucket in buckets {
            run.set(bucket, RoleEvidence::GradientBuckets);
        }
    }
}

/// Lists where each stage begins. Iterations are not numbered from `first_evicted` on, since they
/// cannot be counted across missing events.
fn stages(run: &RoleInference, first_evicted: EventId) -> Vec<StageStart> {
    let mut stages = Vec::new();
    for (number, pass) in run.passes.iter().enumerate() {
        let members = run.members(number);
        let can_count = members[0].born < first_evicted;
        let iteration = (can_count && pass.iteration > 0).then_some(pass.iteration);
        let stage = LoopStage { iteration, phase: pass.phase };
        stages.push(StageStart { id: members[0].born, stage, origin: members[0].origin });

        // An optimizer step that allocates nothing, such as SGD's, shows only as the gradients
        // being freed.
        let next_phase = run.passes.get(number + 1).map(|next| next.phase);
        if pass.phase == Phase::Backward && next_phase != Some(Phase::Optimizer) {
            let gradients = members.iter().filter(|it| run.evidence(it) == RoleEvidence::Gradient);
            let first_free = gradients.map(|block| block.died).min();
            let next_start = run.start_of(number + 1).unwrap_or(EventId::NEVER);
            if let Some(id) = first_free.filter(|&id| id < next_start) {
                let stage = LoopStage { iteration, phase: Phase::Optimizer };
                stages.push(StageStart { id, stage, origin: OriginId::default() });
            }
        }
    }
    stages
}

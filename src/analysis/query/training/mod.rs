//! Infers a PyTorch run's iterations, phases and block roles with no help from the program.
//!
//! Stacks give the phases. A block's role then follows from the phase that allocated it and the
//! phases that it outlived, or from its size where the history begins too late or ends too soon for
//! that.

mod backward;
mod clues;
mod earlier;
mod forward;
mod ground;
mod judge;
mod optimizer;
mod passes;
mod rebinding;
mod requests;
mod setup;
mod sizes;

use std::ops::Range;

use gpumem_core::model::{Bytes, EventId, FastMap, Names, OriginId, Phase, Stage};
use gpumem_core::store::{EventMap, Track};
pub use ground::Ground;

use self::clues::{Clues, Maker, Work};
use self::judge::{Grounds, Run};
use self::requests::{Request, Requests};
use self::sizes::Sizes;

/// The reason why roles (parameter, gradient, activation and so on) could not be inferred for a
/// track's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum NoRoles {
    #[strum(to_string = "they are inferred for PyTorch's tensors, and none was seen")]
    NotPyTorch,
    #[strum(to_string = "no stacks were recorded")]
    NoStacks,
    #[strum(to_string = "no stack shows a module, a backward pass or an optimizer")]
    NoModel,
}

impl NoRoles {
    /// Whether the user had reason to expect roles.
    pub fn is_about_pytorch(self) -> bool {
        self != Self::NotPyTorch
    }
}

/// The event at which a stage, meaning one phase of one iteration, begins.
struct Start {
    id: EventId,
    stage: Stage,
    /// The origin of the stage's first request.
    origin: OriginId,
}

/// The structure that was inferred for a PyTorch run: where each phase of each iteration begins,
/// and the evidence for each block's role.
pub struct Training {
    /// The evidence for each block, indexed by the event that allocated it.
    grounds: EventMap<Ground>,
    /// The evidence that earlier blocks from each origin had.
    precedents: FastMap<OriginId, Ground>,
    stages: Vec<Start>,
    clues: Clues,
}

impl Training {
    pub fn infer(track: &Track) -> Result<Self, NoRoles> {
        if track.info.covers.is_rerunnable() {
            return Err(NoRoles::NotPyTorch);
        }
        let clues = Clues::of(&track.names);
        let Requests { seen, earlier } = Requests::of(track, &clues);
        if seen.is_empty() && earlier.is_empty() {
            return Err(NoRoles::NotPyTorch);
        }
        if !clues.show_a_model() {
            let has_stacks = track.names.stack_count() > 0;
            return Err(if has_stacks { NoRoles::NoModel } else { NoRoles::NoStacks });
        }
        let first_seen = seen.first().map_or(EventId::NEVER, |request| request.born);
        let begins_late = earlier.first().is_some_and(|block| block.born < first_seen);
        let passes = passes::passes(&seen, begins_late);
        let run = Run { requests: &seen, passes: &passes };
        let mut grounds = Grounds::new(track);

        let mut candidates = setup::candidates(run, &earlier);
        let buffers = setup::take_moved_buffers(&track.names, &mut candidates);
        let weights = setup::weight_sizes(&candidates);
        setup::judge_data(run, &mut grounds);
        forward::judge(run, &mut grounds);
        optimizer::judge(run, &mut grounds);
        let gradients = backward::judge(run, &weights, &mut grounds);
        // Each retained part of the history begins with its own gradients and activations.
        let seen_before = |block: &Request| seen.partition_point(|it| it.born < block.born);
        for blocks in earlier.chunk_by(|a, b| seen_before(a) == seen_before(b)) {
            earlier::judge(run, blocks, &weights, &gradients, &mut grounds);
        }
        setup::judge_weights(run, &candidates, &gradients, &mut grounds);
        setup::judge_later_weights(run, &mut grounds);
        rebinding::judge(run, &candidates, &mut grounds);
        for buffer in buffers {
            grounds.set(buffer, Ground::Buffer);
        }
        judge_buckets(run, &earlier, &gradients, &mut grounds);
        if let Some(gap) = track.losses(track.all()).next_back() {
            for block in seen.iter().chain(&earlier).filter(|it| it.born < gap) {
                if !block.is_ever_freed() && grounds.by_birth[block.born] == Ground::Kept {
                    grounds.set(block, Ground::AcrossGap);
                }
            }
        }

        let stages = stages(run, &grounds, track.first_evicted().unwrap_or(EventId::NEVER));
        Ok(Self { grounds: grounds.by_birth, precedents: grounds.precedents, stages, clues })
    }

    /// Returns the evidence for the role of the block allocated at `born`. A block that is newer
    /// than this analysis takes that of earlier blocks from the same stack.
    pub fn ground(&self, born: EventId, origin: OriginId) -> Ground {
        let by_precedent = || self.precedents.get(&origin).copied().unwrap_or(Ground::TooRecent);
        self.grounds.get(born).copied().unwrap_or_else(by_precedent)
    }

    fn start_before(&self, id: EventId) -> Option<&Start> {
        self.stages[..self.stages.partition_point(|start| start.id <= id)].last()
    }

    /// The stage that the event at `id` lies in.
    pub fn stage_at(&self, id: EventId) -> Option<Stage> {
        Some(self.start_before(id)?.stage)
    }

    /// Returns each stage with its events. The last one ends at `end`.
    pub fn stages(&self, end: EventId) -> impl Iterator<Item = (Stage, Range<EventId>)> {
        let ends = self.stages.iter().skip(1).map(|next| next.id).chain([end]);
        self.stages.iter().zip(ends).map(|(start, end)| (start.stage, start.id..end))
    }

    /// Returns the phase that the request's own stack shows, or `None` if it has no stack. Unlike a
    /// stage, this distinguishes the program's code from a module's within one forward pass.
    pub fn phase_of(&self, names: &Names, id: EventId, origin: OriginId) -> Option<Phase> {
        let stage = self.stage_at(id).map(|stage| stage.phase);
        let clue = self.clues.get(names, origin);
        match clue.work {
            _ if stage == Some(Phase::Backward) => stage,
            Work::NoStack => None,
            Work::Forward => Some(Phase::Forward),
            Work::Seed | Work::Backward | Work::Recompute => Some(Phase::Backward),
            Work::Optimizer => Some(Phase::Optimizer),
            Work::Loop if clue.maker == Maker::Unknown => Some(Phase::Between),
            Work::Loop => Some(Phase::Setup),
        }
    }

    pub fn first_origin_of_stage(&self, id: EventId) -> Option<OriginId> {
        Some(self.start_before(id)?.origin)
    }
}

/// Reclassifies DDP's buckets as gradients if backward passes leave almost no gradients of their
/// own, as with `gradient_as_bucket_view`.
fn judge_buckets(run: Run, earlier: &[Request], gradients: &Sizes, grounds: &mut Grounds) {
    let all = run.requests.iter().chain(earlier);
    let buckets: Vec<_> = all.filter(|b| grounds.by_birth[b.born] == Ground::Buckets).collect();
    let held: Bytes = buckets.iter().filter(|b| run.keeps(b)).map(|bucket| bucket.size).sum();
    let mut backward_passes = run.passes_of(Phase::Backward);
    let has_finished_one = backward_passes.any(|(pass, _)| !run.last_of(pass).was_refused());
    if has_finished_one && gradients.total() < held / 2 {
        for bucket in buckets {
            grounds.set(bucket, Ground::GradientBuckets);
        }
    }
}

/// Lists where each stage begins. Iterations are not numbered from `first_outline` on, since they
/// cannot be counted across missing events.
fn stages(run: Run, grounds: &Grounds, first_evicted: EventId) -> Vec<Start> {
    let mut stages = Vec::new();
    for (number, pass) in run.passes.iter().enumerate() {
        let members = run.members(number);
        let can_count = members[0].born < first_evicted;
        let iteration = (can_count && pass.iteration > 0).then_some(pass.iteration);
        let stage = Stage { iteration, phase: pass.phase };
        stages.push(Start { id: members[0].born, stage, origin: members[0].origin });

        // An optimizer step that allocates nothing, such as SGD's, shows only as the gradients
        // being freed.
        let next_phase = run.passes.get(number + 1).map(|next| next.phase);
        if pass.phase == Phase::Backward && next_phase != Some(Phase::Optimizer) {
            let is_gradient = |block: &&Request| grounds.by_birth[block.born] == Ground::Gradient;
            let first_free = members.iter().filter(is_gradient).map(|block| block.died).min();
            let next_start = run.start_of(number + 1).unwrap_or(EventId::NEVER);
            if let Some(id) = first_free.filter(|&id| id < next_start) {
                let stage = Stage { iteration, phase: Phase::Optimizer };
                stages.push(Start { id, stage, origin: OriginId::default() });
            }
        }
    }
    stages
}

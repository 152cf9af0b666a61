//! Judges the blocks that are alive where a run stops. Those have no future to look at, so not
//! having been used again says little, and other evidence is needed.

use gpumem_core::model::{EventId, FastMap, HolderKind, OriginId, Phase, Role};

use super::{TrackedBlock, UnusedSearch};
use crate::query::frames::SourceLocation;
use crate::query::statements::request_origin;

/// A use took part in an autograd graph if one of this many blocks before it did.
const NEARBY_BLOCKS: usize = 8;

impl UnusedSearch<'_, '_> {
    pub(super) fn is_alive_at_horizon(&self, tracked: &TrackedBlock) -> bool {
        self.horizon.is_some_and(|horizon| (tracked.block.born..tracked.end).contains(&horizon))
    }

    /// Whether autograd was recording a graph just before `position`.
    pub(super) fn was_recording(&self, position: EventId) -> bool {
        let born = self.blocks.partition_point(|it| it.block.born < position);
        self.blocks[..born].iter().rev().take(NEARBY_BLOCKS).any(|it| it.last_use.with_grad)
    }

    /// Whether the request at `horizon` is made by a model other than the one that ran at `origin`.
    fn is_in_another_model(&self, origin: OriginId, horizon: EventId) -> bool {
        let names = &self.track.names;
        let from_outside = |origin| {
            let frames = names.frames(origin).map(|it| SourceLocation::of(names, it));
            frames.collect::<Vec<_>>().into_iter().rev()
        };
        let Some(current) = request_origin(self.track, horizon) else { return false };
        let common = from_outside(origin).zip(from_outside(current));
        let mut common = common.take_while(|(one, other)| one == other);
        let phase = self.analysis.phase_of(self.track, horizon, current);
        phase != Some(Phase::Between) && !common.any(|(frame, _)| frame.function == "_call_impl")
    }

    /// Whether a variable that has gone unused since `release` is unlikely to be needed next.
    fn seems_finished(&self, tracked: &TrackedBlock, release: EventId, horizon: EventId) -> bool {
        let last_use = tracked.last_use;
        // The operands of the statement that failed were most likely made just before it.
        let has_moved_on = !self.statements.executions(release + 1..horizon + 1).is_empty();
        let iteration = |id| self.analysis.stage_at(id).and_then(|stage| stage.iteration);
        let is_recent =
            iteration(last_use.before - 1).unwrap_or(0) + 1 >= iteration(horizon).unwrap_or(0);
        let is_in_training = is_recent && self.was_recording(last_use.before);
        match tracked.role {
            Some(Role::Gradient | Role::Optimizer) => false,
            _ if is_in_training => false,
            // A model that has yet to run is about to.
            Some(Role::Parameter) => {
                iteration(last_use.before - 1).is_some()
                    && self.is_in_another_model(last_use.origin, horizon)
                    || !is_recent
            }
            _ => has_moved_on && last_use.was_used || !is_recent,
        }
    }

    /// Withdraws the release of each block alive at the horizon, unless the same stack's last block
    /// went unused from the same statement on, or its holder is one that programs forget.
    pub(super) fn keep_what_is_safe_at_horizon(&self, releases: &mut [Option<EventId>]) {
        let Some(horizon) = self.horizon else { return };
        let mut precedents = FastMap::default();
        for (tracked, release) in self.blocks.iter().zip(&*releases) {
            if tracked.end <= horizon {
                let statement = release.and_then(|it| self.statements.at(it));
                precedents.insert(tracked.block.object.origin, statement);
            }
        }
        for (tracked, release) in self.blocks.iter().zip(releases) {
            if !self.is_alive_at_horizon(tracked) {
                continue;
            }
            *release = release.filter(|&from| {
                let precedent = precedents.get(&tracked.block.object.origin).copied().flatten();
                let is_native =
                    tracked.role.is_none() && tracked.last_use.origin == OriginId::default();
                match tracked.holder_kind() {
                    _ if from > horizon => false,
                    _ if precedent.is_some() && precedent == self.statements.at(from) => true,
                    Some(HolderKind::Graph) => false,
                    Some(HolderKind::Variable) => self.seems_finished(tracked, from, horizon),
                    Some(_) => true,
                    None => is_native && self.seems_finished(tracked, from, horizon),
                }
            });
        }
    }
}

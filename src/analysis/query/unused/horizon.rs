//! Judges the blocks that are alive where a run stops. Those have no future to look at, so not
//! having been used again says little, and other evidence is needed.

use gpumem_core::model::{EventId, FastMap, HolderKind, OriginId, Phase, Role, VariableMention};

use super::{TrackedBlock, UnusedSearch};
use crate::query::frames::SourceLocation;
use crate::query::statements::request_origin;

/// A use took part in an autograd graph if one of this many blocks before it did.
const NEARBY_BLOCKS: usize = 8;

/// What the source says of the reads of a variable that can still come at the horizon.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LaterRead {
    /// The line that is running reads it.
    OnThisLine,
    /// Only functions that are not running read it.
    InOtherFunctions,
    Never,
}

impl UnusedSearch<'_, '_> {
    pub(super) fn is_alive_at_horizon(&self, tracked: &TrackedBlock) -> bool {
        self.horizon.is_some_and(|horizon| (tracked.block.born..tracked.end).contains(&horizon))
    }

    /// Whether autograd was recording a graph just before `position`.
    pub(super) fn was_recording(&self, position: EventId) -> bool {
        let born = self.blocks.partition_point(|it| it.block.born < position);
        self.blocks[..born].iter().rev().take(NEARBY_BLOCKS).any(|it| it.last_use.with_grad)
    }

    /// Whether a block was last used in the iteration at the horizon, or in the one before.
    fn is_recent(&self, tracked: &TrackedBlock, horizon: EventId) -> bool {
        let iteration = |id| self.analysis.stage_at(id).and_then(|it| it.iteration).unwrap_or(0);
        iteration(tracked.last_use.before - 1) + 1 >= iteration(horizon)
    }

    /// Whether an optimizer or a backward pass may yet use a block, with no line naming it.
    fn is_in_training(&self, tracked: &TrackedBlock, horizon: EventId) -> bool {
        let is_state = matches!(tracked.role, Some(Role::Gradient | Role::Optimizer));
        let is_saved =
            self.is_recent(tracked, horizon) && self.was_recording(tracked.last_use.before);
        is_state || is_saved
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

    /// Returns `None` if the source is unknown, or if a line that is yet to run reads the variable.
    pub(super) fn later_read(&self, tracked: &TrackedBlock) -> Option<LaterRead> {
        let (_, note) = tracked.holder.filter(|it| it.1.holder == Some(HolderKind::Variable))?;
        let names = &self.track.names;
        let variable = names.text(note.held_because).trim_matches('`');
        let scope = Some(names.text(note.scope)).filter(|it| !it.is_empty());
        let path = self.statements.path(self.statements.at(self.horizon?)?);
        let frame = path.iter().rfind(|it| it.function == scope.unwrap_or("<module>"))?;
        // The source names an attribute by its last part, whatever object it is reached through.
        let (owner, name) = variable.rsplit_once('.').unwrap_or(("", variable));
        let key = VariableMention::key(name);
        let all = &self.track.sources.get(frame.file)?.variables;
        let mentions = all.iter().filter(|it| it.name == key);
        mentions.clone().next()?;
        let mut reads = mentions.filter(|it| !it.is_assignment);
        if reads.clone().any(|it| it.line == frame.line) {
            return Some(LaterRead::OnThisLine);
        }
        // Any function can read a global, wherever it is defined.
        let is_callable = |it: &VariableMention| it.is_in_function && scope.is_none();
        reads.clone().all(|it| it.reach < frame.line || is_callable(it)).then_some(())?;
        if reads.any(is_callable) || !owner.is_empty() {
            let root = VariableMention::key(owner.split('.').next()?);
            let passes_owner = all.iter().any(|it| it.name == root && it.line == frame.line);
            let is_alone = path.last() == Some(frame) && !passes_owner;
            return is_alone.then_some(LaterRead::InOtherFunctions);
        }
        Some(LaterRead::Never)
    }

    /// Whether a variable that has gone unused since `release` is unlikely to be needed next.
    fn seems_finished(&self, tracked: &TrackedBlock, release: EventId, horizon: EventId) -> bool {
        let last_use = tracked.last_use;
        // The operands of the statement that failed were most likely made just before it.
        let has_moved_on = !self.statements.executions(release + 1..horizon + 1).is_empty()
            || self.later_read(tracked) == Some(LaterRead::InOtherFunctions);
        let has_run =
            self.analysis.stage_at(last_use.before - 1).is_some_and(|it| it.iteration.is_some());
        match tracked.role {
            _ if self.is_in_training(tracked, horizon) => false,
            _ if !self.is_recent(tracked, horizon) => true,
            // A model that has yet to run is about to.
            Some(Role::Parameter) => has_run && self.is_in_another_model(last_use.origin, horizon),
            _ => has_moved_on && last_use.was_used,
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
                    Some(HolderKind::Variable) => match self.later_read(tracked) {
                        Some(LaterRead::OnThisLine) => false,
                        Some(LaterRead::Never) => !self.is_in_training(tracked, horizon),
                        _ => self.seems_finished(tracked, from, horizon),
                    },
                    Some(_) => true,
                    None => is_native && self.seems_finished(tracked, from, horizon),
                }
            });
        }
    }
}

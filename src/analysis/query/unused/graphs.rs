//! Finds the autograd graphs that no backward pass reads, as in an evaluation without `no_grad`.

use gpumem_core::model::{EventId, FastMap, HolderKind, Phase, Role};
use itertools::Itertools;

use super::locals::release_without_graph;
use super::{TrackedBlock, UnusedSearch};
use crate::query::stack_hints::{StackPurpose, stack_purpose};

/// This many blocks that autograd made, and that are freed together, are a graph and not the
/// locals of one function.
const MIN_GRAPH_BLOCKS: usize = 8;

impl UnusedSearch<'_, '_> {
    /// Returns the release of each block, by index, that only a graph with no backward pass keeps.
    pub(super) fn dropped_graphs(&self) -> FastMap<usize, EventId> {
        let Self { track, analysis, .. } = *self;
        let backward = analysis.stages().filter(|(stage, _)| stage.phase == Phase::Backward);
        let backward: Vec<_> = backward.map(|(_, events)| events.start).collect();
        let backward_met = |it: &TrackedBlock| {
            let next = backward.get(backward.partition_point(|&start| start <= it.block.born));
            next.copied().filter(|&start| start <= it.end)
        };
        // A detached graph, such as a teacher model's, lives through a backward pass that does not
        // read it.
        let is_detached = |alike: &[&TrackedBlock]| {
            let is_read = |it: &&&TrackedBlock| {
                it.last_use.may_be_hidden || backward_met(it) < Some(it.last_use.before)
            };
            alike.iter().any(|it| it.holder_kind() == Some(HolderKind::Graph))
                && alike.iter().filter(is_read).count() * MIN_GRAPH_BLOCKS < alike.len()
        };
        let is_of_pass = |it: &TrackedBlock| {
            matches!(it.role, Some(Role::Activation | Role::Temporary | Role::Other))
                && analysis.stage_at(it.block.born).is_some_and(|it| it.phase == Phase::Forward)
        };
        let meeting = self.blocks.iter().filter(|it| is_of_pass(it) && backward_met(it).is_some());
        let mut trained = meeting.into_group_map_by(|it| it.block.object.origin);
        trained.retain(|_, alike| !is_detached(alike));

        // Blocks are freed together if no request lies between their frees.
        let requests: Vec<_> = self.blocks.iter().map(|it| it.block.born).collect();
        let moment_of_free = |it: &TrackedBlock| match self.is_alive_at_horizon(it) {
            true => None,
            false => Some(requests.partition_point(|&born| born < it.end)),
        };
        let candidates = self.blocks.iter().enumerate().filter(|(_, it)| {
            is_of_pass(it)
                && !trained.contains_key(&it.block.object.origin)
                && self.was_recording(it.block.born + 1)
        });
        let mut graphs = candidates.into_group_map_by(|(_, it)| moment_of_free(it));
        let count = |graph: &[(usize, &TrackedBlock)]| {
            graph.iter().filter(|(_, it)| it.last_use.with_grad).count()
        };
        graphs.retain(|_, graph| count(graph) >= MIN_GRAPH_BLOCKS);
        // The backward pass of a graph that is still being built may be yet to come.
        let is_evaluation = |graph: &Vec<(usize, &TrackedBlock)>| {
            let (_, first) = graph[0];
            let iteration = |id| analysis.stage_at(id).and_then(|stage| stage.iteration);
            graphs.len() > 1
                || !backward.is_empty()
                || iteration(first.block.born) < self.horizon.and_then(iteration)
                || stack_purpose(&track.names, first.block.object.origin)
                    == Some(StackPurpose::Evaluation)
        };
        if !graphs.get(&None).is_some_and(is_evaluation) {
            graphs.remove(&None);
        }
        let release = |(index, it): (usize, &TrackedBlock)| {
            let is_named = it.holder.is_some_and(|(id, note)| {
                id == it.block.object.id && note.holder != Some(HolderKind::Graph)
            });
            let is_kept_anyway = is_named && moment_of_free(it).is_none();
            (!it.last_use.may_be_hidden && !is_kept_anyway).then_some(())?;
            Some((index, release_without_graph(track, it.block, it.last_use)?))
        };
        graphs.into_values().flatten().filter_map(release).collect()
    }
}

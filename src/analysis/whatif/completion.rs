//! Continues the iteration in which a run died, so that a fix is judged by more than one request.

use std::ops::Range;

use foldhash::HashSet;
use gpumem_core::model::{Bytes, EventId, FastMap, OriginId, Phase, Role};
use gpumem_core::store::Track;
use itertools::Itertools;

use super::prepare::LARGEST_REQUEST;
use super::schedule::{Completion, HistoryEdit, NEVER, Schedule, ScheduledBlock};
use super::workload::Workload;
use crate::oom::is_survived;
use crate::query::{Iterations, StackPurpose, Statements, TrackAnalysis, stack_purpose};

/// At most this many earlier iterations are searched for one that made the failed request.
const MOST_TEMPLATES: usize = 16;
/// A forward pass that has run less than this share of the parameters is too short to extrapolate.
const LEAST_PROGRESS: f64 = 0.02;
/// A forward pass keeps its blocks for the backward pass if this share of them is still alive.
const SAVED_SHARE: f64 = 0.15;
const MIN_SAVED: usize = 8;

/// Identifies a request within an iteration: its stack, and how many that stack made before it.
type RequestKey = (OriginId, usize);

/// Returns `wanted` without one item for each equal size in `present`.
fn missing(wanted: &[Bytes], present: impl Iterator<Item = Bytes>) -> Vec<Bytes> {
    let mut present = present.counts();
    let is_missing =
        |size: &Bytes| present.get_mut(size).filter(|it| **it > 0).map(|it| *it -= 1).is_none();
    wanted.iter().copied().filter(is_missing).collect()
}

impl Workload {
    /// Continues the requests to the end of the iteration, if the run died at its OOM. One that
    /// went on has its own later requests.
    pub(super) fn completed(self, track: &Track) -> Self {
        let has_died =
            |&id: &EventId| track.info.covers.can_stop_at_oom() && !is_survived(track, id);
        let Some(failure) = self.failure.filter(has_died) else { return self };
        let analysis = TrackAnalysis::of(track);
        let Some(mut schedule) = Schedule::of(&self, track, &analysis) else { return self };
        let statements = Statements::of(track, &analysis);
        schedule.complete(track, &Iterations::around(track, &analysis, &statements, failure));
        match schedule.completion {
            Completion::None => self,
            _ => schedule.workload(&self, &HistoryEdit::default()),
        }
    }

    /// Says what `fits` means for a run that failed.
    pub fn meaning_of_fits(&self) -> &'static str {
        match self.completion {
            Completion::None => {
                "The run failed. `fits` means that it gets past that request; what it would have \
                 asked for next is unknown."
            }
            Completion::FromEarlierIteration => {
                "The run failed. `fits` means that it gets to the end of that iteration, which is \
                 continued as an earlier one went."
            }
            Completion::FromRoles => {
                "The run failed in a pass that it had not run before. `fits` means that it gets to \
                 the end of that pass, which is estimated from the sizes of the parameters."
            }
        }
    }
}

impl Schedule {
    /// Returns the indexes of the blocks of one iteration.
    pub fn blocks_of(&self, iterations: &Iterations, index: usize) -> Range<usize> {
        let events = iterations.events(index);
        self.first_block_from(events.start)..self.first_block_from(events.end)
    }

    /// Whether the forward pass that made these blocks keeps them, as it does only for autograd.
    pub fn is_saving_for_backward(&self, pass: Range<usize>) -> bool {
        let Some(last) = self.blocks[pass.clone()].last() else { return false };
        let kept = self.blocks[pass.clone()].iter().filter(|it| it.is_alive_at(last.born)).count();
        kept >= MIN_SAVED && kept as f64 >= pass.len() as f64 * SAVED_SHARE
    }

    fn keyed(&self, blocks: Range<usize>) -> FastMap<RequestKey, usize> {
        let mut counts = FastMap::<OriginId, usize>::default();
        let key = |index: usize| {
            let origin = self.blocks[index].origin;
            ((origin, *counts.entry(origin).and_modify(|count| *count += 1).or_default()), index)
        };
        blocks.map(key).collect()
    }

    fn live_sizes(&self, role: Role) -> Vec<Bytes> {
        let alive = self.blocks.iter().filter(|it| it.role == Some(role) && it.dies == NEVER);
        alive.map(|block| block.size).collect()
    }

    /// Repeats what followed the failed request in an earlier iteration, at this iteration's sizes.
    fn complete_from_earlier(&mut self, iterations: &Iterations, failed: usize) -> Option<()> {
        let now = iterations.index_of(self.blocks[failed].event)?;
        let current = self.keyed(self.blocks_of(iterations, now).start..failed + 1);
        let (&failed_key, _) = current.iter().find(|&(_, &index)| index == failed)?;
        let (earlier, template) = (0..now).rev().take(MOST_TEMPLATES).find_map(|index| {
            let keys = self.keyed(self.blocks_of(iterations, index));
            keys.contains_key(&failed_key).then_some((index, keys))
        })?;
        let (blocks, resumed) = (self.blocks_of(iterations, earlier), template[&failed_key]);
        let ticks = self.blocks[blocks.start].born..self.blocks[blocks.end].born;

        // This maps each block that the template frees to the one that has its place now.
        let pairs = |from: &FastMap<_, usize>, to: &FastMap<RequestKey, usize>| {
            from.iter().filter_map(|(key, &old)| Some((old, *to.get(key)?))).sorted().collect_vec()
        };
        let aligned = pairs(&template, &current);
        let mut successors: FastMap<usize, usize> = aligned.iter().copied().collect();
        if let Some(before) = earlier.checked_sub(1) {
            let previous = self.keyed(self.blocks_of(iterations, now - 1));
            successors.extend(pairs(&self.keyed(self.blocks_of(iterations, before)), &previous));
        }

        let size = |index: usize| self.blocks[index].size;
        let weights: HashSet<_> = self.live_sizes(Role::Parameter).into_iter().collect();
        let resized: FastMap<_, _> =
            aligned.iter().map(|&(old, new)| (size(old), size(new))).collect();
        let varying = aligned.iter().filter(|&&(old, _)| !weights.contains(&size(old)));
        let (old, new) = varying.fold((Bytes::ZERO, Bytes::ZERO), |(olds, news), &(old, new)| {
            (olds + size(old), news + size(new))
        });
        let ratio = if old.is_zero() { 1.0 } else { new.0 as f64 / old.0 as f64 };

        let freed = (0..blocks.end).filter(|&index| ticks.contains(&self.blocks[index].dies));
        let freed = freed.collect_vec();
        let replaced: HashSet<_> = freed.iter().map(|&index| self.blocks[index].origin).collect();
        let frees = freed.into_iter().map(|index| (self.blocks[index].dies, index, false));
        let allocations =
            (resumed + 1..blocks.end).map(|index| (self.blocks[index].born, index, true));
        let resumed_at = self.blocks[resumed].born;
        let steps = frees.chain(allocations).filter(|&(tick, ..)| tick > resumed_at);
        for (_, index, is_allocation) in steps.sorted().collect_vec() {
            let block = self.blocks[index];
            if !is_allocation {
                successors.get(&index).inspect(|&&successor| self.push_free(successor));
            } else if block.dies != NEVER || replaced.contains(&block.origin) {
                // The others were made once and for all, as an optimizer's state is.
                let is_fixed = block.phase == Some(Phase::Optimizer)
                    || (block.phase == Some(Phase::Backward) && weights.contains(&block.size));
                let size = match resized.get(&block.size) {
                    _ if is_fixed => block.size,
                    Some(&size) => size,
                    None if weights.contains(&block.size) => block.size,
                    None => block.size.scaled(ratio).min(LARGEST_REQUEST),
                };
                successors.insert(index, self.push(ScheduledBlock { size, ..block }));
            }
        }
        Some(())
    }

    fn push_sizes(&mut self, failed: usize, role: Role, sizes: Vec<Bytes>) {
        for size in sizes {
            self.push(ScheduledBlock { size, role: Some(role), ..self.blocks[failed] });
        }
    }

    /// Adds the rest of a first optimizer step. Adam keeps two tensors for each gradient, and a
    /// `foreach` step makes a temporary one more.
    fn complete_step(&mut self, track: &Track, failed: usize) -> Option<()> {
        let origin = self.blocks[failed].origin;
        let gradients = self.live_sizes(Role::Gradient);
        let is_adam =
            |file: &str| file.ends_with("optim/adam.py") || file.ends_with("optim/adamw.py");
        let is_adam = track.names.frames(origin).any(|it| is_adam(track.names.text(it.file)));
        let is_updating =
            matches!(stack_purpose(&track.names, origin), Some(StackPurpose::ForeachStep { .. }));
        (!gradients.is_empty() && (is_adam || is_updating)).then_some(())?;
        if !is_updating {
            let state = missing(&gradients.repeat(2), self.live_sizes(Role::Optimizer).into_iter());
            self.push_sizes(failed, Role::Optimizer, state);
        }
        let temporaries = missing(&gradients, self.live_sizes(Role::Temporary).into_iter());
        self.push_sizes(failed, Role::Temporary, temporaries);
        Some(())
    }

    /// Adds the rest of a first backward pass, which frees the activations and makes the gradients.
    /// A parameter is taken to be frozen unless one of its size has a gradient already.
    fn complete_backward(&mut self, failed: usize) -> Option<()> {
        let gradients = self.live_sizes(Role::Gradient);
        let sizes: HashSet<_> = gradients.iter().copied().collect();
        let mut trained = self.live_sizes(Role::Parameter);
        trained.retain(|size| sizes.contains(size));
        (!trained.is_empty()).then_some(())?;
        for index in (0..=failed).rev() {
            if matches!(self.blocks[index].role, Some(Role::Activation | Role::Temporary)) {
                self.push_free(index);
            }
        }
        self.push_sizes(failed, Role::Gradient, missing(&trained, gradients.into_iter()));
        Some(())
    }

    /// Adds the rest of a first forward pass, in proportion to the parameters whose modules have
    /// yet to run.
    fn complete_forward(&mut self, track: &Track, failed: usize) -> Option<()> {
        let length =
            self.blocks[..failed].iter().rev().take_while(|it| it.phase == Some(Phase::Forward));
        let pass = failed - length.count()..failed;
        self.is_saving_for_backward(pass.clone()).then_some(())?;
        let note = |block: &ScheduledBlock| track.annotation(track.object_at(block.event)?.id);
        let module = |block: &ScheduledBlock| {
            Some(note(block)?.module).filter(|&module| !track.names.text(module).is_empty())
        };
        let modules: HashSet<_> = self.blocks[pass.clone()].iter().filter_map(module).collect();
        let start = self.blocks[pass.start].event;
        let has_run = |weight: &ScheduledBlock| {
            let is_used = note(weight)?.last_use.map(|it| it.was_used && it.before > start);
            is_used.or_else(|| Some(modules.contains(&module(weight)?)))
        };
        let weights =
            self.blocks.iter().filter(|it| it.role == Some(Role::Parameter) && it.dies == NEVER);
        let (done, all) = weights
            .filter_map(|it| Some((has_run(it)?, it.size)))
            .fold((Bytes::ZERO, Bytes::ZERO), |(done, all), (has_run, size)| {
                (if has_run { done + size } else { done }, all + size)
            });
        let progress = Some(done.fraction_of(all)).filter(|&it| it >= LEAST_PROGRESS)?;
        let kept = self.blocks[pass].iter().filter(|it| it.dies == NEVER).copied().collect_vec();
        let more = (kept.len() as f64 * (1.0 / progress - 1.0)) as usize;
        for &block in kept.iter().cycle().take(more) {
            self.push(block);
        }
        Some(())
    }

    /// Continues the schedule from its failed request to the end of that iteration, if it can.
    pub fn complete(&mut self, track: &Track, iterations: &Iterations) {
        let Some(failed) = self.failed else { return };
        if self.has_failed_outside && self.blocks[failed].phase.is_some() {
            return;
        }
        if self.complete_from_earlier(iterations, failed).is_some() {
            self.completion = Completion::FromEarlierIteration;
            return;
        }
        let mut frames = track.names.frames(self.blocks[failed].origin);
        let is_in_module = frames.any(|frame| track.names.text(frame.function) == "_call_impl");
        let from_roles = match self.blocks[failed].phase {
            Some(Phase::Optimizer) => self.complete_step(track, failed),
            Some(Phase::Backward) => self.complete_backward(failed),
            Some(Phase::Forward) if is_in_module => self.complete_forward(track, failed),
            _ => None,
        };
        self.completion = from_roles.map_or(Completion::None, |()| Completion::FromRoles);
    }
}

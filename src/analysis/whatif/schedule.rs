//! A workload as a list of blocks with lifetimes, which a fix can edit and a replay can run.

use std::borrow::Cow;

use gpumem_core::model::{Bytes, EventId, FastMap, OriginId, Phase, Role};
use gpumem_core::store::{LiveObject, Track};

use super::workload::{ReplayRequest, RequestRoute, Workload, WorkloadDetail};
use crate::query::TrackAnalysis;

/// A moment of a schedule, which is the index of a request. Edits may put several requests there.
pub type Tick = usize;
pub const NEVER: Tick = Tick::MAX;

/// One block of a `Schedule`, recorded or expected.
#[derive(Clone, Copy)]
pub struct ScheduledBlock {
    pub born: Tick,
    pub dies: Tick,
    pub size: Bytes,
    pub route: RequestRoute,
    /// The event that asked for this block, or for the one that it is expected to be like.
    pub event: EventId,
    /// This is false for a block that the run would have allocated had it not died.
    pub is_recorded: bool,
    pub origin: OriginId,
    pub role: Option<Role>,
    pub phase: Option<Phase>,
}

impl ScheduledBlock {
    /// Whether the block is alive just after the request at `tick`.
    pub fn is_alive_at(&self, tick: Tick) -> bool {
        (self.born..self.dies).contains(&tick) && !self.size.is_zero()
    }
}

/// A change to a history. Blocks are given by their index in the `Schedule`.
#[derive(Clone, Default)]
pub struct HistoryEdit {
    /// Each block is freed before the request at this tick, unless it was freed earlier.
    pub frees: Vec<(usize, Tick)>,
    /// Each block's size is multiplied by this factor. With 0 it is not allocated.
    pub scales: Vec<(usize, f64)>,
    /// Each block is allocated a second time for these ticks, as checkpointing does.
    pub recomputed: Vec<(usize, Tick, Tick)>,
    /// This much memory outside the blocks is given back.
    pub released: Bytes,
}

impl HistoryEdit {
    pub fn scaling(blocks: impl IntoIterator<Item = usize>, factor: f64) -> Self {
        Self {
            scales: blocks.into_iter().map(|index| (index, factor)).collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.frees.extend(&other.frees);
        self.scales.extend(&other.scales);
        self.recomputed.extend(&other.recomputed);
        self.released += other.released;
    }
}

/// How the iteration in which a run died was continued.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Completion {
    /// The schedule ends where the recording does, or at the request that failed.
    #[default]
    None,
    FromEarlierIteration,
    /// The rest is estimated from the sizes of the parameters and gradients.
    FromRoles,
}

/// A run's blocks in the order of their allocation, with its other requests.
#[derive(Clone, Default)]
pub struct Schedule {
    pub blocks: Vec<ScheduledBlock>,
    others: Vec<(Tick, ReplayRequest)>,
    /// This many leading blocks were alive when the history began.
    restated: usize,
    restated_by_event: FastMap<EventId, usize>,
    /// The index of the block that could not be allocated.
    pub failed: Option<usize>,
    /// The failed request went straight to the driver, and not to a framework's allocator.
    pub has_failed_outside: bool,
    pub completion: Completion,
    /// This is one more than the last tick.
    pub length: Tick,
}

impl Schedule {
    /// Lists a workload's blocks up to its OOM, which becomes a block that is never freed. Returns
    /// `None` unless the workload has every request.
    pub fn of(workload: &Workload, track: &Track, analysis: &TrackAnalysis) -> Option<Self> {
        matches!(
            workload.detail,
            WorkloadDetail::History | WorkloadDetail::PlainRequests | WorkloadDetail::FinalState
        )
        .then_some(())?;
        let mut schedule = Self::default();
        let mut in_slot = vec![0; workload.slots];
        let mut events = workload.alloc_events.iter();
        for (tick, &request) in workload.requests.iter().enumerate() {
            schedule.length = tick + 1;
            let block = |size, route, event, origin, role| ScheduledBlock {
                born: tick,
                dies: NEVER,
                size,
                route,
                event,
                is_recorded: true,
                origin,
                role,
                phase: analysis.stage_at(event).map(|stage| stage.phase),
            };
            match request {
                ReplayRequest::Alloc { slot, size, route } => {
                    let born = *events.next()?;
                    let object = track.object_at(born)?;
                    let role = analysis.role(track, LiveObject { object, born });
                    in_slot[slot as usize] = schedule.blocks.len();
                    schedule.blocks.push(block(size, route, born, object.origin, role));
                    if tick < workload.restated {
                        schedule.restated_by_event.insert(born, schedule.restated);
                        schedule.restated += 1;
                    }
                }
                ReplayRequest::Free { slot } => schedule.blocks[in_slot[slot as usize]].dies = tick,
                ReplayRequest::Oom { size, route } => {
                    let event = workload.failure?;
                    let origin = track.failure(event)?.origin;
                    let failed = block(size, route.unwrap_or_default(), event, origin, None);
                    let role = schedule.role_like(&failed);
                    schedule.has_failed_outside = route.is_none();
                    schedule.failed = Some(schedule.blocks.len());
                    schedule.blocks.push(ScheduledBlock { is_recorded: false, role, ..failed });
                    break;
                }
                other => schedule.others.push((tick, other)),
            }
        }
        Some(schedule)
    }

    /// Drops all that came after the event at `id`, for an OOM whose request is not known.
    pub fn cut_at(&mut self, id: EventId) {
        self.blocks.truncate(self.first_block_from(id));
        let end = self.blocks.last().map_or(0, |last| last.born + 1);
        self.blocks.iter_mut().filter(|it| it.dies >= end).for_each(|it| it.dies = NEVER);
        self.others.retain(|&(tick, _)| tick < end);
        self.length = end;
    }

    /// Guesses the role of a block that was never made, from the last one of its stack and size, or
    /// else from its phase.
    fn role_like(&self, block: &ScheduledBlock) -> Option<Role> {
        let is_alike = |it: &&ScheduledBlock| {
            (it.origin, it.phase) == (block.origin, block.phase)
                && (it.size == block.size || block.phase != Some(Phase::Backward))
        };
        let by_phase = || match block.phase? {
            Phase::Setup => Some(Role::Parameter),
            Phase::Forward => Some(Role::Activation),
            Phase::Backward | Phase::Optimizer | Phase::Between => Some(Role::Temporary),
        };
        self.blocks.iter().rfind(is_alike).and_then(|it| it.role).or_else(by_phase)
    }

    /// Returns the index of the first block that was asked for at or after the event at `id`.
    pub fn first_block_from(&self, id: EventId) -> usize {
        let recorded =
            &self.blocks[self.restated..self.failed.map_or(self.blocks.len(), |it| it + 1)];
        self.restated + recorded.partition_point(|block| block.event < id)
    }

    /// Returns the tick of the first request at or after the event at `id`.
    pub fn tick_from(&self, id: EventId) -> Tick {
        self.blocks.get(self.first_block_from(id)).map_or(self.length, |block| block.born)
    }

    /// Returns the index of the block that the event at `born` allocated.
    pub fn block_born_at(&self, born: EventId) -> Option<usize> {
        let later = Some(self.first_block_from(born));
        let later = later.filter(|&it| self.blocks.get(it).is_some_and(|it| it.event == born));
        later.or_else(|| self.restated_by_event.get(&born).copied())
    }

    /// Appends a block that the run would have asked for next, and returns its index.
    pub(super) fn push(&mut self, like: ScheduledBlock) -> usize {
        self.blocks.push(ScheduledBlock {
            born: self.length,
            dies: NEVER,
            is_recorded: false,
            ..like
        });
        self.length += 1;
        self.blocks.len() - 1
    }

    /// Appends the free of a block, unless it has one.
    pub(super) fn push_free(&mut self, index: usize) {
        if self.blocks[index].dies == NEVER {
            self.blocks[index].dies = self.length;
            self.length += 1;
        }
    }

    /// Returns the blocks as they would be after `edit`.
    fn edited(&self, edit: &HistoryEdit) -> Cow<'_, [ScheduledBlock]> {
        let mut blocks = Cow::from(&self.blocks);
        for &(index, factor) in &edit.scales {
            blocks.to_mut()[index].size = blocks[index].size.scaled(factor);
        }
        for &(index, born, dies) in &edit.recomputed {
            let again = ScheduledBlock { born, dies, ..blocks[index] };
            blocks.to_mut().push(again);
        }
        for &(index, tick) in &edit.frees {
            let block = &mut blocks.to_mut()[index];
            block.dies = block.dies.min(tick.max(block.born + 1));
        }
        blocks
    }

    /// Returns the requested bytes that are alive after each tick, under `edit`.
    pub fn levels(&self, edit: &HistoryEdit) -> Vec<Bytes> {
        self.levels_of(&self.edited(edit))
    }

    fn levels_of(&self, blocks: &[ScheduledBlock]) -> Vec<Bytes> {
        let mut changes = vec![0_u64; self.length + 1];
        for block in blocks {
            let (born, dies) = (block.born.min(self.length), block.dies.min(self.length));
            changes[born] = changes[born].wrapping_add(block.size.0);
            changes[dies] = changes[dies].wrapping_sub(block.size.0);
        }
        let mut level = 0_u64;
        let levels = changes[..self.length].iter().map(|&change| {
            level = level.wrapping_add(change);
            Bytes(level)
        });
        levels.collect()
    }

    /// Returns `recorded` with this schedule's requests, under `edit`. The failed request is first
    /// tried as such, which shows whether a replay repeats the failure.
    pub fn workload(&self, recorded: &Workload, edit: &HistoryEdit) -> Workload {
        let blocks = self.edited(edit);
        // At one tick, frees come before the other requests, and allocations last.
        let mut order: Vec<_> = self.others.iter().map(|&(tick, it)| (tick, 1, it)).collect();
        for (slot, block) in (0..).zip(blocks.iter()).filter(|(_, block)| !block.size.is_zero()) {
            let ScheduledBlock { born, dies, size, route, .. } = *block;
            if self.failed == Some(slot as usize) {
                let route = Some(route).filter(|_| !self.has_failed_outside);
                order.push((born, 2, ReplayRequest::Oom { size, route }));
                if self.has_failed_outside {
                    continue;
                }
            }
            order.push((born, 2, ReplayRequest::Alloc { slot, size, route }));
            order.extend((dies != NEVER).then_some((dies, 0, ReplayRequest::Free { slot })));
        }
        order.sort_by_key(|&(tick, rank, _)| (tick, rank));
        let mut workload = Workload {
            requests: order.into_iter().map(|(.., request)| request).collect(),
            slots: blocks.len(),
            ..recorded.clone()
        };
        // The first blocks keep their slots, and their recorded places unless the edit resizes one.
        if edit.scales.iter().any(|&(index, _)| index < self.restated) {
            workload.restated = 0;
            workload.caches.iter_mut().for_each(|cache| cache.initial_segments.clear());
        }
        let levels = self.levels_of(&blocks);
        let peak = levels.iter().copied().max().unwrap_or_default();
        let from_failure = self.failed.map_or(&[][..], |it| &levels[self.blocks[it].born..]);
        let rises = from_failure.iter().map(|level| level.saturating_sub(from_failure[0]));
        workload.rise_after_failure = rises.max().unwrap_or_default();
        workload.completion = self.completion;
        if let [only] = &mut workload.caches[..] {
            (only.peak_requested, workload.live_peak) = (peak, peak);
        }
        workload
    }
}

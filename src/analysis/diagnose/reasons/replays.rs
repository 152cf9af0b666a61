//! Replays edits of a history, to learn what each saves and whether the run then fits.

use gpumem_core::model::{Bytes, TorchSettings};

use super::search::ReasonSearch;
use crate::whatif::{
    AllocatorSetup, AskedRun, Completion, HistoryEdit, MemoryBounds, ReplayCheck,
    ReplayEnvironment, WhatIfQuestion,
};

/// What a run does under one edit.
#[derive(Clone, Copy, Default)]
pub struct EditOutcome {
    pub peak: Bytes,
    pub saves: Bytes,
    /// Whether all the known requests are served. It is `None` if the run has no known bound.
    pub passes: Option<bool>,
    /// The requests are served only with expandable segments.
    pub needs_expandable: bool,
}

/// Replays edits of one run's history on its own GPU, or on the one that a what-if asks for.
pub struct EditReplayer<'a> {
    search: &'a ReasonSearch<'a>,
    /// The allocator's model is `None` unless replays through it are wanted and reproduce the run.
    allocator: Option<(ReplayEnvironment<'a>, AllocatorSetup)>,
    /// The most that the blocks can take on the GPU, and under their allocator's limit.
    room: Option<Bytes>,
    limit: Option<Bytes>,
    peak: Bytes,
}

impl<'a> EditReplayer<'a> {
    /// Without `uses_allocator`, an edit is judged by its requested bytes alone, which is quick.
    pub fn new(search: &'a ReasonSearch<'a>, uses_allocator: bool) -> Self {
        let workload =
            search.workload.as_ref().filter(|_| uses_allocator && !search.blocks().is_empty());
        let check = workload.map(ReplayCheck::of).filter(ReplayCheck::reproduces);
        let allocator =
            check.map(|it| (it.environment, it.environment.workload.caches[0].setup.clone()));
        let peak = search.levels.iter().copied().max().unwrap_or_default();
        let (mut room, mut limit) = (None, None);
        if let Some((case, failed)) = search.case.zip(search.schedule.failed) {
            // The other allocators' blocks count in the schedule, but not against this one's limit.
            let before = search.total() - search.blocks()[failed].size;
            let used = case.pool.used.unwrap_or_default();
            room = case.device_free.map(|free| before + free + case.idle());
            limit = case.pool.limit.known().map(|limit| before + limit.saturating_sub(used));
        }
        Self { search, allocator, room, limit, peak }
    }

    /// Puts the replays on the question's GPU, under its settings and its limit.
    pub fn under(mut self, question: &WhatIfQuestion) -> Self {
        let Some(workload) = &self.search.workload else { return self };
        let Ok(AskedRun { bounds, setup, asked }) = AskedRun::of(workload, question) else {
            return self;
        };
        let (setup, keeps_limits) = (asked.unwrap_or(setup), question.keeps_limits());
        if !keeps_limits || self.search.case.is_none() {
            self.room = bounds.room.map(|room| room.saturating_sub(workload.most_outside));
            self.limit = setup.limit();
        }
        self.allocator =
            self.allocator.map(|(it, _)| (ReplayEnvironment { bounds, keeps_limits, ..it }, setup));
        self
    }

    /// The most that the blocks can take once `released` bytes have been given back to the GPU.
    pub fn capacity(&self, released: Bytes) -> Option<Bytes> {
        self.room.map(|room| room + released).into_iter().chain(self.limit).min()
    }

    /// Whether the end of the iteration is known, so that passing means that it fits.
    pub fn reaches_the_end(&self) -> bool {
        self.search.case.is_none() || self.search.schedule.completion != Completion::None
    }

    /// Whether the unchanged iteration needs more than there is, whatever the allocator does.
    pub fn is_beyond_capacity(&self) -> bool {
        self.capacity(Bytes::ZERO).is_some_and(|capacity| self.peak > capacity)
    }

    pub fn peak(&self) -> Bytes {
        self.peak
    }

    pub fn replay(&self, edit: &HistoryEdit) -> EditOutcome {
        let schedule = &self.search.schedule;
        let peak = schedule.levels(edit).into_iter().max().unwrap_or_default();
        let saves = self.peak.saturating_sub(peak) + edit.released;
        let has_room = self.capacity(edit.released).map(|capacity| peak <= capacity);
        let by_size = EditOutcome { peak, saves, passes: has_room, needs_expandable: false };
        let Some((environment, setup)) = self.allocator.as_ref().filter(|_| has_room == Some(true))
        else {
            return by_size;
        };
        let workload = &schedule.workload(environment.workload, edit);
        let room = environment.bounds.room.map(|room| room + edit.released);
        let bounds = MemoryBounds { room, ..environment.bounds };
        let passes = |setup: &AllocatorSetup| {
            ReplayEnvironment { workload, bounds, ..*environment }.replay(0, setup).fits
        };
        if passes(setup) {
            return by_size;
        }
        let expandable =
            setup.conf().filter(|_| !setup.is_expandable() && !saves.is_zero()).map(|conf| {
                let conf = TorchSettings::with_placement(conf, "expandable_segments:True");
                AllocatorSetup::Torch { conf, limit: setup.limit() }
            });
        let needs_expandable = expandable.as_ref().is_some_and(passes);
        EditOutcome { passes: Some(needs_expandable), needs_expandable, ..by_size }
    }
}

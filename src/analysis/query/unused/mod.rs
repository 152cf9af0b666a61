//! Finds the memory that a program holds but no longer uses, and from when.
//!
//! A block is unused from the first moment after its last use at which the program could have
//! dropped it. A block whose uses are unknown, or may be hidden, is never called unused.

mod graphs;
mod horizon;
mod locals;
mod release;

use std::ops::Range;

use gpumem_core::model::{
    Annotation, Bytes, EventId, FastMap, HolderKind, LastUse, ObjectId, ObjectKind, PoolKind,
    ProcessEnd, ProcessExit, Role, Symbol,
};
use gpumem_core::store::{LiveObject, Track};
use itertools::Itertools;

use self::horizon::LaterRead;
use super::statements::{Statements, request_origin};
use super::track_analysis::TrackAnalysis;

/// A holder is out of use once this share of its bytes is. It is below 1 because a stale word in a
/// kernel's arguments can make any one block seem used.
const MOST_OF_A_HOLDER: f64 = 0.75;
const MOST_OF_A_MODEL: f64 = 0.9;

/// Why a block outlives its last use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnusedKind {
    /// The program still refers to it.
    Held,
    /// An autograd graph has saved it, and no backward pass comes.
    Graph,
    /// Only a small view of it is alive.
    View,
}

/// The part of one block's life in which it is held but not used.
#[derive(Clone, Debug)]
pub struct UnusedSpan {
    /// The event that allocated the block.
    pub born: EventId,
    /// The block is unused from before the first of these events.
    pub events: Range<EventId>,
    /// The requested bytes that are unused.
    pub size: Bytes,
    pub kind: UnusedKind,
    /// The block whose annotation says what holds this one: itself, or another from its stack.
    pub described_by: Option<ObjectId>,
    /// The block is known never to be used again. This is false if the run stopped while the block
    /// was alive, and the program might have used it later.
    pub is_final: bool,
}

/// A block whose last use is known, with what the search for unused memory needs of it.
struct TrackedBlock<'a> {
    block: LiveObject<'a>,
    last_use: LastUse,
    /// The event at which the block was freed, or at which its uses stop being known.
    end: EventId,
    role: Option<Role>,
    holder: Option<(ObjectId, &'a Annotation)>,
}

/// The search for unused memory in one track.
struct UnusedSearch<'a, 'b> {
    track: &'a Track,
    analysis: &'a TrackAnalysis,
    statements: &'b mut Statements<'a>,
    /// These are in the order of their allocation.
    blocks: Vec<TrackedBlock<'a>>,
    /// The request at which the program's work stops being known, such as an OOM.
    horizon: Option<EventId>,
}

/// The memory of one track that is held but not used, over time.
#[derive(Default)]
pub struct UnusedMemory {
    /// These are in the order of their blocks' allocation.
    spans: Vec<UnusedSpan>,
    /// Each is an event at which the total changes, and the total from just before that event on.
    levels: Vec<(EventId, Bytes)>,
}

/// Lists the blocks that have a last use.
fn tracked_blocks<'a>(track: &'a Track, analysis: &TrackAnalysis) -> Vec<TrackedBlock<'a>> {
    let is_framework =
        |pool| matches!(track.pool_kind(pool), Some(PoolKind::Torch | PoolKind::Xla));
    let has_framework = track.latest().pools().any(|pool| is_framework(pool.name));
    let is_running = track.info.ended.is_none() && track.stored_at.is_none();
    let tracked = |block: LiveObject<'a>| {
        let note = track.annotation(block.object.id)?;
        let last_use = note.last_use?;
        let role = analysis.role(track, block);
        let holder = note.holder.map(|_| (block.object.id, note));
        // What a library keeps for itself is not the program's to free.
        let is_outside = has_framework && block.object.pool == Symbol::default();
        (holder.is_some() || !(is_outside || role == Some(Role::Workspace))).then_some(())?;
        let removal = track.removal(block.born).unwrap_or(EventId::NEVER);
        let is_current = is_running || last_use.until >= track.end();
        let end = if is_current { removal } else { removal.min(last_use.until) };
        Some(TrackedBlock { block, last_use, end, role, holder })
    };
    track
        .births(track.all())
        .filter(|it| it.object.kind == ObjectKind::Block)
        .filter_map(tracked)
        .collect()
}

impl TrackedBlock<'_> {
    fn holder_kind(&self) -> Option<HolderKind> {
        self.holder?.1.holder
    }

    fn span(&self, from: EventId, kind: UnusedKind) -> UnusedSpan {
        UnusedSpan {
            born: self.block.born,
            events: from..self.end,
            size: self.block.object.requested,
            kind,
            described_by: self.holder.map(|(id, _)| id),
            is_final: true,
        }
    }
}

impl UnusedSearch<'_, '_> {
    /// Keeps only the holders that were seen after the statement of their block's last use, since a
    /// callee's local may have held it before. A heap scan sees only the blocks of its moment, so
    /// the others take the holder of a block from the same stack.
    fn settle_holders(&mut self) {
        let end = self.horizon.unwrap_or(self.track.end());
        let mut by_size = FastMap::default();
        let mut by_stack = FastMap::default();
        for tracked in &mut self.blocks {
            let used = tracked.last_use.before;
            tracked.holder.take_if(|(_, note)| {
                let is_late = note.held_at >= end
                    || !self.statements.executions(used..note.held_at).is_empty();
                !is_late && tracked.role != Some(Role::Parameter) && note.viewed.is_none()
            });
            let object = tracked.block.object;
            if let Some(holder) = tracked.holder.filter(|it| it.1.holder != Some(HolderKind::Graph))
            {
                by_size.insert((object.origin, object.requested), holder);
                by_stack.insert(object.origin, holder);
            }
        }
        for tracked in self.blocks.iter_mut().filter(|it| it.role != Some(Role::Parameter)) {
            let object = tracked.block.object;
            let alike = by_size.get(&(object.origin, object.requested));
            tracked.holder =
                tracked.holder.or(alike.or_else(|| by_stack.get(&object.origin)).copied());
        }
    }

    /// Delays the release of a long-lived block until most of its holder's bytes are out of use,
    /// since one statement drops them all, as it does a model's parameters.
    fn wait_for_whole_holders(&self, releases: &mut [Option<EventId>]) {
        let key = |tracked: &TrackedBlock| {
            let (id, note) = tracked.holder?;
            let is_long_lived = match tracked.role {
                Some(Role::Parameter) => true,
                Some(Role::Activation | Role::Temporary) => false,
                _ => tracked.end >= self.horizon.unwrap_or(EventId::NEVER),
            };
            (id == tracked.block.object.id && is_long_lived)
                .then_some((note.held_because, note.scope))
        };
        let members = self.blocks.iter().enumerate().filter_map(|(at, it)| Some((key(it)?, at)));
        for group in members.into_group_map().into_values() {
            let size = |&index: &usize| self.blocks[index].block.object.requested;
            let is_model = self.blocks[group[0]].role == Some(Role::Parameter);
            let share = if is_model { MOST_OF_A_MODEL } else { MOST_OF_A_HOLDER };
            let wanted = group.iter().map(size).sum::<Bytes>().scaled(share);
            let in_order = group.iter().filter_map(|it| Some((releases[*it]?, size(it)))).sorted();
            let mut released = Bytes::ZERO;
            let enough = in_order.into_iter().find(|&(_, size)| {
                released += size;
                released >= wanted
            });
            for index in group {
                releases[index] = releases[index].zip(enough).map(|(own, (most, _))| own.max(most));
            }
        }
    }

    /// Returns the span of a block that only a small view keeps alive, whether or not that is used.
    fn view_span(&self, tracked: &TrackedBlock, release: Option<EventId>) -> Option<UnusedSpan> {
        let (id, note) = tracked.holder?;
        let viewed = note.viewed.filter(|_| id == tracked.block.object.id)?;
        let born = tracked.block.born;
        let next = self.statements.executions(born + 1..tracked.end).first().map(|it| it.start);
        let span = tracked.span(release.or(next)?, UnusedKind::View);
        Some(UnusedSpan { size: span.size.saturating_sub(viewed), is_final: false, ..span })
    }

    fn spans(&mut self) -> Vec<UnusedSpan> {
        self.settle_holders();
        let mut releases: Vec<_> = (0..self.blocks.len()).map(|it| self.release(it)).collect();
        self.keep_what_is_safe_at_horizon(&mut releases);
        self.wait_for_whole_holders(&mut releases);
        let in_dropped_graphs = self.dropped_graphs();
        let span = |(index, tracked): (usize, &TrackedBlock)| {
            let span = match in_dropped_graphs.get(&index) {
                Some(&from) => tracked.span(from, UnusedKind::Graph),
                None if let Some(span) = self.view_span(tracked, releases[index]) => {
                    return Some(span);
                }
                None => tracked.span(releases[index]?, UnusedKind::Held),
            };
            let is_final = !self.is_alive_at_horizon(tracked)
                || self.later_read(tracked) == Some(LaterRead::Never);
            Some(UnusedSpan { is_final, ..span })
        };
        let spans = self.blocks.iter().enumerate().filter_map(span);
        spans.filter(|span| !span.events.is_empty()).collect()
    }
}

impl UnusedMemory {
    /// Returns the last request of a run that is still going, or that was cut short. What such a
    /// program would have used next is unknown.
    pub(crate) fn horizon_of(track: &Track) -> Option<EventId> {
        let has_finished = track.info.ended == Some(ProcessEnd::Exited(ProcessExit::Code(0)));
        let mut ids = track.ids(track.all()).rev();
        ids.find(|&id| request_origin(track, id).is_some()).filter(|_| !has_finished)
    }

    /// `oom` is the OOM that a report on the track is about.
    pub fn of(track: &Track, analysis: &TrackAnalysis, oom: Option<EventId>) -> Self {
        if track.annotations().all(|(_, note)| note.last_use.is_none()) {
            return Self::default();
        }
        let horizon = oom.or_else(|| Self::horizon_of(track));
        Self::with(track, analysis, &mut Statements::of(track, analysis), horizon)
    }

    /// `horizon` is the request after which the program's intentions are unknown.
    pub(crate) fn with<'a>(
        track: &'a Track,
        analysis: &'a TrackAnalysis,
        statements: &mut Statements<'a>,
        horizon: Option<EventId>,
    ) -> Self {
        let blocks = tracked_blocks(track, analysis);
        let spans = UnusedSearch { track, analysis, statements, blocks, horizon }.spans();
        let edges = spans.iter().flat_map(|it| {
            [(it.events.start, i128::from(it.size.0)), (it.events.end, -i128::from(it.size.0))]
        });
        let mut total = 0;
        let level = |(id, change)| {
            total += change;
            (id, Bytes(total.clamp(0, u64::MAX.into()) as u64))
        };
        Self { levels: edges.sorted_unstable().map(level).collect(), spans }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn spans(&self) -> &[UnusedSpan] {
        &self.spans
    }

    /// Returns the span of the block that was allocated at `born`, if it is unused at `position`.
    pub fn span_at(&self, born: EventId, position: EventId) -> Option<&UnusedSpan> {
        let index = self.spans.binary_search_by_key(&born, |span| span.born).ok()?;
        let span = &self.spans[index];
        (span.events.start < position && position <= span.events.end).then_some(span)
    }

    /// Returns the unused bytes in the state before the event at `position`.
    pub fn bytes_at(&self, position: EventId) -> Bytes {
        let passed = self.levels.partition_point(|&(id, _)| id < position);
        self.levels[..passed].last().map_or(Bytes::ZERO, |&(_, level)| level)
    }
}

//! Finds where a move stops. Each kind of move has a fixed set of events that it stops after, so a
//! move backwards undoes one forwards.

use std::ops::Range;

use anyhow::{Result, bail};
use gpumem_core::model::{Bytes, EventId, FastMap, MIB, ObjectId, OriginId, Phase};
use gpumem_core::store::Track;
use serde::{Deserialize, Serialize};

use super::breakpoint::{Breakpoints, Condition, has_line, is_in_module};
use super::event::{EventAction, MemoryEvent, requested_after, requested_at};
use super::stack::{user_line, user_lines};
use crate::query::{NoRolesReason, TrackAnalysis};

/// An allocation is large if it is at least the peak of used memory divided by this.
const LARGE_DIVISOR: u64 = 100;

/// Whether a move goes to later events or to earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Forward,
    Backward,
}

/// The kind of event that a move goes to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Motion {
    /// An allocation or a free of at least this size, or an OOM.
    Event(Bytes),
    /// The first event of another line of the user's code.
    Line,
    /// The first event of a phase.
    Phase,
    /// The first event of a forward pass.
    Iteration,
    /// An allocation of at least this size.
    Large(Bytes),
    Birth(ObjectId),
    Free(ObjectId),
    /// The event that leads to this position, of whatever kind.
    Position(EventId),
    Breakpoint,
}

impl Motion {
    /// Returns the move to an allocation that is large for this track.
    pub fn large_in(track: &Track) -> Self {
        Self::Large((track.highest().used / LARGE_DIVISOR).round_up(MIB).max(MIB))
    }

    pub fn needs_stages(self) -> bool {
        matches!(self, Self::Phase | Self::Iteration)
    }

    /// Fails if the track cannot have what this looks for. A running program may yet build a model,
    /// but a move that is sure to find nothing would run it to its end.
    pub fn check(self, track: &Track, analysis: &TrackAnalysis, is_running: bool) -> Result<()> {
        let has_begun = !is_running || track.allocations() > 0;
        match analysis.why_no_roles().filter(|_| self.needs_stages() && has_begun) {
            Some(NoRolesReason::NoModel) if is_running => {}
            Some(reason) => bail!(
                "phases and iterations are not known: {reason}. Break at a line of the loop, and \
                 continue"
            ),
            None => {}
        }
        if self == Self::Line && !is_running && track.names.stacks().is_empty() {
            bail!("lines are not known: no stacks were recorded");
        }
        Ok(())
    }
}

/// Where a search stops: after an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hit {
    pub position: EventId,
    pub breakpoint: Option<u32>,
}

/// How a search of the events in memory ended.
#[derive(Clone, Debug, PartialEq)]
pub enum SearchOutcome {
    Found(Hit),
    /// The search stopped before these events, which are not in memory.
    Evicted(Range<EventId>),
    /// The search reached the track's start or end, and found nothing.
    Exhausted,
}

/// A move, with the breakpoints that are set. Only `Motion::Breakpoint` heeds them all. The others
/// heed `break oom`, so that a long move does not run a program past its failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub motion: Motion,
    pub direction: Direction,
    pub breakpoints: Breakpoints,
}

impl Search {
    /// This many events before and after one are enough to tell whether a line or a phase begins
    /// there. They hold an iteration of a large model.
    pub const CONTEXT: u64 = 20_000;

    /// Iterates over the conditions that can stop this move.
    pub fn conditions(&self) -> impl Iterator<Item = (u32, &Condition)> {
        let is_heeded = |condition: &Condition| match self.motion {
            Motion::Breakpoint => true,
            Motion::Birth(_) => false,
            _ => *condition == Condition::Oom,
        };
        self.breakpoints
            .iter()
            .map(|it| (it.number, &it.condition))
            .filter(move |it| is_heeded(it.1))
    }

    pub fn has_line_breakpoint(&self) -> bool {
        self.conditions().any(|(_, it)| matches!(it, Condition::Line { .. }))
    }

    /// Returns whether the phases decide where this stops.
    pub fn needs_analysis(&self) -> bool {
        self.motion.needs_stages() || self.has_line_breakpoint()
    }

    fn first<T>(&self, mut found: impl DoubleEndedIterator<Item = T>) -> Option<T> {
        if self.direction == Direction::Forward { found.next() } else { found.next_back() }
    }

    fn first_event(
        &self,
        track: &Track,
        ids: Range<EventId>,
        is_wanted: impl FnMut(&MemoryEvent) -> bool,
    ) -> Option<EventId> {
        self.first(MemoryEvent::among(track, ids).filter(is_wanted)).map(|event| event.id)
    }

    fn first_line(&self, track: &Track, ids: Range<EventId>) -> Option<EventId> {
        let (mut of_origin, mut numbers) = (FastMap::default(), FastMap::default());
        let mut line_of = |origin: OriginId| {
            *of_origin.entry(origin).or_insert_with(|| {
                let (lines, next) = (user_lines(&track.names, origin), numbers.len());
                (!lines.is_empty()).then(|| *numbers.entry(lines).or_insert(next))
            })
        };
        let earlier = |position| MemoryEvent::among(track, EventId::FIRST..position).rev();
        // An event with no line, as on autograd's thread, continues the line before it.
        if self.direction == Direction::Forward {
            let current = earlier(ids.start).find_map(|event| line_of(event.origin));
            let is_another =
                |event: &MemoryEvent| line_of(event.origin).is_some_and(|it| Some(it) != current);
            return self.first_event(track, ids, is_another);
        }
        let mut lined =
            earlier(ids.end).filter_map(|event| Some((event.id, line_of(event.origin)?)));
        let last = lined.next()?;
        let same = lined.take_while(|&(_, line)| line == last.1);
        // One event before `ids` shows that the line began there.
        let mut first = last.0;
        for (id, _) in same {
            first = id;
            if id < ids.start {
                break;
            }
        }
        Some(first).filter(|&id| id >= ids.start)
    }

    fn first_crossing(&self, track: &Track, ids: Range<EventId>, level: Bytes) -> Option<EventId> {
        let mut used = requested_at(track, ids.start);
        let mut crossings = track.ids(ids).filter(|&id| {
            let before = used;
            used = requested_after(track, id, before);
            before <= level && level < used && !track.is_restated(id)
        });
        // The running sum needs the events in order.
        if self.direction == Direction::Forward {
            crossings.next()
        } else {
            crossings.by_ref().last()
        }
    }

    fn first_match(
        &self,
        track: &Track,
        analysis: Option<&TrackAnalysis>,
        ids: Range<EventId>,
        condition: &Condition,
    ) -> Option<EventId> {
        let is_alloc = |event: &MemoryEvent| event.action == EventAction::Alloc;
        match condition {
            Condition::Size(size) => {
                self.first_event(track, ids, |it| is_alloc(it) && it.is_at_least(*size))
            }
            Condition::Used(level) => self.first_crossing(track, ids, *level),
            Condition::Line { file, line } => {
                let mut known = FastMap::default();
                let mut judge = |origin| {
                    *known.entry(origin).or_insert_with(|| {
                        let has_own_line = user_line(&track.names, origin).is_some();
                        (has_line(&track.names, origin, file, *line), has_own_line)
                    })
                };
                self.first_event(track, ids, |event| match (event.action, judge(event.origin)) {
                    (EventAction::Free | EventAction::Copy, _) => false,
                    // Autograd's thread runs under the line that called `backward`.
                    (_, (false, false)) => analysis
                        .and_then(|it| it.backward_origin(event.id))
                        .is_some_and(|caller| judge(caller).0),
                    (_, (matches, _)) => matches,
                })
            }
            Condition::Module(name) => self.first_event(track, ids, |event| {
                let note =
                    event.block.filter(|_| is_alloc(event)).and_then(|it| track.annotation(it.id));
                note.is_some_and(|note| is_in_module(track.names.text(note.module), name))
            }),
            Condition::Oom => self.first(track.failures(ids)).map(|(id, _)| id),
        }
    }

    fn first_of_motion(
        &self,
        track: &Track,
        analysis: Option<&TrackAnalysis>,
        ids: Range<EventId>,
    ) -> Option<EventId> {
        let is = |event: &MemoryEvent, action, id| {
            event.action == action && event.block.is_some_and(|it| it.id == id)
        };
        match self.motion {
            Motion::Event(least) => {
                self.first_event(track, ids, |it| it.is_stop() && it.is_at_least(least))
            }
            Motion::Line => self.first_line(track, ids),
            Motion::Phase | Motion::Iteration => {
                let stages = analysis?.stages().filter(|(stage, events)| {
                    ids.contains(&events.start)
                        && (self.motion == Motion::Phase || stage.phase == Phase::Forward)
                });
                self.first(Vec::from_iter(stages.map(|(_, events)| events.start)).into_iter())
            }
            Motion::Large(size) => self.first_match(track, None, ids, &Condition::Size(size)),
            Motion::Birth(id) => self.first_event(track, ids, |it| is(it, EventAction::Alloc, id)),
            Motion::Free(id) => self.first_event(track, ids, |it| is(it, EventAction::Free, id)),
            Motion::Position(position) => Some(position - 1).filter(|id| ids.contains(id)),
            Motion::Breakpoint => None,
        }
    }

    /// Searches events that are all in memory. `analysis` may be left out unless it `needs_analysis`.
    pub fn within(
        &self,
        track: &Track,
        analysis: Option<&TrackAnalysis>,
        mut ids: Range<EventId>,
    ) -> Option<Hit> {
        let mut best = self.first_of_motion(track, analysis, ids.clone()).map(|id| (id, None));
        for (number, condition) in self.conditions() {
            match (best, self.direction) {
                (Some((id, _)), Direction::Forward) => ids.end = id + 1,
                (Some((id, _)), Direction::Backward) => ids.start = id,
                (None, _) => {}
            }
            // Of two breakpoints at one event, the older is named.
            if let Some(id) = self.first_match(track, analysis, ids.clone(), condition)
                && !matches!(best, Some((found, Some(_))) if found == id)
            {
                best = Some((id, Some(number)));
            }
        }
        best.map(|(id, breakpoint)| Hit { position: id + 1, breakpoint })
    }

    /// Returns the events that a move from this position passes. Going back leaves out the event
    /// that led there.
    pub fn ids_from(&self, track: &Track, position: EventId) -> Range<EventId> {
        match self.direction {
            Direction::Forward => position..track.end(),
            Direction::Backward => EventId::FIRST..position - 1,
        }
    }

    /// Searches `ids` until it finds an event, or comes to some that are not in memory.
    pub fn run(
        &self,
        track: &Track,
        analysis: Option<&TrackAnalysis>,
        mut ids: Range<EventId>,
    ) -> SearchOutcome {
        let is_forward = self.direction == Direction::Forward;
        let mut detailed: Vec<_> = track.detailed_ranges().collect();
        if !is_forward {
            detailed.reverse();
        }
        for mut range in detailed {
            // Where a line or a phase begins depends on the events before it, which the file has.
            let lacks_context = (self.motion == Motion::Line || self.needs_analysis())
                && track.stored_at.is_some()
                && track.first_evicted().is_some_and(|first| first < range.start);
            if lacks_context {
                range.start = range.end.min(range.start + Self::CONTEXT);
            }
            let part = range.start.max(ids.start)..range.end.min(ids.end);
            let skipped = match is_forward {
                true => ids.start..range.start.min(ids.end),
                false => range.end.max(ids.start)..ids.end,
            };
            if is_evicted(track, &skipped) || (lacks_context && is_forward && !skipped.is_empty()) {
                return SearchOutcome::Evicted(skipped);
            }
            if !part.is_empty() {
                if let Some(hit) = self.within(track, analysis, part.clone()) {
                    return SearchOutcome::Found(hit);
                }
                ids = self.rest_of(ids, &part);
            }
        }
        if is_evicted(track, &ids) { SearchOutcome::Evicted(ids) } else { SearchOutcome::Exhausted }
    }

    /// Returns what is left of `ids` once the search has passed `part`.
    pub fn rest_of(&self, ids: Range<EventId>, part: &Range<EventId>) -> Range<EventId> {
        if self.direction == Direction::Forward { part.end..ids.end } else { ids.start..part.start }
    }

    /// Returns what is left of `ids` when the search comes to `part`.
    pub fn starting_at(&self, ids: Range<EventId>, part: &Range<EventId>) -> Range<EventId> {
        if self.direction == Direction::Forward { part.start..ids.end } else { ids.start..part.end }
    }

    /// Searches only what is in memory, for a track whose other events are gone for good.
    pub fn run_past_evicted(
        &self,
        track: &Track,
        analysis: Option<&TrackAnalysis>,
        mut ids: Range<EventId>,
    ) -> Option<Hit> {
        loop {
            match self.run(track, analysis, ids.clone()) {
                SearchOutcome::Found(hit) => return Some(hit),
                SearchOutcome::Evicted(skipped) => ids = self.rest_of(ids, &skipped),
                SearchOutcome::Exhausted => return None,
            }
        }
    }

    /// Returns whether evicted events may hold a hit, judging by their summaries.
    pub fn may_hit(&self, track: &Track, ids: Range<EventId>) -> bool {
        // A page counts for the range that has its first event, so this begins with the one before.
        let first = track.evicted_span(ids.start + 1).into_iter();
        let highest = first.chain(track.span(ids)).map(|it| it.high.requested).max();
        let can_match = |condition: &Condition| match *condition {
            Condition::Used(level) => highest.is_none_or(|it| it > level),
            Condition::Oom => track.has_ooms(),
            _ => true,
        };
        self.motion != Motion::Breakpoint || self.conditions().any(|(_, it)| can_match(it))
    }
}

/// Returns whether some of these ids, none of which has detail, stand for events that happened. A
/// baseline only restates what was there.
fn is_evicted(track: &Track, ids: &Range<EventId>) -> bool {
    !ids.is_empty()
        && (track.evicted_span(ids.start + 1).is_some()
            || track.evicted_span(ids.end - 1).is_some())
}

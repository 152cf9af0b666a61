//! What a running program is to stop at: the filter that its processes test, and the search of the
//! history that decides each pause.

use gpumem_analysis::debug::{Condition, Hit, MemoryEvent, Motion, Search, requested_at};
use gpumem_analysis::query::TrackAnalysis;
use gpumem_core::model::{Bytes, EventId};
use gpumem_core::store::{History, Track};
use gpumem_protocol::debug::{Answer, PauseKind, StopFilter};

/// A move of a live program that has yet to end.
pub struct Goal {
    search: Search,
    /// The track that moves. The others stop only at breakpoints.
    pub track: Option<usize>,
    /// For each track, where the move began and how far it has been searched.
    progress: Vec<Option<(EventId, EventId)>>,
    /// The tracks from this number on have been under this goal from their start. An earlier one
    /// with no `progress` is searched from the event that it first pauses at.
    first_new_track: usize,
    /// The phases of the track with this number, kept until another may have begun.
    analysis: Option<(usize, TrackAnalysis)>,
}

/// What a pause turned out to be.
pub enum PauseVerdict {
    Hit(Hit),
    Miss(Answer),
    /// The stacks that were passed so far may be hits from here on.
    MissInAnotherPhase(Answer),
}

impl Goal {
    /// `settled` has the tracks whose events so far have all been tested, or is `None` if the
    /// program was running.
    pub fn new(
        search: Search,
        from: Option<(usize, EventId)>,
        history: &History,
        settled: Option<Vec<usize>>,
    ) -> Self {
        let start = |(number, track): (usize, &Track)| match from {
            Some((moving, position)) if moving == number => Some((position, position)),
            _ => settled.as_ref()?.contains(&number).then(|| (track.end(), track.end())),
        };
        Self {
            search,
            track: from.map(|(track, _)| track),
            progress: history.tracks.iter().enumerate().map(start).collect(),
            first_new_track: settled.map_or(usize::MAX, |_| history.tracks.len()),
            analysis: None,
        }
    }

    pub fn can_stop(&self) -> bool {
        self.search.motion != Motion::Breakpoint || !self.search.breakpoints.is_empty()
    }

    fn search_for(&self, is_moving: bool) -> Search {
        // No allocation is that large, so only `break oom` stops a track that does not move.
        let is_own = is_moving || self.search.motion == Motion::Breakpoint;
        let motion = if is_own { self.search.motion } else { Motion::Large(Bytes::MAX) };
        Search { motion, ..self.search.clone() }
    }

    /// Returns the filter for the process that has these tracks.
    pub fn filter(&self, history: &History, mut tracks: impl Iterator<Item = usize>) -> StopFilter {
        let search = self.search_for(self.track.is_none_or(|own| tracks.any(|it| it == own)));
        let mut filter = StopFilter::NOTHING;
        match search.motion {
            Motion::Event(least) => (filter.alloc_size, filter.free_size) = (least.0, least.0),
            Motion::Position(_) => (filter.alloc_size, filter.free_size) = (0, 0),
            Motion::Line => (filter.asks_allocs, filter.asks_frees) = (true, true),
            Motion::Phase | Motion::Iteration => filter.asks_allocs = true,
            Motion::Large(size) => filter.alloc_size = size.0,
            Motion::Free(id) => {
                let block = self.track.and_then(|it| history.tracks.get(it)?.latest().object(id));
                filter.freed_address = block.map_or(0, |it| it.object.address.0);
            }
            Motion::Birth(_) | Motion::Breakpoint => {}
        }
        for (_, condition) in search.conditions() {
            match condition {
                Condition::Size(size) => filter.alloc_size = filter.alloc_size.min(size.0),
                Condition::Used(_) => filter.has_levels = true,
                Condition::Line { .. } | Condition::Module(_) => filter.asks_allocs = true,
                // A process pauses at every OOM.
                Condition::Oom => {}
            }
        }
        filter
    }

    fn answer(&self, track: &Track, last: Option<MemoryEvent>) -> Answer {
        let mut answer = Answer { room_above: u64::MAX, room_below: u64::MAX, passes_stack: false };
        if self.search.breakpoints.levels().next().is_some() {
            let used = requested_at(track, track.end()).0;
            for Bytes(level) in self.search.breakpoints.levels() {
                match level.checked_sub(used) {
                    Some(room) => answer.room_above = answer.room_above.min(room),
                    None => answer.room_below = answer.room_below.min(used - level - 1),
                }
            }
        }
        // In a backward pass, one stack and one kind of node serve many modules.
        let has_module = self.search.conditions().any(|(_, it)| matches!(it, Condition::Module(_)));
        let is_of_a_node = |event: &MemoryEvent| {
            let note = event.block.and_then(|block| track.annotation(block.id));
            note.is_some_and(|note| note.operation != Default::default())
        };
        answer.passes_stack = last.is_some_and(|event| !(has_module && is_of_a_node(&event)));
        answer
    }

    /// Searches the events of a track that has just paused.
    pub fn judge(&mut self, history: &History, number: usize, kind: PauseKind) -> PauseVerdict {
        let track = &history.tracks[number];
        let end = track.end();
        let last = MemoryEvent::before(track, end);
        self.progress.resize(self.progress.len().max(number + 1), None);
        let first = match kind {
            _ if number >= self.first_new_track => EventId::FIRST,
            PauseKind::AtOom => track.failures(track.all()).next_back().map_or(end, |(id, _)| id),
            _ => last.map_or(end, |event| event.id),
        };
        let (start, searched) = self.progress[number].unwrap_or((first, first));
        self.progress[number] = Some((start, end));

        let search = self.search_for(self.track.is_none_or(|own| own == number));
        let is_new_phase =
            search.motion.needs_stages() && TrackAnalysis::may_begin_stage(track, searched..end);
        // A phase can turn out to have begun at an event that has been searched.
        let from = if is_new_phase { start } else { searched };
        let may_be_in_backward =
            search.has_line_breakpoint() && last.is_some_and(|it| !it.has_own_line(track));
        self.analysis.take_if(|(of, analysis)| {
            *of != number || is_new_phase || analysis.may_lack_stage(track)
        });
        if is_new_phase || may_be_in_backward {
            self.analysis.get_or_insert_with(|| (number, TrackAnalysis::of(track)));
        }
        let analysis = self.analysis.as_ref().map(|(_, analysis)| analysis);
        if let Some(hit) = search.run_past_evicted(track, analysis, from..end) {
            return PauseVerdict::Hit(hit);
        }
        let answer =
            self.answer(track, last.filter(|event| event.id >= searched && event.id + 1 == end));
        if is_new_phase {
            PauseVerdict::MissInAnotherPhase(answer)
        } else {
            PauseVerdict::Miss(answer)
        }
    }
}

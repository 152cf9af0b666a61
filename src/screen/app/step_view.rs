//! What the Step view has chosen in the current event's stack, and what it keeps between frames.

use std::cell::RefCell;
use std::collections::BTreeMap;

use gpumem_analysis::debug::{
    DebugFrame, FileIndex, FrameRole, LineBytes, MemoryEvent, allocator_action, default_frame,
    frames_of,
};
use gpumem_analysis::query::{SourceLocation, largest_blocks};
use gpumem_core::model::{Bytes, EventId, FastMap, OriginId, StopReason};
use gpumem_core::store::{Revision, Track};

use super::cursor::TrackMoment;
use super::state::App;

/// An event with no stack shows the source of one of this many before it.
const NEARBY_EVENTS: usize = 1000;
/// This is many screens of events.
const MOST_ACTIONS: usize = 10_000;

/// A line with the live bytes that it allocated, and its place in their order, from 0.
#[derive(Clone, Copy)]
struct HoldingLine {
    rank: usize,
    origin: OriginId,
    bytes: Bytes,
}

impl HoldingLine {
    fn caption(self) -> String {
        match self.rank {
            0 => format!("holds the most, {}", self.bytes),
            rank => format!("number {} by size, {}", rank + 1, self.bytes),
        }
    }
}

/// The frame and the line that the user has chosen at one moment.
#[derive(Default)]
pub struct StepView {
    place: Option<TrackMoment>,
    pub(super) frame: Option<usize>,
    pub(super) line: Option<u32>,
    /// The line whose stack is shown in place of the event's.
    holder: Option<HoldingLine>,
    /// The user's choice between the variables and the timeline, where only one fits.
    pub(super) shows_variables: Option<bool>,
    /// Drawing fills these two in, since only it knows which rows are in view.
    actions: RefCell<FastMap<EventId, String>>,
    file_index: RefCell<FileIndex>,
    cached_for: Option<(usize, Revision)>,
}

impl StepView {
    pub(super) fn refresh(&mut self, place: TrackMoment, track: &Track) {
        if self.place.replace(place) != Some(place) {
            (self.frame, self.line, self.holder) = (None, None, None);
        }
        let cached_for = Some((place.track, track.revision()));
        if std::mem::replace(&mut self.cached_for, cached_for) != cached_for
            || self.actions.get_mut().len() > MOST_ACTIONS
        {
            (self.actions, self.file_index) = Default::default();
        }
    }

    /// Goes on to the next of the `largest_lines`, and after the last back to the event.
    pub(super) fn show_next_of(&mut self, lines: &[(OriginId, Bytes)]) {
        let rank = self.holder.map_or(0, |it| it.rank + 1);
        self.holder = lines.get(rank).map(|&(origin, bytes)| HoldingLine { rank, origin, bytes });
        (self.frame, self.line) = (None, None);
    }

    /// Works like `allocator_action`, which passes over all live blocks, but once for each event.
    pub fn action(&self, track: &Track, event: &MemoryEvent) -> String {
        self.actions
            .borrow_mut()
            .entry(event.id)
            .or_insert_with(|| allocator_action(track, event))
            .clone()
    }
}

/// The event that the Step view is about, and the place in its stack whose source is shown.
pub struct StepFocus<'a> {
    pub event: Option<MemoryEvent<'a>>,
    /// The outermost comes first.
    pub frames: Vec<DebugFrame<'a>>,
    pub frame: usize,
    /// This says whose frames they are, unless they are the event's own.
    pub borrowed_from: Option<String>,
    line: Option<u32>,
}

impl<'a> StepFocus<'a> {
    pub fn chosen_frame(&self) -> Option<DebugFrame<'a>> {
        self.frames.get(self.frame).copied()
    }

    /// Returns the chosen line, which is the frame's until the user moves in its file.
    pub fn place(&self) -> Option<SourceLocation<'a>> {
        let place = self.chosen_frame()?.place;
        Some(SourceLocation { line: self.line.unwrap_or(place.line), ..place })
    }
}

impl App {
    /// Returns the frames to show where the current event has none, with whose they are.
    fn nearby_frames(&self) -> Option<(Vec<DebugFrame<'_>>, &'static str)> {
        let (moment, analysis) = self.moment().zip(self.analysis())?;
        let (track, position) = (moment.track, self.position());
        let of_event = |event| Some(frames_of(track, analysis, &event)).filter(|it| !it.is_empty());
        let earlier = || {
            MemoryEvent::among(track, EventId::FIRST..position)
                .rev()
                .take(NEARBY_EVENTS)
                .find_map(of_event)
        };
        let later = || {
            MemoryEvent::among(track, position..track.end()).take(NEARBY_EVENTS).find_map(of_event)
        };
        let entry = || match self
            .debugger
            .stop()
            .filter(|it| it.track == self.cursor.track_number())?
            .reason
        {
            StopReason::Entry(origin) => {
                Some(DebugFrame::all_of(&track.names, origin, FrameRole::Running))
            }
            _ => None,
        };
        let largest = || {
            let origin = largest_blocks(moment).first()?.object.origin;
            Some(DebugFrame::all_of(&track.names, origin, FrameRole::Allocating))
        };
        (earlier().map(|it| (it, "the last known line")))
            .or_else(|| Some((later().or_else(entry)?, "about to run")))
            .or_else(|| Some((largest()?, "the largest block")))
    }

    pub fn step_focus(&self) -> Option<StepFocus<'_>> {
        let (track, analysis) = self.track().zip(self.analysis())?;
        let event = MemoryEvent::before(track, self.position());
        let own = event.map(|event| frames_of(track, analysis, &event)).filter(|it| !it.is_empty());
        let (frames, borrowed_from) = match (self.step_view.holder, own) {
            (Some(it), _) => (
                DebugFrame::all_of(&track.names, it.origin, FrameRole::Allocating),
                Some(it.caption()),
            ),
            (None, Some(frames)) => (frames, None),
            (None, None) => self
                .nearby_frames()
                .map_or((Vec::new(), None), |(frames, whose)| (frames, Some(whose.into()))),
        };
        let frame = self
            .step_view
            .frame
            .filter(|&it| it < frames.len())
            .unwrap_or_else(|| default_frame(&frames));
        Some(StepFocus { event, frames, frame, borrowed_from, line: self.step_view.line })
    }

    /// Returns whether the cursor is where a live program waits, or is stepping.
    pub fn is_at_stop(&self) -> bool {
        let stop =
            self.debugger.recent_stop().filter(|stop| stop.track == self.cursor.track_number());
        stop.is_some_and(|stop| self.position() >= stop.position)
    }

    /// Returns whether a narrow screen shows the variables, and not the timeline.
    pub fn prefers_variables(&self) -> bool {
        self.step_view
            .shows_variables
            .unwrap_or(self.debugger.recent_stop().is_some() || !self.covers().has_time())
    }

    /// Returns the live bytes by the lines of a file.
    pub fn line_bytes(&self, file: &str) -> BTreeMap<u32, LineBytes> {
        let Some(((moment, analysis), bands)) =
            self.moment().zip(self.analysis()).zip(self.bands())
        else {
            return BTreeMap::new();
        };
        let mut index = self.step_view.file_index.borrow_mut();
        if index.file != file {
            *index = FileIndex::new(file);
        }
        index.line_bytes(moment, analysis, bands)
    }
}

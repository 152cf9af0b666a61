//! `App`, which holds all of the screen's state, and the queries that combine several of its parts.

use std::ops::Range;
use std::sync::Arc;

use gpumem_analysis::diagnose::Failure;
use gpumem_analysis::query::compare::Comparison;
use gpumem_analysis::query::{self, Bands, Neighbour, Slice, Study};
use gpumem_core::model::{Account, Bytes, Census, EventId, Part, Ranks, Refusal, Refusals, Time};
use gpumem_core::store::{Alive, History, Moment, Track};
use gpumem_formats::script::Scope;

use super::bench::Bench;
use super::cursor::{Cursor, Stop, stop_of};
use super::detail::Detail;
use super::diagnosis::Diagnosis;
use super::job::Workload;
use super::map::Map;
use super::monitor::Monitor;
use super::outbox::Outbox;
use super::overlay::Overlay;
use super::owners::Owners;
use super::playback::Playback;
use super::presentation::Presentation;
use super::program::Program;
use super::sizing::Sizing;
use super::sources::Sources;
use super::teaching::Teaching;
use super::timeline::{Ruler, Timeline};
use super::tree::Tree;
use super::view::{Mode, View};
use super::what_if::WhatIf;

/// Events kept of all the live tracks before the older half is evicted: about 150 MiB.
pub const LIVE_EVENTS: usize = 2_000_000;
/// The events that each track of a traced program keeps, however many tracks there are. Its report
/// is made from them.
const LEAST_TRACED_EVENTS: usize = 500_000;
/// The events that each track of a followed recording keeps. It can be fewer, because the file has
/// the rest.
const LEAST_FOLLOWED_EVENTS: usize = 125_000;

pub(super) fn live_history(mode: Mode) -> History {
    match mode {
        Mode::Explore => History::default(),
        Mode::Follow => History::shared(LIVE_EVENTS, LEAST_FOLLOWED_EVENTS),
        Mode::Replay | Mode::Watch | Mode::Run => History::shared(LIVE_EVENTS, LEAST_TRACED_EVENTS),
    }
}

/// A reference to one allocation, with the track and the index needed to describe it.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub run: usize,
    pub track: &'a Track,
    pub study: &'a Study,
    pub alive: Alive<'a>,
}

/// All state of the terminal interface. `update` changes it in response to messages, and `ui` draws
/// it.
pub struct App {
    pub mode: Mode,
    pub view: View,
    /// The selected row of a list view, or the first visible row of a scrolling one.
    pub row: usize,
    /// The bytes read so far and the total, while a file loads.
    pub loading: Option<(Bytes, Option<Bytes>)>,
    /// Whether NVML has stopped answering.
    pub stale: bool,

    pub history: Arc<History>,
    /// The sandbox's history, set aside while a lesson shows a recording.
    pub(super) shelved: Option<Arc<History>>,
    pub cursor: Cursor,
    pub detail: Detail,
    pub playback: Playback,
    pub timeline: Timeline,
    pub map: Map,
    pub monitor: Monitor,
    pub owners: Owners,
    pub tree: Tree,
    /// The overview's tree of owners and call sites. Sorting, searching or expanding `tree` does
    /// not affect it.
    pub outline: Tree,
    pub sources: Sources,
    pub diagnosis: Diagnosis,
    pub what_if: WhatIf,
    pub sizing: Option<Sizing>,
    /// The comparison of the history's two tracks, if the screen was opened by `compare`.
    pub comparison: Option<Comparison>,
    pub overlay: Option<Overlay>,
    pub bench: Bench,
    pub lesson: Teaching,
    pub program: Option<Program>,
    pub outbox: Outbox,
}

impl App {
    pub fn new(mode: Mode) -> Self {
        let mut timeline = Timeline::default();
        timeline.set_by_clock(matches!(mode, Mode::Watch | Mode::Run | Mode::Follow));
        Self {
            mode,
            view: View::Overview,
            row: 0,
            loading: None,
            stale: false,
            history: Arc::new(live_history(mode)),
            shelved: None,
            cursor: Cursor::default(),
            detail: Detail::new(),
            playback: Playback::default(),
            timeline,
            map: Map::default(),
            monitor: Monitor::default(),
            owners: Owners::default(),
            tree: Tree::default(),
            outline: Tree::of_sites_only(),
            sources: Sources::default(),
            diagnosis: Diagnosis::default(),
            what_if: WhatIf::default(),
            sizing: None,
            comparison: None,
            overlay: None,
            bench: Bench::default(),
            lesson: Teaching::default(),
            program: None,
            outbox: Outbox::default(),
        }
    }

    pub fn track(&self) -> Option<&Track> {
        self.cursor.track(&self.history)
    }

    /// Whether handling a message or drawing may take long enough to be felt.
    pub fn may_be_slow(&self) -> bool {
        let tracks = &self.history.tracks;
        self.loading.is_some()
            || !Workload::Events(tracks.iter().map(Track::events_in_memory).sum()).is_quick()
            || !tracks.iter().all(|track| Workload::LiveObjects(track.most_alive()).is_quick())
    }

    /// Whether the history's tracks are the processes and GPUs of one job.
    pub fn is_job(&self) -> bool {
        self.comparison.is_none() && gpumem_analysis::diagnose::is_job(&self.history)
    }

    /// Returns the table of ranks, but only while its view is open.
    pub fn ranks(&self) -> Option<&Ranks> {
        self.diagnosis.ranks().filter(|_| self.view == View::Runs && self.comparison.is_none())
    }

    /// Returns the `TrackIndex` of the current track.
    pub fn study(&self) -> Option<&Study> {
        self.owners.study(self.cursor.run())
    }

    pub fn moment(&self) -> Option<Moment<'_>> {
        self.cursor.moment(&self.history)
    }

    pub fn position(&self) -> EventId {
        self.cursor.position(&self.history)
    }

    pub fn cursor_time(&self) -> Option<Time> {
        self.cursor.time(&self.history)
    }

    /// The GPUs and their processes at the cursor.
    pub fn census(&self) -> Option<&Census> {
        self.history.census(self.moment().and_then(|moment| moment.sampling_time()))
    }

    pub fn failure(&self) -> Option<(EventId, &Refusal)> {
        self.cursor.failure(&self.history)
    }

    /// Returns the stop that the cursor will move to once its events are loaded.
    pub fn coming_stop(&self) -> Option<usize> {
        Some(stop_of(self.track()?, self.detail.wanted?.position))
    }

    pub fn stop(&self) -> Stop {
        self.cursor.stop(&self.history)
    }

    /// Returns the length of the timeline's axis and the cursor's place on it.
    pub fn ruler(&self) -> Ruler {
        let Some(track) = self.track() else { return Ruler::default() };
        let hides_future = self.presentation().hides_future;
        if !self.timeline.by_clock() {
            let stop = self.stop();
            let length = if hides_future { stop.index + 1 } else { stop.count };
            return Ruler { length: length as u64, cursor: stop.index as u64, is_live: false };
        }
        let period = track.period();
        let end = if hides_future { track.time_at(self.position()) } else { period.end };
        let offset = |time: Time| time.0.saturating_sub(period.start.0);
        let is_running = matches!(self.mode, Mode::Watch | Mode::Run | Mode::Follow);
        Ruler {
            length: offset(end).saturating_add(1),
            cursor: offset(self.cursor_time().unwrap_or(end)),
            is_live: is_running && track.info.ended.is_none(),
        }
    }

    /// Returns the display name of an object in the current track.
    pub fn name(&self, alive: Alive) -> String {
        self.study()
            .zip(self.track())
            .map(|(study, track)| study.name(track, alive))
            .unwrap_or_default()
    }

    /// Whether recent changes are highlighted now.
    pub fn shows_changes(&self) -> bool {
        let presentation = self.presentation();
        presentation.lit_names.is_empty()
            && presentation.lights_changes.unwrap_or(self.playback.is_flashing())
    }

    /// Returns the events of the step or event that the cursor has just passed.
    pub fn latest_events(&self) -> Range<EventId> {
        self.cursor.latest_events(&self.history)
    }

    /// Returns the diagnosis of the OOM at the cursor, but only if it has just happened.
    pub fn fresh_failure(&self) -> Option<&Failure> {
        let (id, failure) = self.diagnosis.failure()?;
        (self.track()?.info.covers.steps || self.position() == id + 1).then_some(failure)
    }

    /// Returns the memory accounting at a moment. Right at an OOM it is the verdict's own, so that
    /// the panels agree.
    pub fn account(&self, moment: Moment) -> Account {
        self.fresh_failure()
            .map_or_else(|| query::account(moment), |failure| failure.account.clone())
            .with_at_least(moment.totals())
    }

    /// Returns the owners' colour bands, if the track records individual blocks.
    pub fn bands(&self) -> Option<&Bands> {
        let has_blocks = self.track()?.info.covers.blocks;
        self.owners.bands().filter(|_| has_blocks)
    }

    /// The parts of an account of the track on show at a position, by their owners.
    pub fn slices(
        &self,
        parts: &[Part],
        position: EventId,
        neighbours: &[Neighbour],
    ) -> Vec<Slice> {
        let track = self.track().filter(|track| track.has_detail(position));
        let owners =
            self.bands().zip(track).map(|(bands, track)| (bands, bands.at(track, position)));
        let mut slices = query::slices(parts, owners, neighbours);
        query::name_rounding(&mut slices, self.map.atlas.rounding());
        slices
    }

    pub(super) fn neighbours(&self, moment: Moment) -> Vec<Neighbour> {
        query::neighbours(moment, self.history.census(moment.sampling_time()))
    }

    pub fn named_neighbours(&self, moment: Moment) -> Vec<Neighbour> {
        query::named_neighbours(&self.history, moment, self.owners.grouping())
    }

    /// Returns the block that the event at `born` allocated, in the current track or the marked
    /// one.
    pub fn block(&self, run: usize, born: EventId) -> Option<Block<'_>> {
        let track = self.history.tracks.get(run)?;
        let alive = Alive { object: track.object_at(born)?, born };
        Some(Block { run, track, study: self.owners.study(run)?, alive })
    }

    /// Returns the largest block of the tree's selected row.
    pub fn chosen_block(&self) -> Option<Block<'_>> {
        let id = self.tree.chosen()?.largest?;
        self.block(id.run, id.born)
    }

    /// Whether the view is the report. An input that is only an error message has nothing else to
    /// show, so its overview is the report too.
    pub fn shows_report(&self) -> bool {
        let is_quoted =
            self.track().is_some_and(|track| track.info.covers.refusals == Refusals::Quoted);
        self.view == View::Why || (self.view == View::Overview && is_quoted)
    }

    pub fn presentation(&self) -> Presentation<'_> {
        self.lesson.presentation()
    }

    pub fn offers(&self, view: View) -> bool {
        // A program that has not reported yet keeps Sites and What-if, so that the tabs do not
        // move.
        let covers =
            self.track().map(|track| track.info.covers).filter(|covers| !covers.is_map_only());
        match view {
            View::Sites => covers.is_some_and(|covers| covers.refusals != Refusals::Quoted),
            View::WhatIf => covers.is_some(),
            View::Runs => self.history.tracks.len() > 1,
            View::Output => self.program.is_some(),
            _ => true,
        }
    }

    /// Returns the script names that are defined at the cursor.
    pub(super) fn scope(&self) -> Scope {
        self.bench.log().scope(self.cursor.run(), self.cursor.steps_done(&self.history))
    }

    /// Returns the script names that are defined after the latest step.
    pub(super) fn latest_scope(&self) -> Scope {
        self.bench.log().scope_with_failed(self.history.tracks.len().saturating_sub(1), usize::MAX)
    }

    /// Returns the current track's commands as a script.
    pub(super) fn script_text(&self) -> String {
        let text = |track| self.bench.script_text(self.cursor.run(), track);
        self.track().map(text).unwrap_or_default()
    }
}

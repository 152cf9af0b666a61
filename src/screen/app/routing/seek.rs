//! Moves the cursor through a track that is only partly loaded in detail.

use std::sync::Arc;

use gpumem_analysis::query::{OwnerBands, TrackAnalysis};
use gpumem_core::model::{EventId, Time};
use gpumem_core::store::Track;
use gpumem_core::store::recording::Detail;

use crate::app::detail_loader::{ReloadedTrack, SeekTarget};
use crate::app::state::App;
use crate::app::view::View;

const EVICTED_NOTICE: &str = "For the events in between, only totals are kept.";

impl App {
    fn seek_event(&mut self, position: EventId, failure: Option<Time>) {
        let Some(track) = self.track() else { return };
        let destination = SeekTarget { track: self.cursor.track_number(), position, failure };
        let position = destination.position_in(track);
        if track.evicted_span(position).is_some() && track.stored_at.is_some() {
            self.detail_loader.wanted = Some(destination);
            return;
        }
        self.detail_loader.cancel();
        self.seek_nearest_loaded(position);
    }

    /// Moves to a moment. If its state is unknown, the cursor continues in the same direction to
    /// the next known one.
    fn seek_nearest_loaded(&mut self, position: EventId) {
        let Some(track) = self.cursor.track(&self.history) else { return };
        if track.evicted_span(position).is_some() {
            self.outbox.inform(EVICTED_NOTICE);
        }
        let is_backwards = position < self.position();
        let position = if is_backwards { track.detail_until(position) } else { position };
        self.cursor.seek(&self.history, Some(position));
    }

    pub(super) fn seek_to(&mut self, position: EventId) {
        self.seek_event(position, None);
    }

    /// Moves by `stops` events. While a load is pending, the move is relative to that load's
    /// target.
    pub(super) fn seek_by(&mut self, stops: isize) {
        let here = self.detail_loader.wanted.map_or(self.position(), |it| it.position);
        self.seek_event(EventId(here.0.saturating_add_signed(stops as i64)), None);
    }

    pub(super) fn next_failure(&mut self) {
        let Some(track) = self.track() else { return };
        match self.cursor.next_failure(&self.history) {
            Some(position) if track.has_detail(position) => self.seek_to(position),
            Some(position) if track.stored_at.is_some() => {
                self.seek_event(position, Some(track.time_of(position - 1)));
            }
            // The state then has been evicted, but the verdict is still there.
            Some(_) => self.show(View::Why),
            None => self.outbox.inform("This run has no out-of-memory error."),
        }
    }

    pub(super) fn ask_for_detail(&mut self) {
        let Some(track) = self.cursor.track(&self.history) else { return };
        let Some(destination) = self.detail_loader.wanted else { return };
        let Some(stored_at) = track.stored_at.clone() else { return };
        let mark = self.cursor.mark().filter(|mark| mark.track == destination.track);
        let marks = [mark.map(|mark| mark.position), self.detail_loader.to_mark];
        let viewed = Vec::from_iter(marks.into_iter().flatten().chain([destination.position]));
        let (budget, grouping) = (self.detail_loader.budget, self.owners.grouping());
        self.detail_loader.reading.start(destination, &mut self.outbox, move |progress| {
            let track =
                gpumem_formats::read_again(&stored_at, budget, Detail::Around(&viewed), progress)?;
            let analysis = TrackAnalysis::of(&track);
            let bands = OwnerBands::of(&track, &analysis, grouping);
            Ok(ReloadedTrack { track, analysis, bands })
        });
    }

    /// Installs a finished load, and then continues to the user's latest target if that has
    /// changed.
    pub(super) fn collect_detail(&mut self) {
        let Some((read, result)) = self.detail_loader.reading.take() else { return };
        let wanted = self.detail_loader.wanted.take_if(|wanted| wanted.track == read.track);
        let Some(wanted) = wanted else { return };
        match result {
            Err(problem) => self.fail_to_read(problem),
            Ok(detailed) => {
                if self.install_reloaded(read, detailed) && wanted != read {
                    self.seek_event(wanted.position, wanted.failure);
                }
            }
        }
    }

    fn fail_to_read(&mut self, problem: impl ToString) {
        self.playback.set_playing(false);
        self.detail_loader.to_mark = None;
        self.outbox.show_error(problem);
    }

    /// Replaces a track with its reloaded version. Returns false if the file has changed since it
    /// was opened.
    fn install_reloaded(&mut self, destination: SeekTarget, detailed: ReloadedTrack) -> bool {
        let ReloadedTrack { mut track, analysis, bands } = detailed;
        let track_number = destination.track;
        let old = &self.history.tracks[track_number];
        let beginning = |track: &Track| (track.info.pid, track.time_of(EventId::FIRST));
        if beginning(&track) != beginning(old) || track.end() < old.end() {
            self.fail_to_read("The recording has been replaced or cut since it was opened.");
            return false;
        }
        // Keep the label, rank and GPU that the track was given after it was first read.
        track.info = old.info.clone();
        let position = destination.position_in(&track);
        if let Some(marked) = self.detail_loader.to_mark.take_if(|it| track.has_detail(*it)) {
            self.cursor.set_mark(marked);
        }
        Arc::make_mut(&mut self.history).tracks[track_number] = track;
        self.owners.adopt(track_number, analysis, bands);
        self.diagnosis.invalidate(&self.history);
        self.what_if.replay.cancel();
        self.seek_nearest_loaded(position);
        true
    }
}

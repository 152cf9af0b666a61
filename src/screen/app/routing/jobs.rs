//! Starts the background jobs that the app's state needs, and delivers their results.

use std::sync::Arc;

use gpumem_analysis::query::fullest_position;
use gpumem_core::store::Track;

use crate::app::state::App;
use crate::app::view::{AppMode, View};

/// A finished track with at most this many events is replayed automatically, so that the overview
/// can report a saving. That takes a second or two on another core.
const MAX_EVENTS_TO_REPLAY: usize = 1_000_000;

impl App {
    pub(super) fn start_jobs(&mut self) {
        let is_finished = |track: &Track| {
            let has_ended = self.mode == AppMode::Replay || track.info.ended.is_some();
            has_ended
                && !track.info.covers.steps
                && track.events_in_memory() <= MAX_EVENTS_TO_REPLAY
        };
        if let Some(fit_state) = &mut self.fit {
            fit_state.predict(&mut self.outbox);
        } else if self.what_if.is_not_started() && self.track().is_some_and(is_finished) {
            self.what_if.start_replay(&self.history, self.cursor.track_number(), &mut self.outbox);
        }
        self.owners.start_regrouping(&self.history, &mut self.outbox);
        self.ask_for_detail();
    }

    pub(super) fn collect_jobs(&mut self) {
        self.collect_detail();
        self.collect_prediction();
        self.collect_what_if();
        self.owners.collect();
        self.tree.collect();
        self.overview_tree.collect();
        if let Some((file, text)) = self.sources.reading.take() {
            self.sources.receive(file, &text.unwrap_or_default());
        }
    }

    fn collect_what_if(&mut self) {
        let was_replaying = self.what_if.replay.is_busy();
        if let Some(((), result)) = self.what_if.replay.take() {
            if let Some((id, trial)) = result.as_ref().ok().and_then(|it| it.fix_search.clone()) {
                self.diagnosis.receive_trial(id, trial);
            }
            self.what_if.result = Some(result);
        } else if was_replaying && self.view == View::WhatIf {
            // The last replay was cancelled, so start one for the current history.
            self.what_if.start_replay(&self.history, self.cursor.track_number(), &mut self.outbox);
        }
    }

    /// Shows a newly predicted run. The view does not change, so that sizes can be compared in any
    /// view.
    fn collect_prediction(&mut self) {
        let Some(fit_state) = &mut self.fit else { return };
        let Some((_, (point, history))) = fit_state.prediction.take() else { return };
        fit_state.shown = Some(point);
        let Some(history) = history else {
            return self
                .outbox
                .inform("That size is too large for any GPU, so this shows another size's run.");
        };
        self.replace_history(Arc::new(history));
        let oom_or_peak = |track: &Track| {
            track.first_failure().map_or_else(|| fullest_position(track), |(id, _)| id + 1)
        };
        self.go_to(0, self.history.tracks.first().map(oom_or_peak));
    }
}

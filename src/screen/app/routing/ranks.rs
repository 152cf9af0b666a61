//! Selects among a history's tracks, and compares two ranks of a job.

use gpumem_analysis::diagnose::{failure_that_matters, growth};
use gpumem_analysis::query::{Study, fullest_position};
use gpumem_core::model::{EventId, MemoryKind};
use gpumem_core::store::Track;

use crate::app::cursor::Place;
use crate::app::state::App;
use crate::app::view::{Mode, View};

/// Returns the moment of peak device memory, or of peak pinned memory if only pinned memory leaks.
fn telling_peak(track: &Track, study: Option<&Study>) -> EventId {
    let Some(study) = study.filter(|_| track.info.covers.host) else {
        return fullest_position(track);
    };
    let growth = growth(track.latest(), study);
    let leaks = |memory| growth.iter().any(|found| found.memory == memory);
    if leaks(MemoryKind::Pinned) && !leaks(MemoryKind::Device) {
        return track.span_and_peak(|totals| totals.pinned, track.all()).1;
    }
    fullest_position(track)
}

impl App {
    /// Moves to a track's main OOM, or else to its peak. Returns "failure" or "peak" accordingly.
    pub(super) fn go_to_telling_moment(&mut self, run: usize) -> &'static str {
        let track = &self.history.tracks[run];
        let covers = track.info.covers;
        let failure = failure_that_matters(track).filter(|_| !covers.steps);
        let failure = failure.map(|(id, _)| id + 1);
        self.owners.renew_study(track, run);
        let has_peak = covers.has_time() && !covers.steps && !covers.is_map_only();
        let peak = || has_peak.then(|| telling_peak(track, self.owners.study(run)));
        self.go_to(run, failure.or_else(peak));
        if failure.is_some() { "failure" } else { "peak" }
    }

    pub(super) fn choose_run(&mut self, run: usize) {
        let Some(last) = self.history.tracks.len().checked_sub(1) else { return };
        let run = run.min(last);
        self.cursor.keep_to_run();
        self.detail.give_up();
        if self.is_job()
            && (self.mode == Mode::Replay || self.history.tracks[run].info.ended.is_some())
        {
            self.go_to_telling_moment(run);
        } else {
            self.go_to(run, None);
        }
    }

    /// Moves `by` rows down the table of ranks, or else the list of runs.
    pub(super) fn move_among_runs(&mut self, by: isize) {
        let run = self.cursor.run();
        let Some(rows) = self.ranks().map(|ranks| &ranks.rows) else {
            return self.choose_run(run.saturating_add_signed(by));
        };
        let row = rows.iter().position(|row| row.run == run);
        let row = row.map_or(0, |row| row.saturating_add_signed(by));
        self.choose_run(rows[row.min(rows.len() - 1)].run);
    }

    /// Compares the current rank with the marked one, or else with the one whose peak is typical.
    /// Both are taken at their peaks.
    pub(super) fn compare_ranks(&mut self) {
        let chosen = self.cursor.run();
        let Some(ranks) = self.ranks() else { return };
        let marked = self.cursor.mark_in_other_run().map(|mark| mark.run);
        let mut others =
            marked.into_iter().chain(ranks.typical).chain(ranks.rows.iter().map(|it| it.run));
        let Some(other) = others.find(|&run| run != chosen) else { return };
        let peak =
            |run: usize| Place { run, position: fullest_position(&self.history.tracks[run]) };
        self.show_difference(peak(other), peak(chosen));
    }

    /// Puts the mark at `old` and the cursor at `new`, and opens the tree, which then shows their
    /// difference.
    pub(super) fn show_difference(&mut self, old: Place, new: Place) {
        self.go_to(old.run, Some(old.position));
        self.cursor.set_mark(self.position());
        self.go_to(new.run, Some(new.position));
        // With callees first, a site cancels out even if the two runs reach it through different
        // callers.
        self.tree.put_callee_first();
        self.view = View::Sites;
    }
}

//! Starts and leaves lessons, applies the learner's actions, and sets up the screen for each slide.

use std::sync::Arc;

use gpumem_sandbox::lessons::Player;

use crate::app::action::Turn;
use crate::app::bench::WAIT;
use crate::app::overlay::Overlay;
use crate::app::reply::LessonRequest;
use crate::app::state::App;
use crate::app::teaching::Opening;
use crate::app::view::{Mode, View};

impl App {
    pub(super) fn begin_lesson(&mut self, request: LessonRequest) {
        if !self.bench.is_idle() {
            return self.outbox.say(WAIT);
        }
        match self.lesson.begin(request) {
            Ok(Opening::Begun(lines)) => {
                self.return_to_lab();
                self.view = View::Overview;
                self.bench.send(lines.into(), &mut self.outbox);
            }
            Ok(Opening::Recorded(recording)) => {
                self.shelved.get_or_insert_with(|| Arc::clone(&self.history));
                self.replace_history(recording);
                self.mode = Mode::Replay;
                self.view = View::Overview;
                self.stage_slide();
            }
            Ok(Opening::Hindered(menu)) => self.overlay = Some(Overlay::Menu(menu)),
            Err(problem) => self.outbox.complain(problem),
        }
    }

    fn return_to_lab(&mut self) {
        if let Some(history) = self.shelved.take() {
            self.replace_history(history);
            self.mode = Mode::Explore;
            self.go_to(self.history.tracks.len().saturating_sub(1), None);
        }
    }

    pub(super) fn leave_lesson(&mut self) {
        self.lesson.leave();
        self.playback.set_playing(false);
        self.return_to_lab();
        self.cursor.note_set_up(std::iter::empty());
        self.map.set_plain(false);
    }

    pub(super) fn take_turn(&mut self, turn: Turn) {
        if self.bench.is_busy() {
            return;
        }
        if turn == Turn::Advance && self.lesson.player().is_some_and(Player::is_over) {
            self.overlay = Some(Overlay::Menu(self.lesson.course_menu()));
            return;
        }
        let Some(lines) = self.lesson.take_turn(turn) else { return };
        self.view = View::Overview;
        self.row = 0;
        self.playback.restart_clock();
        if lines.is_empty() {
            self.stage_slide();
        } else {
            self.bench.send(lines.into(), &mut self.outbox);
        }
    }

    /// Sets the cursor, the zoom, the time axis and the grouping as the current slide specifies.
    pub(super) fn stage_slide(&mut self) {
        let Some(player) = self.lesson.player() else { return };
        let slide = player.slide().clone();
        self.cursor.note_set_up(player.set_up_places());
        if let Some((run, position)) = player.place().filter(|_| !player.detour) {
            self.go_to(run, Some(position));
        }
        self.timeline.set_by_clock(slide.by_clock);
        self.timeline.shows_placement = false;
        self.owners.choose(slide.grouping);
        self.map.is_table = false;
        self.map.set_plain(true);
        self.map.follow_changes();
        self.refresh();
        let named = |name: &String| Some(*self.moment()?.named(name)?.object);
        let zoomed = slide.zoom.as_ref().and_then(named);
        let lit = slide.light.iter().find_map(named);
        if let Some(object) = zoomed {
            self.map.show_inside(object.parent.unwrap_or(object.id));
        }
        // Selecting the object keeps it visible. Unless the table is zoomed, a block is listed
        // under its pool's row.
        if let Some(object) = lit {
            self.map.select(object.parent.filter(|_| zoomed.is_none()).unwrap_or(object.id));
        }
    }
}

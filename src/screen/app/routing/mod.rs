//! Dispatches each message to the parts of the app that it concerns.

mod actions;
mod commands;
mod input;
mod jobs;
mod lessons;
mod pictures;
mod ranks;
mod refresh;
mod travel;

use std::sync::Arc;

use gpumem_analysis::query::compare::Comparison;
use gpumem_core::model::{Entry, EventId, Record, Refusals};
use gpumem_core::store::{History, Track};
use itertools::Itertools;

use super::cursor::{Cursor, Place};
use super::menu::Menu;
use super::message::{Effect, Message};
use super::sizing::Sizing;
use super::state::{App, live_history};
use super::view::{Mode, View};

impl App {
    /// Handles one message, refreshes the derived state, and returns the effects to perform.
    pub fn update(&mut self, message: Message) -> Vec<Effect> {
        match message {
            Message::Key(key) => self.press(key),
            Message::Paste(text) => self.paste(&text),
            Message::Act(action) if self.overlay.is_none() => self.act(action),
            Message::Act(_) => {}
            Message::Tick => self.tick(),
            Message::Unchanged(time) => self.monitor.note_time(time),
            Message::Records(records) => self.receive(records),
            Message::Loading(read, total) => self.loading = self.loading.map(|_| (read, total)),
            Message::Loaded(history) => self.show_loaded(*history),
            Message::Replaced => self.follow_afresh(),
            Message::JobEnded => self.collect_jobs(),
            Message::Script(lines) => {
                self.mode = Mode::Explore;
                self.loading = None;
                self.bench.open_script(lines);
            }
            Message::Ready { notice, gpu } => {
                self.bench.become_ready(notice);
                match self.lesson.become_ready(gpu) {
                    Some(Ok(request)) => self.begin_lesson(request),
                    Some(Err(mistake)) => self.outbox.complain(format!("line {mistake}")),
                    None => {}
                }
            }
            Message::Caution { question, lines } => {
                self.interrupt_with(Menu::caution(question, lines))
            }
            Message::Rejected { typed, problem } => self.reject(&typed, problem),
            Message::Ran(ran) => self.bench.note(ran),
            Message::Done(result) => self.done(result),
            Message::Notice(notice) => self.outbox.post(notice),
            Message::Exists(saving) => self.interrupt_with(Menu::overwrite(saving)),
            Message::Stale(stale) => self.stale = stale,
            Message::Compared(both, comparison) => self.show_compared(*both, *comparison),
            Message::Fitted(forecast, fit) => {
                self.sizing = Some(Sizing::new(forecast, *fit));
                self.view = View::WhatIf;
            }
            Message::Resized(rows, columns) => {
                if let Some(program) = &mut self.program {
                    self.outbox.push(program.resize(rows, columns));
                }
            }
        }
        self.refresh();
        self.start_jobs();
        self.outbox.take_effects()
    }

    /// Moves the cursor. If the track changes, this resets the state that belonged to the old one.
    fn go_to(&mut self, run: usize, position: Option<EventId>) {
        let before = self.cursor.run();
        self.cursor.go_to(&self.history, run, position);
        if self.cursor.run() != before {
            self.map.show_whole();
            self.timeline.show_whole();
            self.detail.give_up();
            self.what_if.forget_answer();
        }
    }

    /// Switches to another history, and resets all state that was derived from the old one.
    fn replace_history(&mut self, history: Arc<History>) {
        self.history = history;
        self.cursor = Cursor::default();
        self.owners.forget();
        self.diagnosis = Default::default();
        self.monitor = Default::default();
        self.map = Default::default();
        self.timeline.set_by_clock(false);
        self.what_if.forget_answer();
    }

    fn receive(&mut self, records: Vec<Record>) {
        if let Some(lab) = &mut self.shelved {
            return Arc::make_mut(lab).extend(records);
        }
        let last_steps = |history: &History| history.tracks.last().map(Track::step_count);
        let runs_before = self.history.tracks.len();
        let steps_before = last_steps(&self.history);
        for run in 0..runs_before {
            let viewed = self.cursor.viewed(run);
            if self.history.tracks[run].viewed != viewed {
                Arc::make_mut(&mut self.history).tracks[run].viewed = viewed;
            }
        }
        for record in records {
            match (record.entry, &mut self.program) {
                (Entry::Output(bytes), Some(program)) => program.terminal.process(&bytes),
                (Entry::Exit(status), Some(program)) => program.status = Some(status),
                (entry, _) => Arc::make_mut(&mut self.history).apply(Record { entry, ..record }),
            }
        }
        let Some(last) = self.history.tracks.len().checked_sub(1) else { return };
        let has_new_run = self.history.tracks.len() > runs_before;
        match self.mode {
            Mode::Explore if has_new_run || last_steps(&self.history) != steps_before => {
                self.go_to(last, None);
                self.map.follow_changes();
                self.timeline.release();
                self.what_if.forget_answer();
            }
            Mode::Watch if has_new_run => self.go_to(last, None),
            Mode::Run | Mode::Follow => {
                if let Some(run) = self.cursor.busiest_run(&self.history) {
                    self.go_to(run, None);
                }
            }
            _ => {}
        }
    }

    fn show_compared(&mut self, both: History, comparison: Comparison) {
        self.replace_history(Arc::new(both));
        self.show_difference(
            Place { run: 0, position: comparison.old.position },
            Place { run: 1, position: comparison.new.position },
        );
        self.comparison = Some(comparison);
    }

    fn follow_afresh(&mut self) {
        self.replace_history(Arc::new(live_history(self.mode)));
        self.timeline.set_by_clock(true);
        self.outbox.say("A recording was replaced, so this shows the new one from its start.");
    }

    /// Shows a loaded file, with the cursor at its main OOM or else at its peak.
    fn show_loaded(&mut self, history: History) {
        self.replace_history(Arc::new(history));
        self.loading = None;

        let run = gpumem_analysis::diagnose::subject(&self.history).unwrap_or(0);
        let Some(track) = self.history.tracks.get(run) else {
            self.view = View::Processes;
            return;
        };
        let covers = track.info.covers;
        self.timeline.set_by_clock(covers.has_time() && !covers.blocks);
        let mut ranks = self.history.tracks.iter().filter_map(|track| track.info.rank);
        self.view = if self.is_job() && !ranks.all_equal() {
            View::Runs
        } else if covers.refusals == Refusals::Quoted {
            View::Why
        } else if covers.has_time() {
            View::Overview
        } else {
            View::Sites
        };
        let place = self.go_to_telling_moment(run);
        if !self.cursor.follows_end() && covers.has_time() && self.view != View::Runs {
            self.outbox.say(format!("The cursor is at the {place}. End goes to the last event."));
        }
    }
}

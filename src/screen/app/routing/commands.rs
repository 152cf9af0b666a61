//! Sends the user's commands to the sandbox, and shows their results.

use anyhow::Result;
use gpumem_core::model::{Kind, Outcome};

use crate::app::bench::Start;
use crate::app::menu::Menu;
use crate::app::message::Batch;
use crate::app::offers::{Offer, offers};
use crate::app::overlay::Overlay;
use crate::app::prompt::Prompt;
use crate::app::state::App;
use crate::app::view::View;

impl App {
    /// Validates typed text and runs it. If the cursor is in the past, it first asks whether to
    /// branch.
    pub(super) fn submit(&mut self, text: &str) -> Result<()> {
        self.bench.accept(text, &self.cursor, &self.history)?;
        if self.cursor.is_at_latest(&self.history) || self.bench.is_busy() {
            return self.run_typed(text, Start::Latest);
        }
        self.overlay = Some(Overlay::Menu(Menu::where_to_run(text)));
        Ok(())
    }

    pub(super) fn run_typed(&mut self, text: &str, start: Start) -> Result<()> {
        let lines = self.bench.lines_for(text, start, &self.cursor, &self.history)?;
        self.send_own(Batch { lines, confirmed: false, typed: Some(text.into()) });
        Ok(())
    }

    /// Puts a command that the sandbox rejected back in the prompt, so that it can be corrected.
    pub(super) fn reject(&mut self, typed: &str, problem: String) {
        self.bench.finish_batch();
        if self.overlay.is_some() {
            return self.outbox.complain(problem);
        }
        let mut prompt = Prompt::command(typed);
        prompt.problem = Some(problem);
        self.overlay = Some(Overlay::Prompt(prompt));
    }

    /// Sends the user's own commands, which count as a detour from a lesson.
    fn send_own(&mut self, batch: Batch) {
        if !batch.lines.is_empty() {
            self.lesson.note_detour();
            self.bench.send(batch, &mut self.outbox);
        }
    }

    /// Returns the commands that apply to the object selected in the map.
    pub(super) fn chosen_offers(&self) -> Vec<Offer> {
        let Some((object, moment)) = self.map.chosen_object().zip(self.moment()) else {
            return Vec::new();
        };
        offers(&object, moment, &self.scope(), &self.latest_scope())
    }

    pub(super) fn end_chosen(&mut self) {
        let object = self.map.chosen_object();
        let ending = self.chosen_offers().into_iter().find(|offer| offer.ends_the_object);
        match ending.map(|offer| offer.text) {
            Some(command) => self.submit(&command).unwrap_or_else(|it| self.outbox.complain(it)),
            None if object.is_some_and(|object| object.kind == Kind::Window) => self
                .outbox
                .say("This one cannot be destroyed; only R, a fresh process, returns it."),
            None => self.outbox.say("Choose a block, pool, graph or stream in the map first."),
        }
    }

    pub(super) fn undo(&mut self) {
        let lines = self.bench.undo(&self.history, &mut self.outbox);
        self.send_own(lines.into());
    }

    /// Restarts the sandbox in a fresh process. Outside a lesson, this also ends any `restart
    /// sim=…`.
    pub(super) fn reset(&mut self) {
        if self.bench.is_ready() {
            self.playback.set_playing(false);
            let restart = self.bench.reset(self.lesson.is_on(), &mut self.outbox);
            self.send_own(vec![restart].into());
        }
    }

    pub(super) fn run_script(&mut self, count: usize) {
        let lines = self.bench.take_script(count);
        self.send_own(lines.into());
    }

    pub(super) fn done(&mut self, result: Result<()>) {
        self.bench.finish_batch();
        let has_stopped = !self.bench.is_busy() || result.is_err();
        if has_stopped && self.lesson.finish(&self.history, result.is_ok()) {
            self.stage_slide();
        }
        // The other views show neither steps nor verdicts.
        if !matches!(self.view, View::Overview | View::Why)
            && let Some(step) = self.cursor.moment(&self.history).and_then(|moment| moment.step())
            && step.outcome != Outcome::Ok
        {
            let outcome = step.outcome.word();
            self.outbox.complain(format!(
                "`{}`: {outcome}. {} 1 and 6 tell more.",
                step.command, step.note
            ));
        }
        if let Err(problem) = result {
            self.playback.set_playing(false);
            if !self.bench.is_busy() {
                self.outbox.complain(format!("Stopped: {problem}. R resets."));
            }
        }
    }
}

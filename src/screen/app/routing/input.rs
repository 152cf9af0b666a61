//! Routes keys and pasted text to a traced program, an overlay or the key table.

use anyhow::{Result, anyhow, ensure};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::app::action::Action;
use crate::app::keys::action_for;
use crate::app::menu::Menu;
use crate::app::message::{Batch, Effect, Saving};
use crate::app::overlay::Overlay;
use crate::app::program::Program;
use crate::app::prompt::Prompt;
use crate::app::reply::{Choice, Reply};
use crate::app::state::App;
use crate::app::view::Mode;

/// What a terminal sends for Ctrl-C.
const INTERRUPT: u8 = 3;

/// Builds the effect that saves a file. As in a shell, the name may be quoted or start with `~`.
fn save(name: &str, text: Option<String>) -> Result<Effect> {
    let unquoted = |quote| name.strip_prefix(quote)?.strip_suffix(quote);
    let name = unquoted('"').or(unquoted('\'')).unwrap_or(name);
    ensure!(!name.is_empty(), "the file needs a name");
    let path = shellexpand::tilde(name).into_owned().into();
    Ok(Effect::Save(Saving { path, text, may_overwrite: false }))
}

impl App {
    pub(super) fn press(&mut self, key: KeyEvent) {
        self.outbox.clear_notice();
        if let Some(program) = self.program.as_mut().filter(|program| program.has_keyboard()) {
            if let Some(effect) = program.press(key) {
                self.outbox.push(effect);
            }
            return;
        }
        let with_control = key.modifiers.contains(KeyModifiers::CONTROL);
        let is_running = self.program.as_ref().is_some_and(Program::is_running);
        match key.code {
            KeyCode::Char('c') if with_control && is_running => {
                self.outbox.push(Effect::Type(vec![INTERRUPT]));
            }
            KeyCode::Char('c') if with_control => self.outbox.push(Effect::Quit),
            KeyCode::Char('z') if with_control => self.outbox.push(Effect::Suspend),
            _ if self.overlay.is_some() => self.press_in_overlay(key),
            _ if with_control => {}
            code => {
                if let Some(action) = action_for(self, code) {
                    self.act(action);
                }
            }
        }
    }

    /// Whether a key only moves the cursor through a file's or a program's events.
    pub fn only_moves(&self, key: KeyEvent) -> bool {
        self.mode != Mode::Explore
            && self.overlay.is_none()
            && key.modifiers.difference(KeyModifiers::SHIFT).is_empty()
            && !self.program.as_ref().is_some_and(Program::has_keyboard)
            && action_for(self, key.code).is_some_and(Action::moves_in_time)
    }

    /// Handles a cursor key when another one is already queued. It skips the refresh, because this
    /// moment will never be drawn.
    pub fn move_past(&mut self, key: KeyEvent) {
        self.press(key);
    }

    /// Handles pasted text. It is never run automatically: it waits in the prompt.
    pub(super) fn paste(&mut self, pasted: &str) {
        if self.program.as_ref().is_some_and(Program::has_keyboard) {
            return self.outbox.push(Effect::Type(pasted.into()));
        }
        if self.overlay.is_none() && self.mode == Mode::Explore {
            self.overlay = Some(Overlay::Prompt(Prompt::command("")));
        }
        if let Some(overlay) = &mut self.overlay
            && let Err(problem) = overlay.paste(pasted)
        {
            self.outbox.complain(problem);
        }
    }

    fn press_in_overlay(&mut self, key: KeyEvent) {
        let Some(mut overlay) = self.overlay.take() else { return };
        match overlay.press(key, self.bench.typed(), || self.scope()) {
            Reply::Stay => self.overlay = Some(overlay),
            Reply::Close => {}
            Reply::Choose(choice) => match (self.choose(choice), overlay.problem()) {
                (Ok(()), _) => {}
                (Err(problem), None) => self.outbox.complain(problem),
                (Err(problem), Some(shown)) => {
                    *shown = Some(problem.to_string());
                    self.overlay = Some(overlay);
                }
            },
        }
    }

    /// Opens a menu in response to a message. It replaces any open overlay, and declines a pending
    /// confirmation.
    pub(super) fn interrupt_with(&mut self, menu: Menu) {
        let earlier = self.overlay.replace(Overlay::Menu(menu));
        if matches!(earlier, Some(Overlay::Menu(menu)) if menu.is_caution()) {
            self.decline();
        }
    }

    fn decline(&mut self) {
        self.done(Err(anyhow!("it was not run")));
        self.outbox.say("It was not run.");
    }

    fn choose(&mut self, choice: Choice) -> Result<()> {
        match choice {
            Choice::Command(text) => self.submit(&text)?,
            Choice::Typed(text, start) => self.run_typed(&text, start)?,
            Choice::Search(query) => self.search(&query),
            Choice::SaveScript(name) => self.outbox.push(save(&name, Some(self.script_text()))?),
            Choice::SaveScreen(name) => self.outbox.push(save(&name, None)?),
            Choice::Begin(text) => self.overlay = Some(Overlay::Prompt(Prompt::command(&text))),
            Choice::Confirm(lines) => {
                self.bench.finish_batch();
                self.bench.send(Batch { lines, confirmed: true, typed: None }, &mut self.outbox);
            }
            Choice::Decline => self.decline(),
            Choice::Save(saving) => self.outbox.push(Effect::Save(saving)),
            Choice::Nothing => {}
            Choice::ZoomIn => self.map.zoom_to_chosen(),
            Choice::Lesson(request) => self.begin_lesson(request),
            Choice::LeaveLesson => self.leave_lesson(),
        }
        Ok(())
    }
}

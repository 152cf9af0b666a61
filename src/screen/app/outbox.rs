//! Collects the app's output: effects for the event loop, and a notice for the user.

use super::message::{Effect, Notice};

/// The effects that the app has requested while handling a message, and the notice to show.
#[derive(Default)]
pub struct AppOutbox {
    effects: Vec<Effect>,
    notice: Option<Notice>,
}

impl AppOutbox {
    /// Returns the current notice, which stays until the next key.
    pub fn notice(&self) -> Option<&Notice> {
        self.notice.as_ref()
    }

    pub(super) fn post(&mut self, notice: Notice) {
        self.notice = Some(notice);
    }

    pub(super) fn inform(&mut self, text: impl Into<String>) {
        self.post(Notice { text: text.into(), is_problem: false });
    }

    pub(super) fn show_error(&mut self, problem: impl ToString) {
        self.post(Notice::problem(problem));
    }

    pub(super) fn clear_notice(&mut self) {
        self.notice = None;
    }

    pub(super) fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}

//! Runs the app and a sandbox session in one thread, to render a lesson's screens without a
//! terminal.

use gpumem_sandbox::interpreter::Session;

use super::message::{AppMessage, Effect, NamedGpu};
use super::run_batch::{coalesce_messages, run_batch};
use super::state::App;
use super::view::AppMode;

/// An app wired directly to a sandbox session, with no terminal or threads. Commands run
/// synchronously.
pub struct HeadlessApp {
    pub app: App,
    session: Session,
    always_yes: bool,
}

impl HeadlessApp {
    pub fn new(
        mut session: Session,
        gpu: Option<NamedGpu>,
        always_yes: bool,
        prepare: impl FnOnce(&mut App),
    ) -> Self {
        let mut app = App::new(AppMode::Explore);
        prepare(&mut app);
        app.update(AppMessage::Records(session.take_records()));
        let mut headless = Self { app, session, always_yes };
        headless.send(AppMessage::Ready { notice: None, gpu });
        headless
    }

    /// Delivers a message and runs the commands that follow from it. Returns the other effects.
    pub fn send(&mut self, message: AppMessage) -> Vec<Effect> {
        let mut others = Vec::new();
        for effect in self.app.update(message) {
            let Effect::Run(batch) = effect else {
                others.push(effect);
                continue;
            };
            let mut replies = Vec::new();
            run_batch(&mut self.session, batch, self.always_yes, &mut |reply| replies.push(reply));
            for reply in coalesce_messages(replies) {
                others.extend(self.send(reply));
            }
        }
        others
    }
}

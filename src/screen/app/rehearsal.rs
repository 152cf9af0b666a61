//! Runs the app and a sandbox session in one thread, to render a lesson's screens without a
//! terminal.

use gpumem_sandbox::lab::Session;

use super::message::{Effect, Message, NamedGpu};
use super::perform::{joined, perform};
use super::state::App;
use super::view::Mode;

/// An app wired directly to a sandbox session, with no terminal or threads. Commands run
/// synchronously.
pub struct Rehearsal {
    pub app: App,
    session: Session,
    always_yes: bool,
}

impl Rehearsal {
    pub fn new(
        mut session: Session,
        gpu: Option<NamedGpu>,
        always_yes: bool,
        prepare: impl FnOnce(&mut App),
    ) -> Self {
        let mut app = App::new(Mode::Explore);
        prepare(&mut app);
        app.update(Message::Records(session.take_records()));
        let mut rehearsal = Self { app, session, always_yes };
        rehearsal.send(Message::Ready { notice: None, gpu });
        rehearsal
    }

    /// Delivers a message and runs the commands that follow from it. Returns the other effects.
    pub fn send(&mut self, message: Message) -> Vec<Effect> {
        let mut others = Vec::new();
        for effect in self.app.update(message) {
            let Effect::Run(batch) = effect else {
                others.push(effect);
                continue;
            };
            let mut replies = Vec::new();
            perform(&mut self.session, batch, self.always_yes, &mut |reply| replies.push(reply));
            for reply in joined(replies) {
                others.extend(self.send(reply));
            }
        }
        others
    }
}

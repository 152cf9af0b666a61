//! Replays the current track under other allocator settings, in the background.

use std::sync::Arc;

use gpumem_analysis::whatif::{self, Question, WhatIfError};
use gpumem_core::model::Answer;
use gpumem_core::store::History;

use super::job::JobSlot;
use super::outbox::Outbox;

/// The state of the What-if view: the settings to try, the background replay and its result.
#[derive(Default)]
pub struct WhatIf {
    pub question: Question,
    /// The result, which is `None` until a replay has finished.
    pub result: Option<Result<Answer, WhatIfError>>,
    pub(super) replay: JobSlot<(), Result<Answer, WhatIfError>>,
}

impl WhatIf {
    pub fn answer(&self) -> Option<&Answer> {
        self.result.as_ref()?.as_ref().ok()
    }

    pub fn is_unasked(&self) -> bool {
        self.result.is_none() && !self.replay.is_busy()
    }

    /// Starts a replay, unless one is under way.
    pub(super) fn ask(&mut self, history: &Arc<History>, run: usize, outbox: &mut Outbox) {
        let (history, question) = (Arc::clone(history), self.question.clone());
        self.result = None;
        self.replay.start((), outbox, move |_| whatif::answer(&history, run, &question));
    }

    pub(super) fn forget_answer(&mut self) {
        self.result = None;
        self.replay.cancel();
    }
}

//! Replays the current track under other allocator settings, in the background.

use std::sync::Arc;

use gpumem_analysis::whatif::{self, WhatIfError, WhatIfQuestion};
use gpumem_core::model::WhatIfReport;
use gpumem_core::store::History;

use super::job::JobSlot;
use super::outbox::AppOutbox;

/// The state of the What-if view: the settings to try, the background replay and its result.
#[derive(Default)]
pub struct WhatIfState {
    pub question: WhatIfQuestion,
    /// The result, which is `None` until a replay has finished.
    pub result: Option<Result<WhatIfReport, WhatIfError>>,
    pub(super) replay: JobSlot<(), Result<WhatIfReport, WhatIfError>>,
}

impl WhatIfState {
    pub fn answer(&self) -> Option<&WhatIfReport> {
        self.result.as_ref()?.as_ref().ok()
    }

    pub fn is_not_started(&self) -> bool {
        self.result.is_none() && !self.replay.is_busy()
    }

    /// Starts a replay, unless one is under way.
    pub(super) fn start_replay(
        &mut self,
        history: &Arc<History>,
        track: usize,
        outbox: &mut AppOutbox,
    ) {
        let (history, question) = (Arc::clone(history), self.question.clone());
        self.result = None;
        self.replay.start((), outbox, move |_| whatif::answer(&history, track, &question));
    }

    pub(super) fn forget_answer(&mut self) {
        self.result = None;
        self.replay.cancel();
    }
}

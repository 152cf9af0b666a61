//! How far the what-if for the track on show has got.

use gpumem_analysis::whatif::WhatIfError;
use gpumem_core::model::Answer;

use super::message::Effect;
use super::outbox::Outbox;

pub enum WhatIf {
    Unasked,
    Replaying,
    /// The replay under way is of a history that is no longer on show.
    Outdated,
    Answered(Box<Answer>),
    Impossible(WhatIfError),
}

impl WhatIf {
    pub fn answer(&self) -> Option<&Answer> {
        if let Self::Answered(answer) = self { Some(answer) } else { None }
    }

    /// Starts a replay, unless one is under way.
    pub(super) fn ask(&mut self, outbox: &mut Outbox) {
        if !matches!(self, Self::Replaying | Self::Outdated) {
            *self = Self::Replaying;
            outbox.push(Effect::WhatIf);
        }
    }

    pub(super) fn receive(&mut self, answer: Result<Answer, WhatIfError>) {
        *self = match answer {
            _ if matches!(self, Self::Outdated) => Self::Unasked,
            Ok(answer) => Self::Answered(Box::new(answer)),
            Err(error) => Self::Impossible(error),
        };
    }

    pub(super) fn forget_answer(&mut self) {
        let is_under_way = matches!(self, Self::Replaying | Self::Outdated);
        *self = if is_under_way { Self::Outdated } else { Self::Unasked };
    }
}

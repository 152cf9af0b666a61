//! Works out how much memory the predicted runs get, and under which allocator settings.

use gpumem_core::model::{Bytes, ConfVariable, TorchSettings, XlaFraction, XlaSettings};
use itertools::Itertools;

use super::error::FitError;
use super::run::Run;
use crate::oom::DRIVER_SLACK;
use crate::whatif::{Asked, Bounds, Detail, NOTABLE_OTHERS, Question, Setup, WhatIfError, xla};

const EXPANDABLE: &str = "expandable_segments:True";
/// The allowance for what kernels and libraries add to a new context, which a snapshot does not
/// show. Training a Llama added 411 MiB on an H200.
const UNSEEN_LIBRARIES: Bytes = Bytes::mib(512);
/// Enough decimal places for a memory fraction to resolve one page of any GPU.
const DECIMALS: usize = 7;

/// The device memory that a predicted run may use, and the allocator settings that it runs under.
#[derive(Clone)]
pub struct Room {
    pub setup: Setup,
    pub bounds: Bounds,
    /// A noun phrase for the user that says what sets the limit.
    pub origin: &'static str,
    /// How much of the budget may not really be available.
    pub doubt: Bytes,
    /// A size that was seen to run out of memory within this budget, which overrides any replay.
    pub fails_from: Option<u64>,
    /// Whether the run hit a limit that is not recorded, and that may be well above this budget.
    pub is_lower_bound: bool,
    /// Whether the program's own changes to its limit still apply.
    pub keeps_limits: bool,
    pub notes: Vec<String>,
}

fn setup(witness: &Run, question: &Question, bounds: Bounds) -> Result<Setup, FitError> {
    let recorded = &witness.workload;
    match (&recorded.caches[0].setup, &question.asked) {
        (Setup::Torch { conf, .. }, None | Some(Asked::Torch(_))) => {
            let conf = match &question.asked {
                Some(Asked::Torch(asked)) => asked.clone(),
                // Like the driver, expandable segments map pages and leave few holes.
                _ if recorded.detail == Detail::PlainRequests => EXPANDABLE.into(),
                _ => conf.clone(),
            };
            let fraction = TorchSettings::recorded(&conf).0.fraction;
            let share = fraction.zip(bounds.card).map(|(fraction, card)| card.scaled(fraction));
            if fraction.is_some() && question.asked.is_some() && question.limit.or(share).is_none()
            {
                return Err(WhatIfError::TorchNeedsCard.into());
            }
            Ok(Setup::Torch { conf, limit: recorded.torch_limit(question).or(share) })
        }
        (Setup::Xla { .. }, None | Some(Asked::Xla(_))) => {
            let setup = xla::as_asked(recorded, question)?;
            let default =
                |card| xla::with_fraction(card, XlaFraction::FIXED_DEFAULT, setup.preallocates());
            Ok(bounds.card.filter(|_| setup.limit().is_none()).map(default).unwrap_or(setup))
        }
        _ => Err(FitError::OtherAllocator),
    }
}

impl Room {
    /// Derives the budget from `witness`, the run that reveals most about the GPU's available
    /// memory.
    pub fn of(witness: &Run, question: &Question) -> Result<Self, FitError> {
        let mut bounds = witness.workload.bounds;
        let question = &question.on_card(bounds.card)?;
        let mut doubt = Bytes::ZERO;
        let mut notes = Vec::new();
        let (context, others) = witness.workload.beside.map(|it| (it.overhead, it.others)).unzip();
        let is_unified = xla::settings(&witness.workload, question).is_unified();
        if let Some(card) = question.card {
            let room = card.room.min(card.total.beyond(context.unwrap_or_default()));
            bounds = Bounds { room: Some(room.beyond(DRIVER_SLACK)), card: Some(card.total) };
            if context.is_none() {
                doubt = UNSEEN_LIBRARIES;
                notes.push(format!(
                    "The files do not show what kernels and libraries take outside the allocator, \
                     so the safe size leaves {doubt} for that."
                ));
            }
        } else if question.limit > bounds.card && bounds.card.is_some() && !is_unified {
            bounds = Bounds::default();
            notes.push("The limit is more than the recorded card has.".into());
        }
        let ranks = if question.card.is_none() { witness.ranks_beside() } else { Vec::new() };
        let of_ranks = ranks.iter().copied().sum::<Bytes>().min(others.unwrap_or_default());
        if !ranks.is_empty() {
            let count = ranks.len() as u64 + 1;
            bounds.room = bounds.room.map(|room| (room + of_ranks) / count);
            notes.push(format!("{count} ranks share this GPU, so each gets an equal part of it."));
        }
        if is_unified {
            bounds.room = None;
            notes.push(
                "With unified memory, what the GPU cannot hold needs as much host memory.".into(),
            );
        }
        let is_lower_bound = question.card.is_none()
            && question.limit.is_none()
            && witness.workload.has_inferred_limit;
        let limit = witness.workload.caches[0].setup.limit();
        let has_no_more = question.card.is_none()
            && question.asked.is_none()
            && question
                .limit
                .is_none_or(|asked| Some(asked) <= limit.or(witness.workload.bounds.room));
        let fails_from = (has_no_more && witness.has_failed()).then_some(witness.size);
        let setup = setup(witness, question, bounds)?;
        if let Some(own) = limit.filter(|&own| question.limit > Some(own) && !witness.is_xla())
            && !witness.workload.has_inferred_limit
        {
            notes.push(format!("The run had a limit of {own}, which must be raised for this."));
        }
        let keeps_limits = question.keeps_limits();
        let origin = "";
        let mut room =
            Self { setup, bounds, origin, doubt, fails_from, is_lower_bound, keeps_limits, notes };
        let is_capped = room.cap().is_some_and(|cap| bounds.room.is_none_or(|room| cap <= room));
        let others = others
            .map(|it| it.beyond(of_ranks))
            .filter(|&it| it > NOTABLE_OTHERS && !is_capped && question.card.is_none());
        room.notes.extend(others.map(|others| {
            format!(
                "Other processes held {others}, which is left to them. --sim gives a whole card."
            )
        }));
        if witness.is_xla()
            && question.card.is_some()
            && question.asked.is_none()
            && question.limit.is_none()
        {
            room.notes
                .push("XLA gets the share of the card that it had. --conf sets another.".into());
        }
        room.origin = match (is_capped, &room.setup) {
            (true, _) if question.limit.is_some() => "the limit that was given",
            (true, _) if is_lower_bound => "the most that the failed run held",
            (true, Setup::Xla { .. }) => "XLA's share of the card",
            (true, Setup::Torch { .. }) => "PyTorch's limit",
            (false, _) if question.card.is_some() => "the room on that card",
            (false, _) if !ranks.is_empty() => "one rank's part of the GPU",
            (false, _) if witness.workload.has_process_limit => {
                "the room under the process's limit"
            }
            (false, _) => "the room on the recorded card",
        };
        Ok(room)
    }

    pub fn cap(&self) -> Option<Bytes> {
        self.setup.limit()
    }

    /// Returns the most that the allocator can commit while `outside` bytes are held outside it.
    pub fn ceiling(&self, outside: Bytes) -> Option<Bytes> {
        self.bounds.room.map(|room| room.beyond(outside)).into_iter().chain(self.cap()).min()
    }

    pub fn less(&self, margin: Bytes) -> Self {
        let mut smaller = self.clone();
        let (Setup::Torch { limit, .. } | Setup::Xla { limit, .. }) = &mut smaller.setup;
        *limit = limit.map(|limit| limit.beyond(margin));
        smaller.bounds.room = self.bounds.room.map(|room| room.beyond(margin + self.doubt));
        smaller
    }

    /// Returns the environment variable and value that give a real run these settings.
    pub fn assignment(&self, recorded: XlaSettings) -> Option<(String, String)> {
        let fraction = self.cap().zip(self.bounds.card).map(|(cap, card)| cap.share_of(card));
        let Setup::Torch { conf, .. } = &self.setup else {
            let preallocates = self.setup.preallocates();
            if recorded.preallocates == Some(!preallocates) {
                return Some((XlaSettings::PREALLOCATE.into(), preallocates.to_string()));
            }
            let fraction = xla::fraction_of(&self.setup, self.bounds.card?);
            return Some(xla::assignment(
                fraction,
                recorded.variable.unwrap_or_default(),
                DECIMALS,
            ));
        };
        let placing = Some(TorchSettings::without_limits(conf)).filter(|conf| !conf.is_empty());
        let capping = fraction.map(|fraction| format!("per_process_memory_fraction:{fraction}"));
        Some((ConfVariable::Cuda.to_string(), placing.into_iter().chain(capping).join(",")))
    }

    /// Returns the configuration string and the budget with expandable segments turned on, if the
    /// allocator is PyTorch's and they are off.
    pub fn expandable(&self) -> Option<(String, Self)> {
        let Setup::Torch { conf, limit } = &self.setup else { return None };
        let other = TorchSettings::with_placing(conf, EXPANDABLE);
        let setup = Setup::Torch { conf: other.clone(), limit: *limit };
        let room = Self { setup, fails_from: None, ..self.clone() };
        (!TorchSettings::recorded(conf).0.expandable).then_some((other, room))
    }
}

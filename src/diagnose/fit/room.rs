//! How much memory the predicted runs get, and under which settings.

use itertools::Itertools;

use super::error::FitError;
use super::run::Run;
use crate::diagnose::case::DRIVER_SLACK;
use crate::diagnose::whatif::{
    Asked, Bounds, Detail, NOTABLE_OTHERS, Question, Setup, WhatIfError, fraction_for,
    with_fraction,
};
use crate::model::{Bytes, ConfVariable, FractionVariable, Share, TorchSettings};
use crate::query::account;

const EXPANDABLE: &str = "expandable_segments:True";
/// A snapshot does not show what kernels and libraries add to a bare context. A Llama in training
/// had 411 MiB of that on an H200.
const UNSEEN_LIBRARIES: Bytes = Bytes::mib(512);

#[derive(Clone)]
pub struct Room {
    pub setup: Setup,
    pub bounds: Bounds,
    /// What sets the ceiling, as a noun.
    pub origin: &'static str,
    /// So much of the room may not be there.
    pub doubt: Bytes,
    /// A size that was seen to fail in it, which outweighs any replay.
    pub fails_from: Option<u64>,
    /// The run met a ceiling that is not recorded, and that may be well above this one.
    pub is_lower_bound: bool,
    pub notes: Vec<String>,
}

/// The context and the other processes, as sampled when a run was at its fullest.
fn beside(run: &Run) -> Option<(Bytes, Bytes)> {
    let track = run.track();
    let ledger = track.seek(run.blocks.last()?.born + 1);
    let card = account(track.moment(&ledger)).card;
    let sum = |shares: &[Share]| {
        card.parts.iter().filter(|it| shares.contains(&it.share)).map(|it| it.size).sum()
    };
    card.sampled.map(|_| (sum(&[Share::Context, Share::Unknown]), sum(&[Share::Others])))
}

/// A failure shows the room to the byte. Else it is what the samples leave of the card.
fn recorded_bounds(run: &Run, beside: Option<(Bytes, Bytes)>) -> Bounds {
    let bounds = run.workload.bounds;
    let sampled = || {
        let (context, others) = beside?;
        Some(bounds.card?.beyond(context + others + DRIVER_SLACK))
    };
    Bounds { room: bounds.room.or_else(sampled), ..bounds }
}

fn setup(witness: &Run, question: &Question, bounds: Bounds) -> Result<Setup, FitError> {
    let recorded = &witness.workload;
    let mut own = recorded.caches[0].setup.clone();
    if let Setup::Xla { preallocates, .. } = &mut own {
        *preallocates = question.preallocates(*preallocates);
    }
    Ok(match (own, &question.asked) {
        (Setup::Torch { conf, limit }, None | Some(Asked::Torch(_))) => {
            let conf = match &question.asked {
                Some(Asked::Torch(asked)) => asked.clone(),
                // Like the driver, they map pages and leave few holes.
                _ if recorded.detail == Detail::PlainRequests => EXPANDABLE.into(),
                _ => conf,
            };
            let fraction = TorchSettings::recorded(&conf).0.fraction;
            let share = fraction.zip(bounds.card).map(|(fraction, card)| card.scaled(fraction));
            let own = limit.filter(|_| question.card.is_none());
            if fraction.is_some() && question.asked.is_some() && question.limit.or(share).is_none()
            {
                return Err(WhatIfError::TorchNeedsCard.into());
            }
            Setup::Torch { conf, limit: question.limit.or(share).or(own) }
        }
        (Setup::Xla { preallocates, .. }, None | Some(Asked::Xla { .. }))
            if question.limit.is_some() =>
        {
            Setup::Xla { limit: question.limit, preallocates }
        }
        (
            Setup::Xla { preallocates, .. },
            &Some(Asked::Xla { fraction: Some((_, fraction)), .. }),
        ) => with_fraction(bounds.card.ok_or(WhatIfError::XlaNeedsCard)?, fraction, preallocates),
        (own @ Setup::Xla { limit, preallocates }, None | Some(Asked::Xla { .. })) => {
            match question.card {
                Some(card) => {
                    let fraction =
                        limit.zip(recorded.bounds.card).map(|(it, card)| it.share_of(card));
                    let fraction = fraction.unwrap_or(FractionVariable::DEFAULT_FRACTION);
                    with_fraction(card.total, fraction, preallocates)
                }
                None => own,
            }
        }
        _ => return Err(FitError::OtherAllocator),
    })
}

impl Room {
    /// `witness` is the run that says most about the card.
    pub fn of(witness: &Run, question: &Question) -> Result<Self, FitError> {
        let beside = beside(witness);
        let mut bounds = recorded_bounds(witness, beside);
        let question = &question.on_card(bounds.card)?;
        let mut doubt = Bytes::ZERO;
        let mut notes = Vec::new();
        let (context, others) = beside.unzip();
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
        } else if question.limit > bounds.card && bounds.card.is_some() {
            bounds = Bounds::default();
            notes.push("The limit is more than the recorded card has.".into());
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
        let mut room = Self { setup, bounds, origin: "", doubt, fails_from, is_lower_bound, notes };
        let is_capped = room.cap().is_some_and(|cap| bounds.room.is_none_or(|room| cap <= room));
        let others =
            others.filter(|&it| it > NOTABLE_OTHERS && !is_capped && question.card.is_none());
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
            (false, _) => "the room on the recorded card",
        };
        Ok(room)
    }

    pub fn cap(&self) -> Option<Bytes> {
        self.setup.limit()
    }

    /// The most that the allocator can commit, beside so much that lies outside it.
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

    /// The variable and its value that give a real run this setup.
    pub fn assignment(&self, variable: FractionVariable) -> Option<(String, String)> {
        let fraction = self.cap().zip(self.bounds.card).map(|(cap, card)| cap.share_of(card));
        let Setup::Torch { conf, .. } = &self.setup else {
            return Some((
                variable.to_string(),
                fraction_for(self.cap(), self.bounds.card?).to_string(),
            ));
        };
        let placing = Some(TorchSettings::without_limits(conf)).filter(|conf| !conf.is_empty());
        let capping = fraction.map(|fraction| format!("per_process_memory_fraction:{fraction}"));
        Some((ConfVariable::Cuda.to_string(), placing.into_iter().chain(capping).join(",")))
    }

    /// The same with expandable segments, if it is PyTorch's and does not have them.
    pub fn expandable(&self) -> Option<(String, Self)> {
        let Setup::Torch { conf, limit } = &self.setup else { return None };
        let other = TorchSettings::with_placing(conf, EXPANDABLE);
        let setup = Setup::Torch { conf: other.clone(), limit: *limit };
        let room = Self { setup, fails_from: None, ..self.clone() };
        (!TorchSettings::recorded(conf).0.expandable).then_some((other, room))
    }
}

//! Replays a history's requests under other allocator settings, a limit, or another card.

mod answer;
mod card;
mod check;
mod error;
mod fraction;
mod gather;
mod limits;
mod prepare;
mod question;
mod replay;
mod row;
mod search;
mod torch;
mod workload;
pub(super) mod xla;

use gpumem_core::model::{Answer, Cause, EventId, Refusal, Refusals, Trial};
use gpumem_core::store::{History, Track};

pub(super) use self::check::Check;
pub use self::error::WhatIfError;
pub(super) use self::prepare::{LARGEST_REQUEST, NOTABLE_OTHERS};
pub use self::question::{Asked, Cap, Card, Question};
pub(super) use self::replay::{Outcome, Served, Stage};
use self::search::Search;
pub(super) use self::workload::{Bounds, Detail, Request, Route, Setup, Workload};
use crate::oom::{Case, cause_at, failure_that_matters, is_survived, position_of_state, subject};

/// The longest track for which a printed report searches for a saving. The replays take up to 0.1 s
/// at this length.
const MOST_EVENTS_FOR_SAVING: usize = 50_000;

/// Whether the request would not fit even if no byte were idle or lost to rounding.
fn is_hopeless(track: &Track, id: EventId, refusal: &Refusal) -> bool {
    let totals = track.totals_at(position_of_state(track, id));
    let case = Case::new(refusal, None);
    let within_reach =
        case.device_free.map(|free| free + totals.committed.beyond(totals.requested));
    case.requested.zip(within_reach).is_some_and(|(request, reach)| request > reach)
}

/// What the usual settings make of the failure at `id`.
pub fn trial(track: &Track, id: EventId) -> Trial {
    let has_history = track.info.covers.refusals == Refusals::Seen && track.has_detail(id);
    match track.failure(id) {
        Some(_) if !has_history => Trial::NoHistory,
        Some(refusal) if is_hopeless(track, id, refusal) => Trial::Made(Vec::new()),
        _ => {
            let Ok(workload) = Workload::of(track, Some(id)) else { return Trial::NoHistory };
            let check = Check::of(&workload);
            let search = || Search::on(check.stage, &workload.caches[0].setup).trial(check);
            Search::obstacle(check).unwrap_or_else(search)
        }
    }
}

/// Returns the OOM that a what-if should try to avoid. An impossible request that the program
/// survived was only a probe, and is ignored.
fn failure_to_get_past(track: &Track) -> Option<EventId> {
    let (id, refusal) = failure_that_matters(track)?;
    let is_probe = is_survived(track, id)
        && is_hopeless(track, id, refusal)
        && cause_at(track, id) != Some(Cause::OtherProcess);
    (!is_probe).then_some(id)
}

/// Answers a what-if question about one track.
pub fn answer(history: &History, run: usize, question: &Question) -> Result<Answer, WhatIfError> {
    let track = history.tracks.get(run).ok_or(WhatIfError::NoTrack)?;
    let mut workload = Workload::of(track, failure_to_get_past(track))?;
    let tracks = history.tracks.len();
    if tracks > 1 {
        let caveat =
            format!("This replays track {} of {tracks} only. {}", run + 1, track.info.title());
        workload.caveats.push(caveat.trim_end().into());
    }
    workload.caches[0].xla.variable = xla::settings(&workload, question).variable;
    let question = question.on_card(workload.bounds.card)?;
    // A script has just run on the named GPU, under its own limits, so its recorded bounds apply.
    let is_own = |card: &Card| {
        track.info.covers.is_rerunnable() && track.info.device_total == Some(card.total)
    };
    let card = question.card.filter(|card| !is_own(card));
    answer::compare(&workload, &Question { card, ..question })
}

/// Describes what another setting would save the history's main track, if that is quick to find and
/// notable.
pub fn saving(history: &History) -> Option<String> {
    let run = subject(history)?;
    let track = &history.tracks[run];
    let is_quick =
        !track.info.covers.is_rerunnable() && track.events_in_memory() <= MOST_EVENTS_FOR_SAVING;
    if !is_quick || failure_to_get_past(track).is_some() {
        return None;
    }
    answer(history, run, &Question::default()).ok()?.saving
}

#[cfg(test)]
mod tests;

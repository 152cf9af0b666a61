//! Replays a history's requests under other allocator settings, a limit, or another GPU.

mod answer;
mod builder;
mod check;
mod error;
mod fraction;
mod limits;
mod prepare;
mod question;
mod replay;
mod replay_driver;
mod row;
mod search;
mod torch;
mod workload;
pub(super) mod xla;

use gpumem_core::model::{EventId, FixSearch, Oom, OomCause, OomCoverage, WhatIfReport};
use gpumem_core::store::{History, Track};

pub(super) use self::check::ReplayCheck;
pub use self::error::WhatIfError;
pub(super) use self::prepare::{LARGEST_REQUEST, NOTABLE_OTHERS};
pub use self::question::{AskedLimit, AskedSettings, TargetGpu, WhatIfQuestion};
pub(super) use self::replay::{ReplayEnvironment, ReplayOutcome, ReplayStep};
use self::search::SettingsSearch;
pub(super) use self::workload::{
    AllocatorSetup, MemoryBounds, ReplayRequest, RequestRoute, Workload, WorkloadDetail,
};
use crate::oom::{OomCase, cause_at, is_survived, main_failure, main_track, position_of_state};

/// The longest track for which a printed report searches for a saving. The replays take up to 0.1 s
/// at this length.
const MAX_EVENTS_FOR_SAVING: usize = 50_000;

/// Whether the request would not fit even if no byte were idle or lost to rounding.
fn is_hopeless(track: &Track, id: EventId, oom: &Oom) -> bool {
    let totals = track.totals_at(position_of_state(track, id));
    let case = OomCase::new(oom, None);
    let within_reach =
        case.device_free.map(|free| free + totals.committed.saturating_sub(totals.requested));
    case.requested.zip(within_reach).is_some_and(|(request, reach)| request > reach)
}

/// What the usual settings make of the failure at `id`.
pub fn trial(track: &Track, id: EventId) -> FixSearch {
    let has_history = track.info.covers.ooms == OomCoverage::Seen && track.has_detail(id);
    match track.failure(id) {
        Some(_) if !has_history => FixSearch::NoHistory,
        Some(oom) if is_hopeless(track, id, oom) => FixSearch::Completed(Vec::new()),
        _ => {
            let Ok(workload) = Workload::of(track, Some(id)) else { return FixSearch::NoHistory };
            let check = ReplayCheck::of(&workload);
            let search =
                || SettingsSearch::on(check.environment, &workload.caches[0].setup).trial(check);
            SettingsSearch::untrusted_trial(check).unwrap_or_else(search)
        }
    }
}

/// Returns the OOM that a what-if should try to avoid. An impossible request that the program
/// survived was only a probe, and is ignored.
fn failure_to_get_past(track: &Track) -> Option<EventId> {
    let (id, oom) = main_failure(track)?;
    let is_probe = is_survived(track, id)
        && is_hopeless(track, id, oom)
        && cause_at(track, id) != Some(OomCause::OtherProcess);
    (!is_probe).then_some(id)
}

/// Answers a what-if question about one track.
pub fn answer(
    history: &History,
    run: usize,
    question: &WhatIfQuestion,
) -> Result<WhatIfReport, WhatIfError> {
    let track = history.tracks.get(run).ok_or(WhatIfError::NoTrack)?;
    let mut workload = Workload::of(track, failure_to_get_past(track))?;
    let tracks = history.tracks.len();
    if tracks > 1 {
        let caveat =
            format!("This replays track {} of {tracks} only. {}", run + 1, track.info.title());
        workload.caveats.push(caveat.trim_end().into());
    }
    workload.caches[0].xla.variable = xla::settings(&workload, question).variable;
    let question = question.resolve_share(workload.bounds.gpu)?;
    // A script has just run on the named GPU, under its own limits, so its recorded bounds apply.
    let is_own = |gpu: &TargetGpu| {
        track.info.covers.is_rerunnable() && track.info.device_total == Some(gpu.total)
    };
    let gpu = question.gpu.filter(|gpu| !is_own(gpu));
    answer::compare(&workload, &WhatIfQuestion { gpu, ..question })
}

/// Describes what another setting would save the history's main track, if that is quick to find and
/// notable.
pub fn saving(history: &History) -> Option<String> {
    let run = main_track(history)?;
    let track = &history.tracks[run];
    let is_quick =
        !track.info.covers.is_rerunnable() && track.events_in_memory() <= MAX_EVENTS_FOR_SAVING;
    if !is_quick || failure_to_get_past(track).is_some() {
        return None;
    }
    answer(history, run, &WhatIfQuestion::default()).ok()?.saving
}

#[cfg(test)]
mod tests;

//! Replays a history's requests under other allocator settings, a limit, or another GPU.

mod answer;
mod builder;
mod check;
mod completion;
mod error;
mod fraction;
mod limits;
mod prepare;
mod question;
mod replay;
mod replay_driver;
mod row;
mod schedule;
mod search;
mod torch;
mod workload;
pub(super) mod xla;

use gpumem_core::model::{EventId, FixSearch, Oom, OomCause, OomCoverage, WhatIfReport};
use gpumem_core::store::{History, Track};

pub(super) use self::answer::AskedRun;
pub(super) use self::check::ReplayCheck;
pub use self::error::WhatIfError;
pub(super) use self::prepare::{LARGEST_REQUEST, NOTABLE_OTHERS};
pub use self::question::{AskedLimit, AskedSettings, TargetGpu, WhatIfQuestion};
pub(super) use self::replay::{ReplayEnvironment, ReplayOutcome, ReplayStep};
pub(super) use self::schedule::{Completion, HistoryEdit, NEVER, Schedule, ScheduledBlock, Tick};
use self::search::SettingsSearch;
pub(super) use self::workload::{
    AllocatorSetup, MemoryBounds, ReplayRequest, RequestRoute, Workload, WorkloadDetail,
    torch_fraction,
};
use crate::oom::{cause_at, is_survived, main_failure, main_track, position_of_state};

/// The longest track for which a printed report searches for a saving. The replays take up to 0.1 s
/// at this length.
const MAX_EVENTS_FOR_SAVING: usize = 50_000;

/// Whether the request would not fit even if no byte were idle or lost to rounding.
fn is_hopeless(track: &Track, id: EventId, oom: &Oom) -> bool {
    let totals = track.totals_at(position_of_state(track, id));
    let waste = totals.committed.saturating_sub(totals.requested);
    oom.requested.zip(oom.device_free).is_some_and(|(request, free)| request > free + waste)
}

/// Replays the OOM at `id` under the usual allocator settings, to find those that get past it.
pub fn trial(track: &Track, id: EventId) -> FixSearch {
    let has_history = track.info.covers.ooms == OomCoverage::Seen && track.has_detail(id);
    match track.failure(id) {
        Some(_) if !has_history => FixSearch::NoHistory,
        Some(oom) if is_hopeless(track, id, oom) => FixSearch::Completed(Vec::new()),
        _ => {
            let Ok(workload) = Workload::of(track, Some(id)) else { return FixSearch::NoHistory };
            let workload = workload.completed(track);
            let check = ReplayCheck::of(&workload);
            let search = || SettingsSearch::on(check.environment, &workload.caches[0].setup);
            SettingsSearch::untrusted_trial(check).unwrap_or_else(|| search().trial(check))
        }
    }
}

/// Returns the OOM that a what-if should try to avoid. An impossible request that the program
/// survived was only a probe, and is ignored.
pub(super) fn failure_to_get_past(track: &Track) -> Option<EventId> {
    let (id, oom) = main_failure(track)?;
    let is_probe = is_survived(track, id)
        && is_hopeless(track, id, oom)
        && cause_at(track, id) != Some(OomCause::OtherProcess);
    (!is_probe).then_some(id)
}

/// Answers a what-if question about one track.
pub fn answer(
    history: &History,
    track_number: usize,
    question: &WhatIfQuestion,
) -> Result<WhatIfReport, WhatIfError> {
    let track = history.tracks.get(track_number).ok_or(WhatIfError::NoTrack)?;
    let mut workload = Workload::of(track, failure_to_get_past(track))?.completed(track);
    let ends_at_failure = |&id: &EventId| {
        track.info.covers.can_stop_at_oom() || track.failures(id + 1..track.end()).next().is_none()
    };
    if workload.failure.filter(ends_at_failure).is_some() {
        workload.caveats.push(workload.meaning_of_fits().into());
    }
    if let tracks @ 2.. = history.tracks.len() {
        let (shown, title) = (track_number + 1, track.info.title());
        let caveat = format!("This replays track {shown} of {tracks} only. {title}");
        workload.caveats.push(caveat.trim_end().into());
    }
    workload.caches[0].xla.variable = xla::settings(&workload, question).variable;
    let question = question.resolve_share(workload.bounds.gpu)?;
    // A script has just run on the named GPU, under its own limits, so its recorded bounds apply.
    let own = track.info.device_total.filter(|_| track.info.covers.is_rerunnable());
    let gpu = question.gpu.filter(|gpu| Some(gpu.total) != own);
    answer::compare(&workload, &WhatIfQuestion { gpu, ..question })
}

/// Describes what another setting would save the history's main track, if that is quick to find and
/// notable.
pub fn saving(history: &History) -> Option<String> {
    let number = main_track(history)?;
    let track = &history.tracks[number];
    let is_quick =
        !track.info.covers.is_rerunnable() && track.events_in_memory() <= MAX_EVENTS_FOR_SAVING;
    if !is_quick || failure_to_get_past(track).is_some() {
        return None;
    }
    answer(history, number, &WhatIfQuestion::default()).ok()?.saving
}

#[cfg(test)]
mod tests;
